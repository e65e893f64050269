//! Sizes in Docker's notation, where every unit is a power of 1024.
//!
//! They come from the policy, from flags, and from the `memory` of a caller's request.

use std::fmt;

use crate::quote::excerpt;

pub(crate) const KIB: u64 = 1 << 10;
pub(crate) const MIB: u64 = 1 << 20;
pub(crate) const GIB: u64 = 1 << 30;
pub(crate) const TIB: u64 = 1 << 40;

const UNITS: [(&str, u64); 4] = [("t", TIB), ("g", GIB), ("m", MIB), ("k", KIB)];

/// The largest size. It is below 2^53, so an `f64` holds every size exactly.
pub(crate) const MAX_SIZE: u64 = 1024 * TIB;

/// Docker refuses to create a container with less memory than this.
const MIN_MEMORY: u64 = 6 * MIB;

/// Why a text is not a size.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SizeError {
    /// It is not a number with an optional unit.
    #[error("{0:?} is not a size; write a number and a unit (k, m, g or t), such as \"512m\"")]
    Syntax(String),
    /// It is past the largest size.
    #[error("{0:?} is larger than 1024t")]
    TooLarge(String),
}

/// Reads `512m`, `1.5G`, `64 MiB` or a plain count of bytes.
pub fn parse_size(text: &str) -> Result<u64, SizeError> {
    let syntax_error = || SizeError::Syntax(excerpt(text));
    let lower = text.trim().to_ascii_lowercase();
    let unit_start = lower.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(lower.len());
    let (number, unit) = lower.split_at(unit_start);
    let number: f64 = number.parse().map_err(|_| syntax_error())?;
    let unit_bytes = bytes_in_unit(unit.trim_start()).ok_or_else(syntax_error)?;
    let bytes = number * unit_bytes as f64;
    if bytes > MAX_SIZE as f64 {
        return Err(SizeError::TooLarge(excerpt(text)));
    }
    Ok(bytes as u64)
}

/// `m`, `mb` and `mib` all mean 2^20 bytes, and likewise for the other units.
fn bytes_in_unit(unit: &str) -> Option<u64> {
    if unit.is_empty() || unit == "b" {
        return Some(1);
    }
    for (letter, unit_bytes) in UNITS {
        if matches!(unit.strip_prefix(letter), Some("" | "b" | "ib")) {
            return Some(unit_bytes);
        }
    }
    None
}

/// Writes a size in the largest unit that divides it, so that [`parse_size`] gives it back.
pub fn format_size(bytes: u64) -> String {
    for (letter, unit_bytes) in UNITS {
        if bytes >= unit_bytes && bytes.is_multiple_of(unit_bytes) {
            return format!("{}{letter}", bytes / unit_bytes);
        }
    }
    bytes.to_string()
}

/// A container's memory limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MemoryLimit(u64);

/// Why a text is not a memory limit.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MemoryError {
    /// It is not a size.
    #[error(transparent)]
    Size(#[from] SizeError),
    /// It is less than Docker allows. That includes 0, which to Docker means no limit.
    #[error("{0:?} is below the smallest memory limit, 6m (a number with no unit counts bytes)")]
    TooSmall(String),
}

impl MemoryLimit {
    pub(crate) const MIN: Self = Self(MIN_MEMORY);
    /// The `max_memory` of a team that sets none.
    pub(crate) const DEFAULT_MAX: Self = Self(4 * GIB);

    /// Reads a limit as `docker run --memory` does.
    pub fn parse(text: &str) -> Result<Self, MemoryError> {
        let bytes = parse_size(text)?;
        if bytes < MIN_MEMORY {
            return Err(MemoryError::TooSmall(excerpt(text)));
        }
        Ok(Self(bytes))
    }

    /// This limit, or `bytes` if that is lower. It is never below the smallest limit.
    pub(crate) fn at_most(self, bytes: u64) -> Self {
        Self(self.0.min(bytes).max(MIN_MEMORY))
    }

    /// The limit in bytes. It always fits an `i64`.
    pub fn bytes(self) -> u64 {
        self.0
    }
}

impl Default for MemoryLimit {
    fn default() -> Self {
        Self(512 * MIB)
    }
}

impl fmt::Display for MemoryLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format_size(self.0))
    }
}
