use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::parse;
use crate::check_manifest_bytes;

#[test]
fn a_manifest_reads_the_same_however_it_was_saved() {
    let yaml = "# é\nkind: PodChaos\nspec:\n  followPods: yes\n  value: \"010\"\n  \
        containerNames:\n    - app\n";
    let value = json!({
        "kind": "PodChaos",
        "spec": {"followPods": true, "value": "010", "containerNames": ["app"]},
    });
    let pretty = serde_json::to_string_pretty(&value).unwrap();
    for (saved, line) in [
        (yaml.as_bytes().to_vec(), 7),
        (yaml.replace('\n', "\r\n").into(), 7),
        (format!("\u{feff}{yaml}").into(), 7),
        (
            format!("\u{feff}{yaml}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect(),
            7,
        ),
        (format!("---\n# nothing\n---\n{yaml}---\n").into(), 10),
        (
            format!("kind: List\nitems:\n  - {}", yaml.replace('\n', "\n    ")).into(),
            9,
        ),
        (pretty.replace("  ", "\t").into(), 5),
        (
            json!({"kind": "PodChaosList", "items": [value]})
                .to_string()
                .into(),
            1,
        ),
    ] {
        let found = parse("x", &saved).unwrap();
        let found: Vec<_> = found
            .iter()
            .map(|manifest| {
                (
                    &manifest.value,
                    manifest.line_of(".spec.containerNames[0].absent"),
                )
            })
            .collect();
        assert_eq!(
            found,
            [(&value, line)],
            "{}",
            String::from_utf8_lossy(&saved)
        );
    }
}

#[test]
fn what_is_not_yaml_is_refused_with_its_line() {
    for (text, line) in [
        (&b"a: 1\nb: 2\na: 3\n"[..], 3),
        (b"a:\n  b: 1\n c: 2\n", 3),
        (b"a: \xe9\n", 1),
    ] {
        assert_eq!(parse("x", text).err().unwrap().line, line);
    }
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

#[test]
fn utf16_with_windows_line_ends_is_read_in_either_byte_order() {
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let found = parse("x", &utf16("\u{feff}a: 1\r\nb: é😀\r\n", to_bytes)).unwrap();
        assert_eq!(found[0].value, json!({"a": 1, "b": "é😀"}));
    }
}

#[test]
fn a_file_that_does_not_decode_is_refused_with_the_cause() {
    let mut truncated = utf16("\u{feff}duration: 10ms", u16::to_le_bytes);
    truncated.pop();
    for bytes in [
        &truncated[..],
        b"# caf\xe9\na: 1\n",
        b"\xef\xbb\xbfa: \xe9\n",
    ] {
        let message = parse("x", bytes).err().map(|error| error.message);
        assert_eq!(
            message.as_deref(),
            Some("this is not text: save it as UTF-8"),
            "{bytes:?}"
        );
    }
}

/// Fragments of YAML syntax, which mostly join into text that is almost valid.
const FRAGMENTS: &[&str] = &[
    "a",
    ": ",
    "- ",
    "\n",
    " ",
    "[",
    "{",
    "&x ",
    "*x",
    "<<",
    "!",
    "---",
    "'",
    "kind: List",
    "items",
];

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_text_is_read_or_refused_with_a_line_inside_it(
        fragments in vec(select(FRAGMENTS), 0..8),
    ) {
        let text = fragments.concat();
        let problems = check_manifest_bytes(text.as_bytes());
        prop_assert!(problems.iter().all(|problem| problem.line <= 9), "{text:?}");
    }
}
