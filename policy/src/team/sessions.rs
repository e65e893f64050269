//! A team's rules for sessions: how many, for how long, and whether they may have a terminal.

use std::time::Duration;

use serde::Serialize;

use crate::error::PolicyError;
use crate::limits::MAX_SESSIONS;
use crate::quantity::{DAY, Quantity, format_duration, read_count, read_duration};
use crate::source::Source;

const MAX_DURATION: Duration = DAY.saturating_mul(7);

/// What a team's sessions may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SessionRules {
    /// How many may be open at once. With 0, the team has none.
    pub max_open: usize,
    /// The longest time for which one may go unused.
    pub idle_timeout: Duration,
    /// The longest time for which one may be open.
    pub lifetime: Duration,
    /// Whether a command may have a terminal.
    pub debug_shell: bool,
}

impl Default for SessionRules {
    fn default() -> Self {
        Self {
            max_open: 16,
            idle_timeout: Duration::from_mins(30),
            lifetime: Duration::from_hours(8),
            debug_shell: true,
        }
    }
}

/// [`SessionRules`] for display, under the names of the policy's keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs, reason = "`SessionRules` describes them")]
pub struct SessionRights {
    pub max_sessions: usize,
    pub session_idle_timeout: String,
    pub session_lifetime: String,
    pub debug_shell: bool,
}

/// The keys of a team's table that are about sessions, as written.
pub(super) struct SessionKeys<'a> {
    pub max_sessions: &'a Quantity,
    pub idle_timeout: &'a Quantity,
    pub lifetime: &'a Quantity,
    pub debug_shell: Option<bool>,
}

impl SessionKeys<'_> {
    pub(super) fn read(&self, source: &Source) -> Result<SessionRules, PolicyError> {
        let default = SessionRules::default();
        let max_open = read_count(source, self.max_sessions, 0..=MAX_SESSIONS)?;
        let idle_timeout = read_duration(source, self.idle_timeout, MAX_DURATION)?;
        let lifetime = read_duration(source, self.lifetime, MAX_DURATION)?;
        Ok(SessionRules {
            max_open: max_open.map_or(default.max_open, |count| count as usize),
            idle_timeout: idle_timeout.unwrap_or(default.idle_timeout),
            lifetime: lifetime.unwrap_or(default.lifetime),
            debug_shell: self.debug_shell.unwrap_or(default.debug_shell),
        })
    }
}

/// A team may not have this session, or this terminal.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's message says what it means")]
pub enum SessionRefusal {
    #[error("team {team:?} may have no session; raise its max_sessions in the policy")]
    NoSessions { team: String },
    #[error(
        "{field} is more than team {team:?} may have; ask for {} or less, or raise {key} in the policy",
        max.as_millis()
    )]
    TooLong { team: String, field: &'static str, key: &'static str, max: Duration },
    #[error("team {team:?} may have no terminal, since the policy has debug_shell = false for it")]
    NoTerminal { team: String },
}

/// How long one session may go unused, and be open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SessionTimes {
    /// It ends when nobody has used it for this long.
    pub idle_timeout: Duration,
    /// It ends this long after it has opened.
    pub lifetime: Duration,
}

impl SessionRules {
    pub(super) fn rights(self) -> SessionRights {
        SessionRights {
            max_sessions: self.max_open,
            session_idle_timeout: format_duration(self.idle_timeout),
            session_lifetime: format_duration(self.lifetime),
            debug_shell: self.debug_shell,
        }
    }

    pub(super) fn admit(
        self,
        team: &str,
        idle_timeout: Option<Duration>,
        lifetime: Option<Duration>,
    ) -> Result<SessionTimes, SessionRefusal> {
        if self.max_open == 0 {
            return Err(SessionRefusal::NoSessions { team: team.to_owned() });
        }
        let within = |asked: Option<Duration>, max, field, key| match asked {
            Some(asked) if asked > max => {
                Err(SessionRefusal::TooLong { team: team.to_owned(), field, key, max })
            }
            asked => Ok(asked.unwrap_or(max)),
        };
        let idle_timeout =
            within(idle_timeout, self.idle_timeout, "idleTimeoutMs", "session_idle_timeout")?;
        let lifetime = within(lifetime, self.lifetime, "lifetimeMs", "session_lifetime")?;
        Ok(SessionTimes { idle_timeout, lifetime })
    }
}
