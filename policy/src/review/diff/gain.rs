//! The result of comparing one table of two policies.

/// Something that only the new value of a key allows. With its table, it becomes a `Widening`.
#[derive(PartialEq)]
pub(super) struct Gain {
    pub(super) key: &'static str,
    pub(super) message: String,
}

impl Gain {
    pub(super) fn new(key: &'static str, message: impl Into<String>) -> Self {
        Self { key, message: message.into() }
    }
}
