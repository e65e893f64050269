//! Finds what is wrong with a policy's `image_signing_keys`, for `sandstep policy check`.

use sandstep_policy::Policy;
use sandstep_policy::review::{Risk, RiskCode, Scope};

use crate::key::PublicKey;

/// Reads each team's keys as the runner would, and reports those that it could not use.
pub fn key_risks(policy: &Policy) -> Vec<Risk> {
    let mut risks = Vec::new();
    for team in policy.teams() {
        for file in team.rights().image_signing_keys {
            let Err(error) = PublicKey::read(&file) else { continue };
            let code =
                if error.is_unreadable() { RiskCode::FileMissing } else { RiskCode::FileMalformed };
            let scope = Scope::Team(team.name().to_owned());
            risks.push(Risk { code, scope, message: error.to_string() });
        }
    }
    risks
}
