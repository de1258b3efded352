//! Keeps one copy of each value that many pods share, such as a node's name or a set of labels.

use std::borrow::Borrow;
use std::collections::HashSet;
use std::hash::Hash;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

pub struct Interner<T: ?Sized>(LazyLock<Mutex<HashSet<Arc<T>>>>);

impl<T: Eq + Hash + ?Sized> Interner<T> {
    pub const fn new() -> Self {
        Self(LazyLock::new(Mutex::default))
    }

    pub fn intern(&self, value: impl Borrow<T> + Into<Arc<T>>) -> Arc<T> {
        let mut values = self.0.lock();
        if let Some(known) = values.get(value.borrow()) {
            return known.clone();
        }
        // Unused values are removed only when the set would otherwise grow. Spare capacity is then
        // reserved, so that the cost of removing them is amortized.
        if values.len() == values.capacity() {
            values.retain(|value| Arc::strong_count(value) > 1);
            let room = values.len() / 2;
            values.reserve(room);
        }
        let value = value.into();
        values.insert(value.clone());
        value
    }
}

pub fn intern(text: &str) -> Arc<str> {
    static STRINGS: Interner<str> = Interner::new();
    STRINGS.intern(text)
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
