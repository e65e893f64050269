//! Every way in which a container can be less confined than the runner asked for.

use std::path::PathBuf;

use sandstep_policy::quote;

/// A way in which a container is not confined. In each message, "it" is the container.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's message says what it means")]
pub enum ConfinementGap {
    #[error(
        "its cgroup is not visible; the runner needs the host's /proc and cgroup tree \
         (in a container, --pid host and a mount of /sys/fs/cgroup)"
    )]
    CgroupNotVisible,
    #[error("cannot read {path}: {cause}")]
    Unreadable { path: String, cause: String },

    // Privileges.
    #[error("the backend did not apply the runner's seccomp profile, which refuses {call}")]
    Seccomp { call: String },
    #[error("its {name} is {found:?}, not {wanted}")]
    Status { name: &'static str, found: String, wanted: String },
    #[error("the kernel does not report its {name}")]
    StatusMissing { name: &'static str },
    #[error("init is not its PID 1")]
    InitIsNotPid1,

    // Limits.
    #[error("its {name} limit is missing, or higher than was asked for")]
    Limit { name: &'static str },
    #[error("it can use swap; turn swap off, or let the kernel limit it (swapaccount=1)")]
    Swap,
    #[error("it was moved out of the cgroup that has its limits")]
    LeftCgroup,

    // Mounts.
    #[error("its list of mounts cannot be read")]
    MountsUnreadable,
    #[error("it has a mount at {:?} that the runner did not ask for", quote(.0.display()))]
    UnexpectedMount(PathBuf),
    #[error("it can write to the disk at {:?}", quote(.0.display()))]
    WritableDisk(PathBuf),
    #[error("its {:?} is the host's, or larger than was asked for", quote(.0.display()))]
    LargeTmpfs(PathBuf),
    #[error("the image or the engine has put files of its own at {:?}", quote(.0.display()))]
    ForeignFiles(PathBuf),
    #[error("its {:?} is not read-only", quote(.0.display()))]
    WritableControlFiles(PathBuf),
    #[error("its {0} is not read-only")]
    ProcWritable(&'static str),
    #[error("its {0} is not hidden")]
    ProcVisible(&'static str),

    // Network.
    #[error("it shares the runner's network")]
    SharedNetwork,
    #[error("it has the network interface {0:?}")]
    NetworkInterface(String),
}
