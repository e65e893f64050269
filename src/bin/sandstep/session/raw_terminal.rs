//! Hands the user's terminal to a session, and takes it back.

use std::io::{self, Write};

use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};
use sandstep_protocol::TerminalSize;

/// For a terminal that does not know its size.
const DEFAULT_SIZE: TerminalSize = TerminalSize { rows: 24, columns: 80 };
/// Undoes what a program may have left on: colours, a hidden cursor, another character set, and the
/// reports of the mouse, of the focus and of pasted text, which would arrive as typed keys.
const RESET_MODES: &str = "\x1b[0m\x1b[?25h\x1b(B\x0f\x1b[?1000;1002;1003;1004;1006;2004l";

/// While this exists, each key arrives at once, and Ctrl-C is a key like any other.
pub struct RawTerminal {
    before: Termios,
}

impl RawTerminal {
    pub fn enter() -> io::Result<Self> {
        let before = tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        cfmakeraw(&mut raw);
        tcsetattr(io::stdin(), SetArg::TCSANOW, &raw)?;
        Ok(Self { before })
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        let mut screen = io::stdout().lock();
        let _ = screen.write_all(RESET_MODES.as_bytes()).and_then(|()| screen.flush());
        // This drops unread input, so that the terminal's answers to the session do not reach the
        // user's own shell.
        let _ = tcsetattr(io::stdin(), SetArg::TCSAFLUSH, &self.before);
    }
}

pub fn size() -> TerminalSize {
    match rustix::termios::tcgetwinsize(io::stdout()) {
        Ok(size) if size.ws_row > 0 && size.ws_col > 0 => {
            TerminalSize { rows: size.ws_row, columns: size.ws_col }
        }
        _ => DEFAULT_SIZE,
    }
}
