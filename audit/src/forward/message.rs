//! The datagrams that carry an entry to the journal or to syslog.
//!
//! A message is the entry's line, byte for byte, so that a copy still verifies. JSON has no raw line
//! break, so nothing in an entry can start another message or another field.

use std::fmt;

/// The name under which a receiver files the messages.
const IDENTIFIER: &str = "sandstep-audit";
/// Syslog's facility `authpriv`, which hosts usually keep from their ordinary users.
const FACILITY: u8 = 10;
/// Syslog's level `info`.
const LEVEL: u8 = 6;

/// What listens on a socket, and so which protocol it expects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Receiver {
    /// systemd's journal, in its native protocol.
    Journal,
    /// A syslog daemon on this host.
    Syslog,
}

impl Receiver {
    /// The datagrams for the entry with this number and this line.
    pub(super) fn datagrams(self, seq: u64, line: &str) -> Vec<String> {
        let max_bytes = self.max_text_bytes();
        if line.len() <= max_bytes {
            return vec![self.datagram(seq, line)];
        }
        let parts = split(line, max_bytes);
        let count = parts.len();
        let mut datagrams = Vec::new();
        for (number, part) in (1..).zip(parts) {
            // Without the brackets, a receiver would trim any spaces at the part's ends.
            let message = format!("entry {seq} part {number}/{count} [{part}]");
            datagrams.push(self.datagram(seq, &message));
        }
        datagrams
    }

    fn max_text_bytes(self) -> usize {
        match self {
            // By default, the kernel takes no datagram of much over 200 KiB.
            Self::Journal => 64 << 10,
            // By default, rsyslog cuts a message at about 8 KiB.
            Self::Syslog => 7 << 10,
        }
    }

    fn datagram(self, seq: u64, message: &str) -> String {
        match self {
            Self::Journal => format!(
                "SYSLOG_IDENTIFIER={IDENTIFIER}\nSYSLOG_FACILITY={FACILITY}\nPRIORITY={LEVEL}\n\
                 SANDSTEP_SEQ={seq}\nMESSAGE={message}\n"
            ),
            Self::Syslog => {
                let priority = FACILITY * 8 + LEVEL;
                format!("<{priority}>{IDENTIFIER}[{}]: {message}", std::process::id())
            }
        }
    }
}

impl fmt::Display for Receiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Journal => "journal",
            Self::Syslog => "syslog",
        })
    }
}

/// Cuts `text` into parts of at most `max_bytes`, and never inside a character.
fn split(mut text: &str, max_bytes: usize) -> Vec<&str> {
    let mut parts = Vec::new();
    while !text.is_empty() {
        let (part, rest) = text.split_at(text.floor_char_boundary(max_bytes));
        parts.push(part);
        text = rest;
    }
    parts
}
