//! The configuration and strategies that the parsers' property tests share.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngAlgorithm, RngSeed};

/// Most random text is refused, so a parser needs many cases to see enough that it accepts.
pub const TEXT_CASES: u32 = 20_000;

/// Every run tries the same cases, so a failure repeats and needs no file to record it.
pub fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        // The default generator is several times slower in an unoptimized build.
        rng_algorithm: RngAlgorithm::XorShift,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// Generates text by joining a few of `pieces`, in any order and with repeats.
pub fn text_from(pieces: &'static [&'static str]) -> impl Strategy<Value = String> {
    prop::collection::vec(select(pieces), 0..8).prop_map(|pieces| pieces.concat())
}
