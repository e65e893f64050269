//! The tool that replaces a piece of a file.

use std::io::Cursor;

use sandstep_protocol::ExecRequest;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::files::read_text;
use crate::tool::{Context, Tool, ToolError};

/// What the runner puts in place of a secret in a file that it reads out.
const MASK: &str = "***";
const MAX_RESULT_BYTES: usize = 64 << 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    /// The file. A relative path starts from the repository's root.
    path: String,
    /// The exact text to replace. It must occur once, unless `replace_all` is set.
    old_text: String,
    /// What takes its place.
    new_text: String,
    /// Replace every occurrence.
    #[serde(default)]
    replace_all: bool,
}

impl Tool for Edit {
    const NAME: &str = "edit";
    const DESCRIPTION: &str = "Replace a piece of text in a file, and leave the rest as it is.";
    const IS_READ_ONLY: bool = false;

    async fn call(&self, context: Context<'_>) -> Result<String, ToolError> {
        let _changing = context.changing_files.lock().await;
        let text = read_text(context.session, &self.path).await?;
        if text.contains(MASK) && !is_as_read(context, &self.path, &text).await? {
            return Err(failed(
                "the file holds a secret, which this tool would overwrite with ***; use the run tool",
            ));
        }
        let (edited, count) = self.apply(&text)?;
        context.session.write_file(&self.path, Cursor::new(edited)).await?;
        Ok(format!("replaced {count} occurrence{}", if count == 1 { "" } else { "s" }))
    }
}

/// Whether the stars in `text` are the file's own. A secret is longer than its mask, so the sizes tell.
async fn is_as_read(context: Context<'_>, path: &str, text: &str) -> Result<bool, ToolError> {
    let argv = ["sh", "-c", "wc -c <\"$0\"", path].map(String::from).into();
    let counted = context
        .session
        .exec(&ExecRequest { argv: Some(argv), ..ExecRequest::default() }, None)
        .await?;
    Ok(counted.stdout.trim().parse() == Ok(text.len()))
}

impl Edit {
    /// Returns the new text, and how many replacements were made.
    fn apply(&self, text: &str) -> Result<(String, usize), ToolError> {
        if self.old_text.is_empty() {
            return Err(failed("old_text is empty; to create a file, use the write tool"));
        }
        // A model writes bare line feeds, even for a file whose lines end in CRLF.
        let has_only_crlf =
            text.contains("\r\n") && text.matches('\n').count() == text.matches("\r\n").count();
        let like_the_file = |piece: &str| {
            if has_only_crlf {
                piece.replace("\r\n", "\n").replace('\n', "\r\n")
            } else {
                piece.to_owned()
            }
        };
        let old = like_the_file(&self.old_text);
        let new = like_the_file(&self.new_text);
        match text.matches(&old).count() {
            0 => {
                Err(failed("old_text is not in the file; read the file, and copy the text exactly"))
            }
            count @ 2.. if !self.replace_all => Err(failed(format!(
                "old_text occurs {count} times; add lines around it, or set replace_all"
            ))),
            count if count.saturating_mul(new.len()) > MAX_RESULT_BYTES => {
                Err(failed("the file would grow to more than 64 MiB"))
            }
            count => Ok((text.replace(&old, &new), count)),
        }
    }
}

fn failed(message: impl Into<String>) -> ToolError {
    ToolError::Failed(message.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edit(
        text: &str,
        old_text: &str,
        new_text: &str,
        replace_all: bool,
    ) -> Result<String, String> {
        let edit = Edit {
            path: String::new(),
            old_text: old_text.into(),
            new_text: new_text.into(),
            replace_all,
        };
        edit.apply(text).map(|(text, _count)| text).map_err(|error| error.to_string())
    }

    #[test]
    fn an_edit_must_say_which_occurrence_it_means() {
        assert!(edit("a a", "a", "b", false).unwrap_err().contains("2 times"));
        assert!(edit("a a", "c", "b", true).unwrap_err().contains("not in the file"));
        assert!(edit("a a", "", "b", true).unwrap_err().contains("empty"));
        assert_eq!(edit("a a", "a", "b", true).unwrap(), "b b");
    }

    #[test]
    fn a_file_keeps_its_line_ends_and_its_byte_order_mark() {
        assert_eq!(
            edit("\u{feff}a\r\nb\r\n", "a\nb", "a\nc\nb", false).unwrap(),
            "\u{feff}a\r\nc\r\nb\r\n"
        );
        assert_eq!(edit("a\r\nb\n", "b\n", "b\nc\n", false).unwrap(), "a\r\nb\nc\n");
    }
}
