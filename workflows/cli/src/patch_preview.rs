//! The lines with which `inbox` shows a patch.
//!
//! The diffs come first. The list of files and the warnings come last, next to the commands that
//! answer, so that a long diff cannot scroll them away.

use sandstep_workflow::{FileChange, PatchPreview, PushTarget};

use crate::terminal::{escape_all, escape_keeping_tabs};

const EXECUTABLE: &str = "100755";
const LINK: &str = "120000";
const SUBMODULE: &str = "160000";

/// Lines that are safe to print. `read_whole` is a command that prints the whole patch.
pub fn lines(patch: &PatchPreview, read_whole: Option<&str>) -> Vec<String> {
    let PatchPreview { sha256, bytes, machine, target, files, .. } = patch;
    let mut lines = Vec::from_iter(files.iter().flat_map(diff_lines));
    lines.push(format!("the patch has {bytes} bytes, with SHA-256 {sha256}, and changes:"));
    lines.extend(files.iter().map(|file| format!("  {}", summary(file))));

    let cut = files.iter().filter(|file| file.cut).count();
    let binary = files.iter().filter(|file| file.binary).count();
    if cut > 0 {
        lines.push(format!("NOT ALL IS SHOWN: the diff is cut short in {cut} of these files"));
    }
    if binary > 0 {
        lines.push(format!("NOT ALL IS SHOWN: the content is binary in {binary} of these files"));
    }
    if let Some(PushTarget { connection, branch }) = target {
        lines.push(format!(
            "approving with --sign KEY lets it be pushed to branch {branch:?} of connection {connection:?}"
        ));
    }
    if let Some(command) = read_whole {
        let place = machine.as_ref().map(|machine| format!(", on the machine {machine}"));
        lines.push(format!("to read the whole patch{}:", place.unwrap_or_default()));
        lines.push(format!("  {command}"));
    }
    lines.iter().map(|line| escape_keeping_tabs(line)).collect()
}

fn diff_lines(file: &FileChange) -> Vec<String> {
    if file.diff.is_empty() {
        return Vec::new();
    }
    let mut lines = vec![format!("diff of {}:", escape_all(&file.path))];
    // Quoted, so that a step's text cannot pass for a line of ours.
    lines.extend(file.diff.lines().map(|line| format!("> {line}")));
    if file.cut {
        lines.push("the rest of this file's diff is NOT SHOWN".into());
    }
    lines
}

/// The path comes last, so that no name can pass for a remark about its file.
fn summary(file: &FileChange) -> String {
    let old = file.old_mode.as_deref();
    let new = file.new_mode.as_deref();
    let mut remarks = vec![match (old, new) {
        (None, _) => "added".to_owned(),
        (_, None) => "deleted".to_owned(),
        (Some(old), Some(new)) if old != new => format!("MODE {old} to {new}"),
        _ => "changed".to_owned(),
    }];
    match new.or(old) {
        Some(LINK) => remarks.push("SYMBOLIC LINK".into()),
        Some(SUBMODULE) => remarks.push("SUBMODULE".into()),
        Some(EXECUTABLE) if old != new && new.is_some() => remarks.push("EXECUTABLE".into()),
        _ => {}
    }
    if file.binary {
        remarks.push("BINARY, NOT SHOWN".into());
    } else {
        remarks.push(format!("+{} -{}", file.added, file.removed));
    }
    if file.cut {
        remarks.push("CUT SHORT".into());
    }
    format!("[{}] {}", remarks.join(", "), file.path)
}
