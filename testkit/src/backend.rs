//! Which backend a test's runners use.

use std::env::{self, VarError};
use std::path::PathBuf;

/// What makes a runner's sandboxes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// Sandstep's own launcher.
    Native,
    /// The Docker engine.
    Docker,
}

impl Backend {
    /// The variable that chooses the backend, for the tests as for a runner.
    pub const VARIABLE: &str = "SANDSTEP_BACKEND";

    /// The backend that [`Self::VARIABLE`] names, which is the native one by default.
    ///
    /// `auto` is refused, since a run could then test the other backend without anyone noticing.
    pub fn under_test() -> Self {
        match env::var(Self::VARIABLE).as_deref() {
            Ok("native") | Err(VarError::NotPresent) => Self::Native,
            Ok("docker") => Self::Docker,
            other => panic!("{} must be native or docker, not {other:?}", Self::VARIABLE),
        }
    }

    /// Its name in flags, in the health answer and in a job's record.
    pub fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Docker => "docker",
        }
    }
}

/// The variable that tells a runner where its image store is.
pub const IMAGE_DIR_VARIABLE: &str = "SANDSTEP_IMAGE_DIR";

/// The image store that the runners of this user share, if `scripts/with-test-images` has made one.
pub fn shared_image_dir() -> Option<PathBuf> {
    env::var_os(IMAGE_DIR_VARIABLE).map(PathBuf::from)
}
