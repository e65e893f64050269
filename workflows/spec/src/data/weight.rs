//! Estimates from its text how much memory a JSON value will take.
//!
//! A tree of small objects is twenty times the size of its text. So JSON from outside a run is weighed
//! before any of it is built. What a run has stored is not, since it must always open.

use super::{Data, Oversized};

const VALUE_BYTES: usize = 24;
const KEY_BYTES: usize = 16;
const COLLECTION_BYTES: usize = 80;

impl Data {
    /// The most memory that one piece of JSON from outside a run may take.
    pub const MAX_MEMORY: usize = 160 << 20;

    /// Refuses a text whose value would take more than [`Self::MAX_MEMORY`]. It need not be valid.
    pub fn admit(json: &[u8]) -> Result<(), Oversized> {
        if weight(json) > Self::MAX_MEMORY { Err(Oversized::Memory) } else { Ok(()) }
    }
}

fn weight(json: &[u8]) -> usize {
    let mut weight = json.len();
    let mut is_in_string = false;
    let mut is_escaped = false;
    for byte in json {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'"' => is_in_string = !is_in_string,
            b'\\' => is_escaped = true,
            _ if is_in_string => {}
            // Each value inside a collection follows either its bracket or a comma.
            b'[' | b'{' => weight += COLLECTION_BYTES + VALUE_BYTES,
            b',' => weight += VALUE_BYTES,
            b':' => weight += KEY_BYTES,
            _ => {}
        }
        if weight > Data::MAX_MEMORY {
            break;
        }
    }
    weight
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_estimate_covers_what_the_types_take() {
        use super::super::{Fields, Measured};
        const ARC_AND_ALLOCATOR: usize = 32;
        assert!(size_of::<Data>() <= VALUE_BYTES);
        assert!(size_of::<Measured<Fields>>() + ARC_AND_ALLOCATOR <= COLLECTION_BYTES);
    }

    #[test]
    fn what_is_in_a_string_weighs_only_its_length() {
        for text in [r#""[{,:""#, r#""\"[,""#, r#""\\""#] {
            let list = format!("[{text},{{\"k\":0}}]");
            assert_eq!(weight(list.as_bytes()), list.len() + 2 * 80 + 3 * 24 + 16, "{list}");
        }
    }

    #[test]
    fn seven_megabytes_of_the_smallest_objects_are_admitted_and_ten_are_not() {
        let objects = |bytes: usize| format!("[{}0]", r#"{"a":1},"#.repeat(bytes / 8));
        assert_eq!(Data::admit(objects(7_000_000).as_bytes()), Ok(()));
        assert_eq!(Data::admit(objects(10_000_000).as_bytes()), Err(Oversized::Memory));
    }
}
