//! Compiles the seccomp profile that both backends share, with the meaning that Docker gives it.
//!
//! A filter of `seccompiler` has one answer for the calls that it lists, and one for all others.
//! The profile has more answers than that, so it becomes several filters. The kernel asks them all.
//! Any refusal beats a permission, and of two refusals, the one that was installed later wins.
//!
//! Only the parts of Docker's format that the profile uses are known here. Any other is an error.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io;

use nix::libc::{BPF_ABS, BPF_JGE, BPF_JGT, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, ENOSYS, EPERM};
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

        let mut filters = vec![allow_only(allowed)?];
        for (errno, calls) in refused_by_errno {
            filters.push(program(calls, SeccompAction::Errno(errno), SeccompAction::Allow)?);
        }
        filters.push(check_architecture_and_age(newest_call as u32)?);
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

/// Refuses all but `calls`. It leaves the architecture to [`check_architecture_and_age`].
///
/// The kernel compiles the filter for each sandbox, and `seccompiler` spends five instructions on
/// each call. So the calls that have no rules are tested first, as a few ranges of numbers.
fn allow_only(calls: Calls) -> io::Result<BpfProgram> {
    let (always, sometimes): (Calls, Calls) =
        calls.into_iter().partition(|(_number, rules)| rules.is_empty());
    let numbers: Vec<u32> = always.into_keys().map(|number| number as u32).collect();

    let mut filter = vec![LOAD_CALL_NUMBER];
    for range in numbers.chunk_by(|number, next| number + 1 == *next) {
        filter.push(skip_if(BPF_JGE, range[0], Skip { if_true: 0, if_false: 2 }));
        filter.push(skip_if(BPF_JGT, range[range.len() - 1], Skip { if_true: 1, if_false: 0 }));
        filter.push(answer(SeccompAction::Allow));
    }
    filter.extend(program(sometimes, SeccompAction::Allow, SeccompAction::Errno(EPERM as u32))?);
    Ok(filter)
}

/// Answers `ENOSYS` to every call that is newer than the profile, as runc does. Programs fall back
/// to an older call only after that answer. Any other call of another architecture kills its process.
fn check_architecture_and_age(newest_call: u32) -> io::Result<BpfProgram> {
    let mut filter = vec![
        LOAD_CALL_NUMBER,
        skip_if(BPF_JGT, newest_call, Skip { if_true: 0, if_false: 1 }),
        answer(SeccompAction::Errno(ENOSYS as u32)),
    ];
    // Every program of `seccompiler` starts with the check of the architecture.
    filter.extend(program(Calls::new(), SeccompAction::KillProcess, SeccompAction::Allow)?);
    Ok(filter)
}

/// The number is the first word of what the kernel shows a filter.
const LOAD_CALL_NUMBER: sock_filter =
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: 0 };

/// How many instructions a comparison skips.
struct Skip {
    if_true: u8,
    if_false: u8,
}

fn skip_if(comparison: u32, operand: u32, skip: Skip) -> sock_filter {
    let code = (BPF_JMP | comparison | BPF_K) as u16;
    sock_filter { code, jt: skip.if_true, jf: skip.if_false, k: operand }
}

fn answer(action: SeccompAction) -> sock_filter {
    sock_filter { code: (BPF_RET | BPF_K) as u16, jt: 0, jf: 0, k: action.into() }
}
