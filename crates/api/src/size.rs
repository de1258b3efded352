//! Estimates the memory that a spec takes once it is decoded, and limits it.
//!
//! The API server limits only a spec's text. A map of one entry takes about a hundred times its
//! text, so a spec that the API server accepts could still fill the controller's memory.

use serde_json::Value;

use crate::Invalid;
use crate::json_scanner::JsonScanner;

/// The most that one spec may take. It is also what the large specs of a namespace share.
pub const MAX_SPEC_BYTES: usize = 16 << 20;

/// A map allocates room for eleven entries at once.
const MAP_BYTES: usize = 640;
const LIST_BYTES: usize = 128;
const KEY_BYTES: usize = 64;
const VALUE_BYTES: usize = 48;

pub fn of_json(json: &str) -> usize {
    let mut scanner = JsonScanner::default();
    let overhead = |byte| match (scanner.advance(byte), byte) {
        (true, b'{') => MAP_BYTES,
        (true, b'[') => LIST_BYTES,
        (true, b':') => KEY_BYTES,
        (true, b',') => VALUE_BYTES,
        _ => 0,
    };
    json.len() + json.bytes().map(overhead).sum::<usize>()
}

pub fn of_value(value: &Value) -> usize {
    of_json(&value.to_string())
}

/// Refuses a spec that would take `bytes` once it is decoded, if that is over the limit.
pub fn check(bytes: usize) -> Result<(), Invalid> {
    if bytes <= MAX_SPEC_BYTES {
        return Ok(());
    }
    let problem = format!(
        "it would take {} MiB in memory, and the limit is {} MiB, which is about 20,000 maps: \
         remove entries from its longest lists",
        bytes.div_ceil(1 << 20),
        MAX_SPEC_BYTES >> 20
    );
    Err(Invalid::new("", problem))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn many_small_maps_are_refused_and_the_same_length_of_text_or_names_is_not() {
        let maps = |count| json!(vec![json!({"a": 1}); count]);
        for (spec, fits) in [
            (maps(20_000), true),
            (maps(150_000), false),
            (json!(maps(150_000).to_string()), true),
            (json!(vec!["pod-12345"; 120_000]), true),
        ] {
            assert_eq!(check(of_value(&spec)).is_ok(), fits, "{}", of_value(&spec));
        }
    }
}
