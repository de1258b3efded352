//! Keeps one copy of each string that many pods share, such as a node's name or a label.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

static WORDS: LazyLock<Mutex<HashSet<Arc<str>>>> = LazyLock::new(Mutex::default);

pub fn intern(text: &str) -> Arc<str> {
    let mut words = WORDS.lock();
    if let Some(word) = words.get(text) {
        return word.clone();
    }
    // Unused strings are removed only when the set would otherwise grow. Spare capacity is then
    // reserved, so that the cost of removing them is amortized.
    if words.len() == words.capacity() {
        words.retain(|word| Arc::strong_count(word) > 1);
        let room = words.len() / 2;
        words.reserve(room);
    }
    let word = Arc::<str>::from(text);
    words.insert(word.clone());
    word
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_is_shared_while_it_is_used_and_then_let_go() {
        let (kept, dropped) = (intern("kept"), Arc::downgrade(&intern("dropped")));
        (0..200_000).for_each(|number| drop(intern(&format!("passing-{number}"))));
        assert!(Arc::ptr_eq(&kept, &intern("kept")) && dropped.upgrade().is_none());
    }
}
