//! Runs [`faultline_fuzz::tls_hello`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| faultline_fuzz::tls_hello(input));
