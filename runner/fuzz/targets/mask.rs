//! Hands libFuzzer's inputs to `checks/mask.rs`.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| sandstep_runner_fuzz::mask::check(input));
