//! The bodies of the daemon's fuzz targets. Each panics when it finds a bug.
//!
//! They live beside the private parsers that they call. Only the unit tests and `scripts/fuzz`
//! compile them, so the shipped daemon has none of this code.

use crate::faults::network;
use crate::worker;

/// Reads the frames of a worker's control socket, and the rules in them.
pub fn control_frame(input: &[u8]) {
    check(&worker::fuzzing::control_frame(input));
}

/// Gives one message to each kind of DNS rule.
pub fn dns(input: &[u8]) {
    check(&worker::fuzzing::dns(input));
}

/// Proxies one connection between a scripted client and a scripted server.
pub fn http(input: &[u8]) {
    check(&worker::http_fuzzing::http(input));
}

/// Passes Ethernet frames through a relay.
pub fn relay_frame(input: &[u8]) {
    check(&network::relay_fuzzing::relay_frame(input));
}

/// Reads a TLS ClientHello, whole and in pieces.
pub fn tls_hello(input: &[u8]) {
    check(&worker::http_fuzzing::tls_hello(input));
}

fn check(result: &anyhow::Result<()>) {
    assert!(result.is_ok(), "{result:?}");
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    #[test]
    fn every_target_passes_on_its_seeds() {
        let seeds = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fuzz/seeds");
        for (target, body) in [
            ("control_frame", control_frame as fn(&[u8])),
            ("dns", dns),
            ("http", http),
            ("relay_frame", relay_frame),
            ("tls_hello", tls_hello),
        ] {
            for seed in fs::read_dir(seeds.join(target)).unwrap() {
                body(&fs::read(seed.unwrap().path()).unwrap());
            }
        }
    }
}
