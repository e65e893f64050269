//! What `policy check` says about each team's `approvers_file`.

use sandstep_approval::{Approvers, ListError};
use sandstep_policy::review::{Risk, RiskCode, Scope};
use sandstep_policy::{Policy, Team, quote_path};

/// The lists that the runner could not use, so that their teams could push nothing.
pub fn risks(policy: &Policy) -> Vec<Risk> {
    policy.teams().filter_map(|team| risk_of(team)).collect()
}

fn risk_of(team: &Team) -> Option<Risk> {
    let file = team.approvers_file()?;
    let error = Approvers::read(file).err()?;
    let code = match error {
        ListError::Unreadable(_) => RiskCode::FileMissing,
        _ => RiskCode::FileMalformed,
    };
    let message = format!("approvers_file {}: {error}", quote_path(file));
    Some(Risk { code, scope: Scope::Team(team.name().to_owned()), message })
}
