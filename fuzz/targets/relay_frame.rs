//! Runs [`faultline_fuzz::relay_frame`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| faultline_fuzz::relay_frame(input));
