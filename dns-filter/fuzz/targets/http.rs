//! Hands libFuzzer's inputs to `checks/http.rs`.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| sandstep_dns_filter::fuzz_checks::http::check(input));
