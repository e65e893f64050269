//! Compares the limits in a container's cgroup with those that were asked for.

use std::fs;
use std::io::ErrorKind;

use super::gap::ConfinementGap;
use crate::cgroup::EnforcedLimits;
use crate::shape::Shape;

/// systemd keeps a CPU quota in whole per cent of a core, so it rounds up to a multiple of this.
const MILLICPU_STEP: u64 = 10;

/// On a host without swap, a swap limit does not matter, and many kernels do not keep one.
pub fn host_has_swap() -> bool {
    match fs::read_to_string("/proc/swaps") {
        // The first line is a heading.
        Ok(table) => table.lines().count() > 1,
        // A kernel that cannot swap has no such file. After any other error, assume the worst.
        Err(error) => error.kind() != ErrorKind::NotFound,
    }
}

pub fn check(
    found: &EnforcedLimits,
    shape: &Shape,
    host_has_swap: bool,
) -> Result<(), ConfinementGap> {
    let millicpus = u64::from(shape.millicpus).next_multiple_of(MILLICPU_STEP);
    check_at_most("memory", found.memory, shape.memory.bytes())?;
    check_at_most("CPU", found.millicpus, millicpus)?;
    check_at_most("process", found.pids, shape.pids)?;
    if host_has_swap && found.swap != Some(0) {
        return Err(ConfinementGap::Swap);
    }
    Ok(())
}

fn check_at_most(
    name: &'static str,
    found: Option<u64>,
    wanted: u64,
) -> Result<(), ConfinementGap> {
    match found {
        Some(limit) if limit <= wanted => Ok(()),
        _ => Err(ConfinementGap::Limit { name }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shape::User;

    const SOUND: EnforcedLimits = EnforcedLimits {
        memory: Some(512 << 20),
        swap: Some(0),
        millicpus: Some(130),
        pids: Some(512),
    };

    #[test]
    fn a_limit_that_is_missing_or_too_high_is_refused() {
        let shape = Shape {
            image: Default::default(),
            user: User { uid: 7, gid: 8 },
            egress: false,
            is_service: false,
            memory: Default::default(),
            millicpus: 125,
            pids: 512,
        };
        assert_eq!(check(&SOUND, &shape, true), Ok(()));
        assert_eq!(check(&EnforcedLimits { swap: None, ..SOUND }, &shape, false), Ok(()));
        for (found, named) in [
            (EnforcedLimits { memory: None, ..SOUND }, "memory"),
            (EnforcedLimits { millicpus: Some(131), ..SOUND }, "CPU"),
            (EnforcedLimits { pids: None, ..SOUND }, "process"),
            (EnforcedLimits { swap: None, ..SOUND }, "swap"),
            (EnforcedLimits { swap: Some(4096), ..SOUND }, "swap"),
        ] {
            let refusal = check(&found, &shape, true).unwrap_err().to_string();
            assert!(refusal.contains(named), "{refusal}");
        }
    }
}
