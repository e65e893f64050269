//! What git records for one path: a mode and an object id.

use git2::Oid;

/// The bits of a mode that give the type of an entry, as in stat(2).
const TYPE_BITS: u32 = 0o170_000;
const OWNER_EXECUTE_BIT: u32 = 0o100;

/// What a path holds in some commit. Two equal versions have the same content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Version {
    pub(crate) mode: GitMode,
    pub(crate) id: Oid,
}

/// The five modes that git knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum GitMode {
    Directory = 0o040_000,
    File = 0o100_644,
    Executable = 0o100_755,
    Link = 0o120_000,
    Submodule = 0o160_000,
}

impl GitMode {
    /// The mode that git takes these bits for, whether they come from a tree or from stat(2).
    pub(crate) fn from_bits(bits: u32) -> Self {
        match bits & TYPE_BITS {
            0o100_000 if bits & OWNER_EXECUTE_BIT != 0 => Self::Executable,
            0o100_000 => Self::File,
            0o120_000 => Self::Link,
            0o040_000 => Self::Directory,
            _ => Self::Submodule,
        }
    }

    pub(crate) fn bits(self) -> u32 {
        self as u32
    }

    pub(crate) fn is_regular_file(self) -> bool {
        matches!(self, Self::File | Self::Executable)
    }

    /// Whether the two modes differ at most in being executable.
    pub(crate) fn has_same_type_as(self, other: Self) -> bool {
        self.bits() & TYPE_BITS == other.bits() & TYPE_BITS
    }
}
