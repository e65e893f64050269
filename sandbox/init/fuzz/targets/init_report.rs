//! Hands libFuzzer's inputs to `checks/init_report.rs`.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| sandstep_init_fuzz::init_report::check(input));
