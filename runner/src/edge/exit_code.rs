//! The exit codes that the API reports where a command has none of its own. They follow the
//! conventions of `timeout`, `docker run` and the shell. A command can exit with any of them too.

/// The step used up its time.
pub const TIMED_OUT: i32 = 124;
/// The sandbox could not be started or was lost, or the command could not be started in it.
pub const SANDBOX_FAILED: i32 = 125;
/// The policy does not allow the image. This is 126.
pub const IMAGE_REFUSED: i32 = sandstep_protocol::IMAGE_REFUSED;
/// A session's command could not be started.
pub const NOT_STARTED: i32 = 126;
/// The program does not exist in the image.
pub const NOT_FOUND: i32 = 127;

/// The code with which a shell reports that a signal killed a command.
pub const fn killed_by(signal: u8) -> i32 {
    128 + signal as i32
}
