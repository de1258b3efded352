//! Runs [`faultline_fuzz::expression`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| faultline_fuzz::expression(input));
