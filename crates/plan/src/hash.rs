//! A well-mixed hash that is the same in every run of one build. No stored value depends on it.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

pub fn of(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
