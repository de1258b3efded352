//! The commands in a `console` block, and the output that the page shows for each.

pub struct Step {
    pub command: String,
    pub shown: Vec<String>,
}

pub fn steps(block: &str) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for line in block.lines() {
        match (line.strip_prefix("$ "), steps.last_mut()) {
            (Some(command), _) => steps.push(Step {
                command: command.into(),
                shown: Vec::new(),
            }),
            (None, Some(step)) if step.command.ends_with('\\') => {
                step.command = format!("{}\n{line}", step.command)
            }
            (None, Some(step)) => step.shown.push(line.into()),
            (None, None) => panic!("output comes before any command: {block}"),
        }
    }
    steps
}

impl Step {
    /// Whether the output has the lines shown, in order. A page may leave other lines out.
    pub fn is_shown_truly(&self, output: &str) -> bool {
        let mut lines = output.lines();
        self.shown
            .iter()
            .all(|shown| lines.any(|line| line_matches(shown, line)))
    }
}

/// A line that ends in `…` shows only its beginning.
fn line_matches(shown: &str, found: &str) -> bool {
    let mut words = found.split_whitespace();
    for word in shown.split_whitespace() {
        if word == "…" {
            return true;
        }
        if !words.next().is_some_and(|found| word_matches(word, found)) {
            return false;
        }
    }
    words.next().is_none()
}

/// Counts, times and generated names differ from run to run, so they match loosely.
fn word_matches(shown: &str, found: &str) -> bool {
    let milliseconds = |word: &str| word.strip_suffix("ms")?.parse::<u32>().ok();
    let has_digit = |word: &str| word.contains(|character: char| character.is_ascii_digit());
    match milliseconds(shown) {
        // Such a time is the work of a fault. A busy machine can only add to it.
        Some(delay @ 100..) => milliseconds(found).is_some_and(|time| time >= delay * 4 / 5),
        _ if shown == "0" || found == "0" || !has_digit(shown) => shown == found,
        _ => has_digit(found),
    }
}

#[test]
fn figures_may_differ_but_not_words_zeros_or_delays() {
    let step = &steps("$ load \\\n  now\n20 ok, 0 failed, median 200ms\nPassed …")[0];
    assert_eq!(step.command, "load \\\n  now");
    for (output, expected) in [
        ("start\n19 ok,  0 failed, median 350ms\nPassed in 3s", true),
        ("19 ok, 1 failed, median 200ms\nPassed", false),
        ("0 ok, 0 failed, median 200ms\nPassed", false),
        ("20 ok, 0 failed, median 2ms\nPassed", false),
        ("20 ok, 0 failed, median 200ms or so\nPassed", false),
        ("20 ok, 0 failed, median 200ms\nFailed", false),
        ("Passed\n20 ok, 0 failed, median 200ms", false),
    ] {
        assert_eq!(step.is_shown_truly(output), expected, "{output}");
    }
}
