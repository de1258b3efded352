//! Splits the body of a list or a watch into its objects as the bytes arrive.
//!
//! A page is never held whole, since its size is up to whoever wrote the objects.

use std::collections::VecDeque;

use faultline_api::json_scanner::JsonScanner;

#[derive(Default)]
pub struct Splitter {
    scanner: JsonScanner,
    /// The depth at which the objects begin, or `None` outside a list's `items`.
    object_depth: Option<usize>,
    partial: Vec<u8>,
    pub objects: VecDeque<Vec<u8>>,
    /// A list's own JSON, with `items` empty.
    pub envelope: Vec<u8>,
}

impl Splitter {
    pub fn for_list() -> Self {
        Self::default()
    }

    pub fn for_watch() -> Self {
        Self {
            object_depth: Some(0),
            ..Self::default()
        }
    }

    pub fn feed(&mut self, chunk: &[u8]) {
        for byte in chunk {
            let before = self.scanner.depth;
            self.scanner.advance(*byte);
            let after = self.scanner.depth;
            match self.object_depth {
                Some(depth) if after > depth => self.partial.push(*byte),
                Some(depth) if before > depth => {
                    self.partial.push(*byte);
                    self.objects.push_back(std::mem::take(&mut self.partial));
                }
                // This is a separator between two objects.
                Some(depth) if after == depth => {}
                _ => {
                    // `items` is the only list among a list's own fields.
                    self.object_depth = ((before, after, *byte) == (1, 2, b'[')).then_some(after);
                    self.envelope.push(*byte);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OBJECTS: [&str; 2] = [r#"{"a":[{"b":"}]\"\\"}]}"#, "{}"];

    #[test]
    fn objects_come_out_whole_wherever_the_chunks_end() {
        let list = |items: &str| format!(r#"{{"kind":"[","items":[{items}],"metadata":{{}}}}"#);
        for size in [1, 7, usize::MAX] {
            for (mut splitter, body, envelope) in [
                (Splitter::for_list(), list(&OBJECTS.join(", ")), list("")),
                (
                    Splitter::for_watch(),
                    OBJECTS.join("\n") + "\n{\"cut\":",
                    String::new(),
                ),
            ] {
                for chunk in body.as_bytes().chunks(size) {
                    splitter.feed(chunk);
                }
                assert_eq!(splitter.objects, OBJECTS.map(str::as_bytes));
                assert_eq!(splitter.envelope, envelope.as_bytes());
            }
        }
    }
}
