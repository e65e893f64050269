//! The `traceparent` header of W3C Trace Context.

use std::fmt;

const SAMPLED_FLAG: u8 = 1;
/// The standard forbids this version.
const INVALID_VERSION: u8 = 0xff;

/// A caller's span, of which a job becomes a child.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceParent {
    pub(crate) trace_id: [u8; 16],
    pub(crate) span_id: [u8; 8],
    flags: u8,
}

impl TraceParent {
    /// Reads the header's value. The standard has a receiver ignore one that is invalid.
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.trim_matches([' ', '\t']).split('-');
        let [version] = decode(fields.next()?)?;
        let trace_id = decode(fields.next()?)?;
        let span_id = decode(fields.next()?)?;
        let [flags] = decode(fields.next()?)?;
        // Only a later version may have more fields.
        let has_extra_fields = version == 0 && fields.next().is_some();
        let has_empty_id = trace_id == [0; 16] || span_id == [0; 8];
        if version == INVALID_VERSION || has_extra_fields || has_empty_id {
            return None;
        }
        Some(Self { trace_id, span_id, flags })
    }

    /// Whether the caller records this trace.
    pub fn is_sampled(&self) -> bool {
        self.flags & SAMPLED_FLAG != 0
    }
}

/// Writes the header's value in version 0.
impl fmt::Display for TraceParent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let trace_id = hex::encode(self.trace_id);
        let span_id = hex::encode(self.span_id);
        write!(f, "00-{trace_id}-{span_id}-{:02x}", self.flags)
    }
}

/// Reads exactly `N` bytes, written in lower-case hexadecimal.
fn decode<const N: usize>(digits: &str) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    hex::decode_to_slice(digits, &mut bytes).ok()?;
    (!digits.contains(|digit: char| digit.is_ascii_uppercase())).then_some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    const VALID: &str = "00-0123456789abcdef0123456789abcdef-fedcba9876543210-01";

    #[test]
    fn header_is_read_as_the_standard_says() {
        let read = |text: &str| TraceParent::parse(text).map(|parent| parent.to_string());
        let later_version = VALID.replacen("00", "07", 1);
        for text in [VALID, &format!(" {VALID}\t"), &format!("{later_version}-more")] {
            assert_eq!(read(text).as_deref(), Some(VALID), "{text}");
        }
        for text in [
            String::new(),
            VALID.to_uppercase(),
            format!("{VALID}-more"),
            format!("{later_version}0"),
            VALID.replacen("00", "ff", 1),
            VALID.replace("0123456789abcdef", "0000000000000000"),
            VALID.replace("fedcba9876543210", "0000000000000000"),
        ] {
            assert_eq!(read(&text), None, "{text}");
        }
    }

    #[test]
    fn only_the_lowest_flag_says_that_a_trace_is_sampled() {
        for (flags, is_sampled) in [("00", false), ("01", true), ("02", false), ("03", true)] {
            let parent = TraceParent::parse(&format!("{}{flags}", &VALID[..53])).unwrap();
            assert_eq!(parent.is_sampled(), is_sampled);
        }
    }

    #[test]
    fn whatever_is_accepted_is_written_back_with_the_same_ids() {
        let mut random = fastrand::Rng::with_seed(21);
        let mut accepted = 0;
        for _ in 0..5000 {
            let mut characters: Vec<char> = VALID.chars().collect();
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..characters.len());
                let replacement = random.choice(['0', 'a', 'f', 'F', 'g', '-', '+', 'é', '\n']);
                characters.splice(at..at + random.usize(..2), replacement);
            }
            let text = String::from_iter(characters);
            if let Some(parent) = TraceParent::parse(&text) {
                assert_eq!(parent.to_string()[2..], text[2..VALID.len()]);
                accepted += 1;
            }
        }
        assert!(accepted > 100, "{accepted}");
    }
}
