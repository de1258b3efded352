//! Runs [`faultline_fuzz::dns`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| faultline_fuzz::dns(input));
