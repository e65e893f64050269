//! The error with which a relayed connection ends early. The relay then resets the step's socket.

use sandstep_policy::EgressRefusal;

use crate::refusal::Reason;

#[derive(Debug)]
pub enum Abort {
    /// The step named another host than it dialled, or named none.
    Policy(EgressRefusal),
    /// The step sent something that cannot be checked.
    Refused(Reason),
    /// The step's socket failed.
    ClientGone,
    /// The server's socket failed.
    ServerGone,
}

impl From<EgressRefusal> for Abort {
    fn from(refusal: EgressRefusal) -> Self {
        Self::Policy(refusal)
    }
}

impl From<Reason> for Abort {
    fn from(reason: Reason) -> Self {
        Self::Refused(reason)
    }
}
