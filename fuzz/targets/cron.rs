//! Runs [`faultline_fuzz::cron`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| faultline_fuzz::cron(input));
