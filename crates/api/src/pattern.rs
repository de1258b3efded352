//! Matches a regular expression against a Task's log, in a search that can be stopped.
//!
//! regex-lite decides which patterns are valid, since it compiles them cheaply while a Workflow is
//! parsed. It needs seconds for a megabyte, so a lazy DFA does the search.

use regex_automata::Input;
use regex_automata::hybrid::dfa::DFA;
use regex_lite::RegexBuilder;

/// The size limit of a compiled pattern. It bounds the time that one byte of the search takes.
const MAX_PATTERN_BYTES: usize = 1 << 15;
const BYTES_BETWEEN_STOP_CHECKS: usize = 1024;

pub const STOPPED: &str = "its evaluation was stopped";

pub fn is_match(pattern: &str, text: &str, should_stop: &dyn Fn() -> bool) -> Result<bool, String> {
    let invalid = || format!("{pattern:?} is no regular expression, or is too large");
    let checked = RegexBuilder::new(pattern)
        .size_limit(MAX_PATTERN_BYTES)
        .build()
        .map_err(|_| invalid())?;
    if text.is_empty() {
        return Ok(checked.is_match(text));
    }
    let config = DFA::config().skip_cache_capacity_check(true);
    let Ok(dfa) = DFA::builder()
        .configure(config)
        .build(&with_ascii_classes(pattern))
    else {
        // Only regex-lite accepts a few odd patterns, such as `^(?m)*`. Their search cannot be
        // stopped.
        return Ok(checked.is_match(text));
    };
    let mut cache = dfa.create_cache();
    let mut state = dfa
        .start_state_forward(&mut cache, &Input::new(text))
        .map_err(|_| invalid())?;
    for chunk in text.as_bytes().chunks(BYTES_BETWEEN_STOP_CHECKS) {
        if should_stop() {
            return Err(STOPPED.into());
        }
        for byte in chunk {
            state = dfa
                .next_state(&mut cache, state, *byte)
                .map_err(|_| invalid())?;
            if state.is_match() || state.is_dead() {
                return Ok(state.is_match());
            }
        }
    }
    let last = dfa
        .next_eoi_state(&mut cache, state)
        .map_err(|_| invalid())?;
    Ok(last.is_match())
}

/// Rewrites `\d`, `\s`, `\w` and word boundaries so that they cover only ASCII, as they do in Go.
fn with_ascii_classes(pattern: &str) -> String {
    let mut rewritten = String::new();
    let mut rest = pattern;
    while let Some((plain, escape)) = rest.split_once('\\') {
        let long = ["b{start}", "b{end}", "b{start-half}", "b{end-half}"]
            .into_iter()
            .find(|name| escape.starts_with(name));
        let length = long.map_or_else(|| escape.chars().next().map_or(0, char::len_utf8), str::len);
        let (name, after) = escape.split_at(length);
        rewritten += plain;
        let replacement = match name {
            "d" => "[[:digit:]]".into(),
            "D" => "[[:^digit:]]".into(),
            "s" => "[[:space:]]".into(),
            "S" => "[[:^space:]]".into(),
            "w" => "[[:word:]]".into(),
            "W" => "[[:^word:]]".into(),
            _ if name.starts_with(['b', 'B', '<', '>']) => format!(r"(?-u:\{name})"),
            _ => format!(r"\{name}"),
        };
        rewritten += &replacement;
        rest = after;
    }
    rewritten + rest
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use proptest::prelude::*;

    use super::*;
    use crate::property_testing::{config, text_from};

    const PATTERN_PIECES: &[&str] = &[
        "a", "é", ".", "*", "+", "|", "^", "$", "(?m)", "(?s)", "(?i)", "[", "[^", "]", "(", ")",
        "{2}", r"\d", r"\D", r"\w", r"\W", r"\s", r"\b", r"\<", r"\b{end}", r"\\", r"\.",
    ];
    const TEXT_PIECES: &[&str] = &["a", "A", "é", "1", "٣", " ", "\u{a0}", "\n", ".", "\\", "d"];

    proptest! {
        #![proptest_config(config(4000))]

        #[test]
        fn the_search_agrees_with_regex_lite(
            pattern in text_from(PATTERN_PIECES),
            text in text_from(TEXT_PIECES),
        ) {
            let expected = regex_lite::Regex::new(&pattern).map(|regex| regex.is_match(&text));
            prop_assert_eq!(is_match(&pattern, &text, &|| false).ok(), expected.ok());
        }
    }

    #[test]
    fn a_search_stops_within_a_kilobyte_of_being_asked_to() {
        let checks = Cell::new(0);
        let should_stop = || checks.replace(checks.get() + 1) == 2;
        let result = is_match("a[ab]{300}c", &"ab".repeat(1 << 19), &should_stop);
        assert_eq!((result, checks.get()), (Err(STOPPED.into()), 3));
    }
}
