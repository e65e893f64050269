//! Who is calling, and which teams they may act for.
//!
//! A caller's identity is its Unix user and groups, as the kernel recorded them when it connected.
//! `api` reads them once for each connection. Nothing that the caller sends plays any part.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::libc;
use nix::unistd::geteuid;
use sandstep_policy::{CallerRefusal, Policy, Team};
use sandstep_protocol::Caller;
pub use sandstep_state::Scope;
use tokio::net::UnixStream;

/// Nearly every process has fewer supplementary groups than this.
const USUAL_MAX_GROUPS: usize = 64;
/// The kernel's limit on the supplementary groups of a process.
const KERNEL_MAX_GROUPS: usize = 65_536;

/// The credentials that a process had when it connected.
#[derive(Clone, Debug)]
pub struct Peer {
    pub caller: Caller,
    /// Its supplementary groups and its primary group.
    groups: Vec<u32>,
}

impl Peer {
    /// Asks the kernel who is at the other end. This reads no file and does not block.
    pub fn identify(stream: &UnixStream) -> io::Result<Self> {
        let credentials = stream.peer_cred()?;
        let caller = Caller {
            uid: credentials.uid(),
            gid: credentials.gid(),
            pid: credentials.pid().unwrap_or(0),
        };
        let mut groups = supplementary_groups(stream, USUAL_MAX_GROUPS)
            .or_else(|_too_many| supplementary_groups(stream, KERNEL_MAX_GROUPS))?;
        groups.push(caller.gid);
        Ok(Self { caller, groups })
    }

    /// Checks the caller against the team's `callers` in the policy.
    pub fn may_act_for(&self, team: &Team) -> Result<(), CallerRefusal> {
        team.admit_caller(self.caller.uid, &self.groups)
    }

    /// Whether the caller is root or the runner's own user, either of whom could stop the runner.
    pub fn is_operator(&self) -> bool {
        self.caller.uid == 0 || self.caller.uid == geteuid().as_raw()
    }

    /// The teams whose jobs, artifacts and caches the caller may see: those that it may act for.
    /// The runner's own user also sees the teams that have left the policy, which nobody else does.
    pub fn scope(&self, policy: &Policy) -> Scope {
        let mut allowed = BTreeSet::new();
        let mut refused = BTreeSet::new();
        for team in policy.teams() {
            let teams = if self.may_act_for(team).is_ok() { &mut allowed } else { &mut refused };
            teams.insert(team.name().to_owned());
        }
        let is_runners_user = self.caller.uid == geteuid().as_raw();
        if is_runners_user { Scope::AllBut(refused) } else { Scope::Only(allowed) }
    }
}

/// Reads the peer's groups from the socket, and fails if there are more than `max_groups`. `/proc`
/// would not do, because the caller's pid may belong to another process by now.
#[allow(unsafe_code, reason = "no crate that we use wraps SO_PEERGROUPS")]
fn supplementary_groups(stream: &UnixStream, max_groups: usize) -> io::Result<Vec<u32>> {
    let mut groups: Vec<libc::gid_t> = vec![0; max_groups];
    // The kernel reads the buffer's size from this, and overwrites it with the size that it used.
    let mut bytes = size_of_val(groups.as_slice()) as libc::socklen_t;
    let socket = stream.as_raw_fd();
    let buffer = groups.as_mut_ptr().cast();
    // SAFETY: the kernel writes at most `bytes` bytes to `buffer`, which points at that many.
    let status = unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERGROUPS, buffer, &mut bytes)
    };
    Errno::result(status)?;
    let count = bytes as usize / size_of::<libc::gid_t>();
    Ok(groups[..count].to_vec())
}
