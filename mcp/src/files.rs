//! The tools that read, write and list files.

use std::io::Cursor;

use sandstep_protocol::{EntryKind, SessionClient};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::text::{Download, MAX_ANSWER_BYTES, abridged};
use crate::tool::{Context, Tool, ToolError};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Read {
    /// The file. A relative path starts from the repository's root.
    path: String,
    /// The first line to show, counted from 1.
    first_line: Option<usize>,
    /// How many lines to show at most.
    lines: Option<usize>,
}

impl Tool for Read {
    const NAME: &str = "read";
    const DESCRIPTION: &str =
        "Read a text file. A long file comes in parts, and the answer says where the next starts.";
    const IS_READ_ONLY: bool = true;

    async fn call(&self, context: Context<'_>) -> Result<String, ToolError> {
        let text = read_text(context.session, &self.path).await?;
        part_of(&text, self.first_line.unwrap_or(1).max(1), self.lines.unwrap_or(usize::MAX).max(1))
    }
}

pub async fn read_text(session: &SessionClient, path: &str) -> Result<String, ToolError> {
    let mut download = Download::new();
    let written = session.read_file(path, &mut download.0).await;
    String::from_utf8(download.finish(written)?)
        .map_err(|_| ToolError::Failed("the file is not UTF-8 text; use the run tool".to_owned()))
}

/// As many whole lines as fit in an answer, but at least one.
fn part_of(text: &str, first_line: usize, max_lines: usize) -> Result<String, ToolError> {
    let total = text.split_inclusive('\n').count();
    if first_line > total.max(1) {
        return Err(ToolError::Failed(format!("the file has only {total} lines")));
    }
    let mut part = String::new();
    let mut next_line = first_line;
    for line in text.split_inclusive('\n').skip(first_line - 1).take(max_lines) {
        if !part.is_empty() && part.len() + line.len() > MAX_ANSWER_BYTES {
            break;
        }
        part += &abridged(line);
        next_line += 1;
    }
    if next_line <= total {
        part += &format!("[the file has {total} lines; go on with first_line {next_line}]");
    }
    Ok(part)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Write {
    /// The file. A relative path starts from the repository's root.
    path: String,
    /// All of its new content.
    content: String,
}

impl Tool for Write {
    const NAME: &str = "write";
    const DESCRIPTION: &str =
        "Create a file or replace it whole. The directories above it are made.";
    const IS_READ_ONLY: bool = false;

    async fn call(&self, context: Context<'_>) -> Result<String, ToolError> {
        let _changing = context.changing_files.lock().await;
        let written =
            context.session.write_file(&self.path, Cursor::new(self.content.clone())).await?;
        Ok(format!("wrote {} bytes", written.bytes))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {
    /// The directory. The repository's root by default.
    path: Option<String>,
}

impl Tool for List {
    const NAME: &str = "list";
    const DESCRIPTION: &str =
        "List one directory. A directory's name ends in `/`, and a file has its size.";
    const IS_READ_ONLY: bool = true;

    async fn call(&self, context: Context<'_>) -> Result<String, ToolError> {
        let directory = context.session.list_directory(self.path.as_deref().unwrap_or(".")).await?;
        let mut lines = Vec::new();
        for entry in directory.entries {
            // A name may hold a line break, and must not pass for two entries.
            let name = if entry.name.contains(char::is_control) {
                format!("{:?}", entry.name)
            } else {
                entry.name
            };
            lines.push(match entry.kind {
                EntryKind::Directory => format!("{name}/"),
                EntryKind::File => format!("{name} ({} bytes)", entry.bytes),
                EntryKind::Link => format!("{name} (link)"),
                EntryKind::Other => format!("{name} (special file)"),
            });
        }
        if directory.truncated {
            lines.push("[there are more entries]".to_owned());
        }
        Ok(if lines.is_empty() {
            "the directory is empty".to_owned()
        } else {
            abridged(&lines.join("\n"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn following_the_hints_reads_the_whole_file_once() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..50 {
            let text: String =
                (0..rng.usize(..40)).map(|_| "é".repeat(rng.usize(..3000)) + "\n").collect();
            let mut read = String::new();
            let mut first_line = Some(1);
            while let Some(first) = first_line {
                let part = part_of(&text, first, rng.usize(1..30)).unwrap();
                let (lines, hint) = part.split_once('[').unwrap_or((&part, ""));
                assert!(lines.len() <= MAX_ANSWER_BYTES);
                read += lines;
                first_line = hint.trim_end_matches(']').rsplit(' ').next().unwrap().parse().ok();
            }
            assert_eq!(read, text);
        }
    }
}
