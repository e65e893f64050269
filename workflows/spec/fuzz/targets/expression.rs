//! Hands libFuzzer's inputs to `checks/expression.rs`.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| sandstep_workflow_fuzz::expression::check(input));
