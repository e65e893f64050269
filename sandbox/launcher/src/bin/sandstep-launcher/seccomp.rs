//! Compiles the seccomp profile that both backends share, with the meaning that Docker gives it.
//!
//! A filter of `seccompiler` has one answer for the calls that it lists, and one for all others.
//! The profile has more answers than that, so it becomes several filters. The kernel asks them all.
//! Any refusal beats a permission, and of two refusals, the one that was installed later wins.
//!
//! Only the parts of Docker's format that the profile uses are known here. Any other is an error.

use std::collections::BTreeMap;
use std::io;

use nix::libc::{BPF_ABS, BPF_JGT, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, ENOSYS, EPERM};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};
use serde::Deserialize;
use serde::de::IgnoredAny;
use syscalls::Sysno;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Profile {
    default_action: Action,
    /// Every architecture but the launcher's own is refused, whatever this lists.
    #[serde(rename = "archMap")]
    _arch_map: IgnoredAny,
    syscalls: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Entry {
    #[serde(rename = "comment")]
    _comment: IgnoredAny,
    names: Vec<String>,
    /// All of these must hold.
    #[serde(default)]
    args: Vec<Comparison>,
    action: Action,
    errno_ret: Option<u32>,
}

#[derive(Deserialize, PartialEq)]
enum Action {
    #[serde(rename = "SCMP_ACT_ALLOW")]
    Allow,
    #[serde(rename = "SCMP_ACT_ERRNO")]
    Refuse,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Comparison {
    index: u8,
    op: Operator,
    value: u64,
    #[serde(default)]
    value_two: u64,
}

#[derive(Deserialize)]
enum Operator {
    #[serde(rename = "SCMP_CMP_EQ")]
    Equal,
    #[serde(rename = "SCMP_CMP_GT")]
    Greater,
    /// `value` is the mask, and `valueTwo` is what the masked argument must be.
    #[serde(rename = "SCMP_CMP_MASKED_EQ")]
    MaskedEqual,
}

/// For each call's number, the rules of which one must match. With no rules, the call always does.
type Calls = BTreeMap<i64, Vec<SeccompRule>>;

/// The filters, in the order in which they are installed.
pub struct Filters(Vec<BpfProgram>);

impl Filters {
    pub fn compile(profile: &str) -> io::Result<Self> {
        let profile: Profile = serde_json::from_str(profile)?;
        if profile.default_action != Action::Refuse {
            return Err(io::Error::other("it must refuse the calls that it does not list"));
        }

        let mut allowed = Calls::new();
        let mut refused_by_errno: BTreeMap<u32, Calls> = BTreeMap::new();
        for entry in &profile.syscalls {
            let calls = match entry.action {
                Action::Allow => &mut allowed,
                Action::Refuse => {
                    refused_by_errno.entry(entry.errno_ret.unwrap_or(EPERM as u32)).or_default()
                }
            };
            entry.add_to(calls)?;
        }
        let all_calls = refused_by_errno.values().chain([&allowed]).flat_map(Calls::keys);
        let newest_call = all_calls.max().copied().unwrap_or(0);

        let refuse_by_default = SeccompAction::Errno(EPERM as u32);
        let mut filters = vec![program(allowed, SeccompAction::Allow, refuse_by_default)?];
        for (errno, calls) in refused_by_errno {
            filters.push(program(calls, SeccompAction::Errno(errno), SeccompAction::Allow)?);
        }
        filters.push(pretend_absent_after(newest_call as u32));
        Ok(Self(filters))
    }

    /// Installs the filters in the calling thread, for good.
    pub fn apply(&self) -> io::Result<()> {
        for filter in &self.0 {
            seccompiler::apply_filter(filter).map_err(io::Error::other)?;
        }
        Ok(())
    }
}

impl Entry {
    fn add_to(&self, calls: &mut Calls) -> io::Result<()> {
        let mut rule = None;
        if !self.args.is_empty() {
            let conditions: Result<Vec<_>, _> = self.args.iter().map(Comparison::compile).collect();
            rule = Some(conditions.and_then(SeccompRule::new).map_err(io::Error::other)?);
        }
        for name in &self.names {
            // The profile also names calls that only other architectures have.
            let Ok(call) = name.parse::<Sysno>() else { continue };
            calls.entry(call.id().into()).or_default().extend(rule.clone());
        }
        Ok(())
    }
}

impl Comparison {
    fn compile(&self) -> Result<SeccompCondition, seccompiler::BackendError> {
        let (operator, operand) = match self.op {
            Operator::Equal => (SeccompCmpOp::Eq, self.value),
            Operator::Greater => (SeccompCmpOp::Gt, self.value),
            Operator::MaskedEqual => (SeccompCmpOp::MaskedEq(self.value), self.value_two),
        };
        SeccompCondition::new(self.index, SeccompCmpArgLen::Qword, operator, operand)
    }
}

fn program(calls: Calls, listed: SeccompAction, others: SeccompAction) -> io::Result<BpfProgram> {
    let architecture = std::env::consts::ARCH.try_into().map_err(io::Error::other)?;
    let filter = SeccompFilter::new(calls, others, listed, architecture);
    filter.and_then(BpfProgram::try_from).map_err(io::Error::other)
}

/// Answers `ENOSYS` to every call that is newer than the profile, as runc does. Programs fall back
/// to an older call only after that answer.
fn pretend_absent_after(newest_call: u32) -> BpfProgram {
    let instruction = |code: u32, skip_if_false, operand| sock_filter {
        code: code as u16,
        jt: 0,
        jf: skip_if_false,
        k: operand,
    };
    let offset_of_number = 0;
    vec![
        instruction(BPF_LD | BPF_W | BPF_ABS, 0, offset_of_number),
        instruction(BPF_JMP | BPF_JGT | BPF_K, 1, newest_call),
        instruction(BPF_RET | BPF_K, 0, SeccompAction::Errno(ENOSYS as u32).into()),
        instruction(BPF_RET | BPF_K, 0, SeccompAction::Allow.into()),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROFILE: &str = include_str!("../../../../seccomp.json");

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

    /// A name that this architecture lacks is skipped, so a misspelt one would go unnoticed.
    #[test]
    #[cfg(target_arch = "x86_64")]
    fn every_name_in_the_profile_is_a_known_call() {
        let profile: Profile = serde_json::from_str(PROFILE).unwrap();
        let names = profile.syscalls.into_iter().flat_map(|entry| entry.names);
        let unknown: Vec<String> = names.filter(|name| name.parse::<Sysno>().is_err()).collect();
        assert_eq!(unknown, ["riscv_flush_icache", "riscv_hwprobe"]);
    }
}
