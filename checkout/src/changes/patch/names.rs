//! The names of files in a patch. The step chose them, so they are masked and quoted.

use std::collections::HashSet;
use std::io;

use bstr::ByteSlice;

use crate::changes::secrets::SecretSearch;

/// The path of each edit, with the secrets that the step added masked.
///
/// Masking can give two files the same path, or give a file the path of a directory. The masked
/// path then gets a number, so that the patch still applies.
pub(super) fn masked_paths(search: &SecretSearch<'_>) -> io::Result<Vec<Vec<u8>>> {
    let edits = &search.diff.edits;
    let mut masked_paths = Vec::new();
    for edit in edits {
        masked_paths.push(search.masked_path(edit)?);
    }

    // Directories, and files with no secret in their path, keep their names.
    let mut in_use: HashSet<&[u8]> = HashSet::new();
    for (edit, masked) in edits.iter().zip(&masked_paths) {
        let path = masked.as_ref().unwrap_or(&edit.path);
        for slash in path.find_iter("/") {
            in_use.insert(&path[..slash]);
        }
        if masked.is_none() {
            in_use.insert(path);
        }
    }

    let mut paths = Vec::new();
    for (index, edit) in edits.iter().enumerate() {
        paths.push(match &masked_paths[index] {
            None => edit.path.clone(),
            Some(masked) if in_use.insert(masked) => masked.clone(),
            Some(masked) => [masked, format!("~{index}").as_bytes()].concat(),
        });
    }
    Ok(paths)
}

/// `path` after `prefix`. As in git, it is quoted like a C string unless it is all plain ASCII.
pub(super) fn quoted(prefix: &str, path: &[u8]) -> String {
    let mut name = prefix.to_owned();
    for &byte in path {
        match byte {
            b'"' | b'\\' => name.extend(['\\', char::from(byte)]),
            b' '..=b'~' => name.push(char::from(byte)),
            _ => name.push_str(&format!("\\{byte:03o}")),
        }
    }
    if name.contains('\\') { format!("\"{name}\"") } else { name }
}

/// Reads the path from `a/PATH b/PATH`, where both names are as [`quoted`] writes them.
pub(super) fn path_in_header(names: &[u8]) -> Option<Vec<u8>> {
    let old_name = &names[..names.len() / 2];
    let mut unread = old_name.strip_prefix(b"\"").unwrap_or(old_name).strip_prefix(b"a/")?;
    let mut path = Vec::new();
    while !matches!(unread, [] | [b'"']) {
        let (byte, length) = match unread {
            [b'\\', escaped @ (b'"' | b'\\'), ..] => (*escaped, 2),
            [b'\\', ..] => (u8::from_str_radix(unread.get(1..4)?.to_str().ok()?, 8).ok()?, 4),
            _ => (unread[0], 1),
        };
        path.push(byte);
        unread = &unread[length..];
    }
    let written_again = format!("{} {}", quoted("a/", &path), quoted("b/", &path));
    (written_again.as_bytes() == names && !path.contains(&0)).then_some(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_path_is_read_back_from_its_header_and_a_header_of_two_paths_is_not() {
        let mut random = fastrand::Rng::with_seed(18);
        for _ in 0..2000 {
            let mut path = Vec::new();
            path.resize_with(random.usize(1..9), || match random.bool() {
                true => random.u8(1..),
                false => b"\"\\ b/1"[random.usize(..6)],
            });
            let header = format!("{} {}", quoted("a/", &path), quoted("b/", &path));
            assert_eq!(path_in_header(header.as_bytes()), Some(path.clone()));
            let _ = path_in_header(&[b"\"a/", &path[..], &path[..]].concat());
        }
        assert_eq!(path_in_header(b"a/one b/two"), None);
    }
}
