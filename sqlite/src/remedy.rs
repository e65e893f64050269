//! Advice for an operator, whom SQLite's own messages do not tell what to do next.

use rusqlite::ErrorCode;

/// What a person can do about `error`. It is a clause, to print after the file's name and the
/// cause.
pub fn remedy(error: &rusqlite::Error) -> &'static str {
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => "free some space on its disk",
        Some(ErrorCode::SystemIoFailure) => "check that its disk works and has room",
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
            "another program keeps it busy, so try again"
        }
        Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => {
            "check that it exists, and that this user may use it and its directory"
        }
        _ => {
            "it is damaged: stop what uses it, then restore it from a backup, or move it aside \
             with its -wal file to start anew"
        }
    }
}
