//! Hands libFuzzer's inputs to `checks/tls.rs`.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| sandstep_dns_filter::fuzz_checks::tls::check(input));
