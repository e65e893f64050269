//! The devices that a sandbox may open, and the cgroup rules that refuse all others.
//!
//! A sandbox has no other device file, and can create none. These rules are a second barrier, for
//! a device file that reaches it nevertheless.

use std::fs::File;

use sandstep_launcher::{Cgroup, Context, Failure};

use crate::system_calls::{BpfInstruction, attach_device_filter};

/// A character device.
#[derive(Clone, Copy)]
pub struct Device {
    /// Its path within `/dev`.
    pub name: &'static str,
    pub major: u32,
    /// `None` stands for every minor number.
    pub minor: Option<u32>,
}

/// The devices that have a file in a sandbox's `/dev`.
pub const STANDARD_DEVICES: [Device; 6] = [
    Device { name: "null", major: 1, minor: Some(3) },
    Device { name: "zero", major: 1, minor: Some(5) },
    Device { name: "full", major: 1, minor: Some(7) },
    Device { name: "random", major: 1, minor: Some(8) },
    Device { name: "urandom", major: 1, minor: Some(9) },
    Device { name: "tty", major: 5, minor: Some(0) },
];
/// The sandbox's own pseudo-terminals.
const TERMINALS: [Device; 2] = [
    Device { name: "pts/ptmx", major: 5, minor: Some(2) },
    Device { name: "pts/*", major: 136, minor: None },
];

/// Lets the processes of `cgroup` use the devices above, and no other.
pub fn restrict(cgroup: &Cgroup) -> Result<(), Failure> {
    let allowed = || STANDARD_DEVICES.into_iter().chain(TERMINALS);
    match cgroup {
        Cgroup::V1(_) => {
            cgroup.write("devices.deny", "a")?;
            for Device { major, minor, .. } in allowed() {
                let minor = minor.map_or("*".to_owned(), |number| number.to_string());
                cgroup.write("devices.allow", format!("c {major}:{minor} rwm"))?;
            }
            Ok(())
        }
        Cgroup::V2(directory) => {
            let directory = File::open(directory).to("open the sandbox's cgroup")?;
            attach_device_filter(&directory, &filter(allowed())).to("attach the device rules")
        }
    }
}

/// The register that holds the program's result: 1 to allow, 0 to refuse.
const RESULT: u8 = 0;
/// The register that points to the kernel's question: three 32-bit numbers, loaded into the next.
const QUESTION: u8 = 1;
const ACCESS_AND_TYPE: u8 = 2;
const MAJOR: u8 = 3;
const MINOR: u8 = 4;

/// The other half says whether the process wants to read, write or create the device.
const TYPE_BITS: i32 = 0xffff;
const CHARACTER_DEVICE: u32 = 2;

/// Cgroup v2 has no files for device rules. It takes an eBPF program, which this writes.
fn filter(allowed: impl Iterator<Item = Device>) -> Vec<BpfInstruction> {
    let mut program = vec![
        load(ACCESS_AND_TYPE, 0),
        load(MAJOR, 4),
        load(MINOR, 8),
        keep_bits(ACCESS_AND_TYPE, TYPE_BITS),
    ];
    for device in allowed {
        let mut conditions = vec![(ACCESS_AND_TYPE, CHARACTER_DEVICE), (MAJOR, device.major)];
        conditions.extend(device.minor.map(|minor| (MINOR, minor)));

        let allow = answer(1);
        let mut left_in_block = conditions.len() + allow.len();
        for (register, wanted) in conditions {
            left_in_block -= 1;
            program.push(skip_unless_equal(register, wanted, left_in_block as i16));
        }
        program.extend(allow);
    }
    program.extend(answer(0));
    program
}

fn load(register: u8, offset: i16) -> BpfInstruction {
    BpfInstruction::new(0x61, register, QUESTION, offset, 0)
}

fn keep_bits(register: u8, mask: i32) -> BpfInstruction {
    BpfInstruction::new(0x54, register, 0, 0, mask)
}

fn skip_unless_equal(register: u8, wanted: u32, instructions: i16) -> BpfInstruction {
    BpfInstruction::new(0x55, register, 0, instructions, wanted.cast_signed())
}

/// Sets the result, and exits.
fn answer(result: i32) -> [BpfInstruction; 2] {
    [BpfInstruction::new(0xb7, RESULT, 0, 0, result), BpfInstruction::new(0x95, 0, 0, 0, 0)]
}
