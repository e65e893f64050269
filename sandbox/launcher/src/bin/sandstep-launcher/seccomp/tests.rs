//! The compiled filters mean what the profile says.

use nix::libc::{BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ};

use super::*;

const PROFILE: &str = include_str!("../../../../../seccomp.json");

#[test]
fn a_profile_that_is_not_fully_understood_is_refused() {
    assert!(Filters::compile(PROFILE).is_ok());
    for (from, to) in [
        (r#""defaultAction": "SCMP_ACT_ERRNO""#, r#""defaultAction": "SCMP_ACT_ALLOW""#),
        ("SCMP_ACT_ALLOW", "SCMP_ACT_LOG"),
        ("SCMP_CMP_GT", "SCMP_CMP_NE"),
        (r#""args""#, r#""includes""#),
    ] {
        assert!(Filters::compile(&PROFILE.replace(from, to)).is_err(), "{to}");
    }
}

/// Runs a filter as the kernel would, on a call whose arguments are all `argument`.
fn run(filter: &[sock_filter], architecture: u32, number: u32, argument: u32) -> u32 {
    let mut accumulator = 0;
    let mut position = 0;
    loop {
        let sock_filter { code, jt, jf, k } = filter[position].clone();
        let skip = |holds: bool| usize::from(if holds { jt } else { jf });
        position += 1;
        match u32::from(code) {
            code if code == BPF_LD | BPF_W | BPF_ABS => {
                let low_half = if k % 8 == 0 { argument } else { 0 };
                accumulator = *[number, architecture].get(k as usize / 4).unwrap_or(&low_half);
            }
            code if code == BPF_ALU | BPF_AND => accumulator &= k,
            code if code == BPF_JMP | BPF_JA => position += k as usize,
            code if code == BPF_JMP | BPF_JEQ => position += skip(accumulator == k),
            code if code == BPF_JMP | BPF_JGT => position += skip(accumulator > k),
            code if code == BPF_JMP | BPF_JGE => position += skip(accumulator >= k),
            BPF_RET => return k,
            code => panic!("the instruction {code:#x} is unknown"),
        }
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_ranges_allow_exactly_what_seccompiler_would() {
    const X86_64: u32 = 0xc000_003e;
    const I386: u32 = 0x4000_0003;
    const X32_GETPID: u32 = 0x4000_0027;
    let profile: Profile = serde_json::from_str(PROFILE).unwrap();
    let mut calls = Calls::new();
    for entry in profile.syscalls.iter().filter(|entry| entry.action == Action::Allow) {
        entry.add_to(&mut calls).unwrap();
    }
    let refuse = SeccompAction::Errno(EPERM as u32);
    let plain = program(calls.clone(), SeccompAction::Allow, refuse).unwrap();
    let ranges = allow_only(calls).unwrap();
    let all = Filters::compile(PROFILE).unwrap().0;
    let is_allowed = |architecture, number| {
        let allow = u32::from(SeccompAction::Allow);
        all.iter().all(|filter| run(filter, architecture, number, 0) == allow)
    };

    for number in 0..1000 {
        for argument in [0, 1, 2, 8, 40, 0x1000_0000, u32::MAX] {
            let expected = run(&plain, X86_64, number, argument);
            assert_eq!(run(&ranges, X86_64, number, argument), expected, "{number}");
        }
        assert!(!is_allowed(I386, number), "{number}");
    }
    assert!(is_allowed(X86_64, Sysno::getpid.id() as u32));
    assert!(!is_allowed(X86_64, X32_GETPID));
}

/// A name that this architecture lacks is skipped, so a misspelt one would go unnoticed.
#[test]
#[cfg(target_arch = "x86_64")]
fn every_name_in_the_profile_is_a_known_call() {
    let profile: Profile = serde_json::from_str(PROFILE).unwrap();
    let names = profile.syscalls.into_iter().flat_map(|entry| entry.names);
    let unknown: Vec<String> = names.filter(|name| name.parse::<Sysno>().is_err()).collect();
    assert_eq!(unknown, ["riscv_flush_icache", "riscv_hwprobe"]);
}
