//! Hands libFuzzer's inputs to `checks/image_name.rs`.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| sandstep_policy_fuzz::image_name::check(input));
