//! Reads `proxy_auth_file`. No error shows any of its content.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sandstep_policy::{Secret, quote_path, read_secret};

use super::error::TunnelError;

/// Returns the file's `USER:PASSWORD` in base64, as Basic authentication sends it.
pub(crate) fn read_login(file: &Path) -> Result<Secret, TunnelError> {
    let login = read_secret(file).map_err(|cause| TunnelError::Login(cause.to_string()))?;
    if !login.expose().contains(':') || login.expose().contains(char::is_control) {
        let path = quote_path(file);
        return Err(TunnelError::Login(format!("{path} must hold USER:PASSWORD on one line")));
    }
    Ok(Secret::new(BASE64_STANDARD.encode(login.expose())))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn login_is_one_line_and_no_error_shows_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let read = |text: &str| {
            fs::write(&file, text).unwrap();
            read_login(file.path())
        };
        let expected = Secret::new(BASE64_STANDARD.encode("corp\\bot:hunter2: %40"));
        assert_eq!(read("\u{feff} corp\\bot:hunter2: %40\r\n"), Ok(expected));
        for bad in ["", "hunter2", "bot\nhunter2", "bot:hunter2\r\nHost: other"] {
            let message = read(bad).unwrap_err().to_string();
            assert!(
                message.contains("proxy_auth_file") && !message.contains("hunter2"),
                "{message}"
            );
        }
    }
}
