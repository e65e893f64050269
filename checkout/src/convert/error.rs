//! Why a file could not be converted.

use std::io;

use crate::refusal::Reason;

pub(crate) enum ConvertError {
    /// The file or its attributes are at fault.
    Refused(Reason),
    /// The result is larger than the spooler allows.
    TooLarge,
    Io(io::Error),
}

impl From<io::Error> for ConvertError {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::FileTooLarge { Self::TooLarge } else { Self::Io(error) }
    }
}
