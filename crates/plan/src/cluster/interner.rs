//! Keeps one copy of each string that many pods share, such as a node's name or a label.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

static STRINGS: LazyLock<Mutex<HashSet<Arc<str>>>> = LazyLock::new(Mutex::default);

pub fn intern(text: &str) -> Arc<str> {
    let mut strings = STRINGS.lock();
    if let Some(string) = strings.get(text) {
        return string.clone();
    }
    // Unused strings are removed only when the set would otherwise grow. Spare capacity is then
    // reserved, so that the cost of removing them is amortized.
    if strings.len() == strings.capacity() {
        strings.retain(|string| Arc::strong_count(string) > 1);
        let room = strings.len() / 2;
        strings.reserve(room);
    }
    let string = Arc::<str>::from(text);
    strings.insert(string.clone());
    string
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_string_is_shared_while_it_is_used_and_then_freed() {
        let kept = intern("kept");
        let dropped = Arc::downgrade(&intern("dropped"));
        (0..200_000).for_each(|number| drop(intern(&format!("passing-{number}"))));
        assert!(Arc::ptr_eq(&kept, &intern("kept")) && dropped.upgrade().is_none());
    }
}
