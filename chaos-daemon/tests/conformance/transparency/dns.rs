//! Seeded DNS exchanges over TCP and UDP, well-behaved and odd.

use fastrand::Rng;

use super::script::{CLIENT, SERVER, Step, ending};
use crate::rig::Rig;
use crate::rig::proxy::{peer, query};

fn message(random: &mut Rng) -> Vec<u8> {
    let mut bytes = query("good");
    match random.u8(..4) {
        0 => bytes.truncate(random.usize(..12)),
        1 => bytes.resize(random.usize(2_000..9_000), 1),
        _ => {}
    }
    bytes
}

/// Either end may send several messages in a row, as in pipelining or a zone transfer.
pub fn tcp_script(_seed: u64, random: &mut Rng) -> Vec<Step> {
    let mut steps = Vec::new();
    for from in [CLIENT, SERVER].repeat(random.usize(..3)) {
        let mut bytes = Vec::new();
        for _ in 0..random.u8(..4) {
            let message = message(random);
            bytes.extend(u16::try_from(message.len()).unwrap().to_be_bytes());
            bytes.extend(message);
        }
        steps.push(Step::Send(from, bytes));
    }
    steps.extend(ending(random));
    steps
}

/// Returns what each end observes of one query. It gets any number of replies, or is refused.
pub fn play_udp(rig: &Rig, seed: u64) -> Vec<String> {
    let mut random = Rng::with_seed(seed);
    let server = (!seed.is_multiple_of(5)).then(|| rig.peer.bind_udp("[::]:53"));
    let address = peer(random.usize(..2), 53);
    let client = rig.pod.bind_udp(if address.is_ipv4() {
        "0.0.0.0:0"
    } else {
        "[::]:0"
    });
    client.connect(address).unwrap();
    client.send(&message(&mut random)).unwrap();
    let mut buffer = vec![0; 10_000];
    let Some(server) = server else {
        return vec![format!(
            "{:?}",
            client.recv(&mut buffer).map_err(|error| error.kind())
        )];
    };
    let (length, source) = server.recv_from(&mut buffer).unwrap();
    let is_clients_port = source.port() == client.local_addr().unwrap().port();
    let mut log = vec![format!(
        "{} {is_clients_port} {:?}",
        source.ip(),
        &buffer[..length]
    )];
    // The pod has several addresses, and a reply must come from the one that was asked.
    drop(server);
    let server = rig.peer.bind_udp(&address.to_string());
    let source = (source.ip().to_canonical(), source.port());
    for _ in 0..random.u8(..3) {
        server.send_to(&message(&mut random), source).unwrap();
        let reply = client.recv(&mut buffer).map(|length| &buffer[..length]);
        log.push(format!("{:?}", reply.map_err(|error| error.kind())));
    }
    log
}
