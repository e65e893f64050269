//! Hands libFuzzer's inputs to `checks/dns_name.rs`.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| sandstep_dns_filter::fuzz_checks::dns_name::check(
    input
));
