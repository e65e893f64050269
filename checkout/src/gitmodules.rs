//! Reads a `.gitmodules`, which says where each of a commit's submodules comes from.
//!
//! The file is hostile. Only `path`, `url` and `update = none` are read, and no `include` is followed.

use std::collections::BTreeMap;

use bstr::{BString, ByteSlice};
use gix_config::file::Metadata;
use gix_config::file::init::Options;

use crate::refusal::Reason;

#[derive(Default)]
struct Settings {
    path: Option<BString>,
    url: Option<BString>,
    update: Option<BString>,
}

/// Returns the URL of each path that git would check out.
pub(crate) fn urls_by_path(text: &[u8]) -> Result<BTreeMap<Vec<u8>, String>, Reason> {
    let options = Options { lossy: true, ..Options::default() };
    let file = gix_config::File::from_bytes_no_includes(text, Metadata::api(), options);
    let file = file.map_err(|error| Reason::Gitmodules(error.probable_cause().to_string()))?;

    // As in git, the sections of one name add up, and a later value replaces an earlier one.
    let mut by_name: BTreeMap<BString, Settings> = BTreeMap::new();
    for section in file.sections_by_name("submodule").into_iter().flatten() {
        let Some(name) = section.header().subsection_name() else { continue };
        let settings = by_name.entry(name.to_owned()).or_default();
        settings.path = section.value("path").or(settings.path.take());
        settings.url = section.value("url").or(settings.url.take());
        settings.update = section.value("update").or(settings.update.take());
    }

    let mut urls = BTreeMap::new();
    for Settings { path, url, update } in by_name.into_values() {
        let (Some(path), Some(url)) = (path, url) else { continue };
        if update.is_none_or(|update| !update.eq_ignore_ascii_case(b"none")) {
            urls.insert(path.trim_end_with(|c| c == '/').to_vec(), url.to_str_lossy().into_owned());
        }
    }
    Ok(urls)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "[submodule \"a\"]\n\tpath = lib/a b\n\turl = ../a.git\n\
                         [submodule \"skipped\"]\n\tpath = b\n\turl = ../b.git\n\tupdate = none\n";

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let expected = BTreeMap::from([(b"lib/a b".to_vec(), "../a.git".to_owned())]);
        for text in [
            CLEAN.to_owned(),
            CLEAN.replace('\n', "\r\n"),
            CLEAN.replace('\n', "  \n"),
            CLEAN.trim_end().to_owned(),
            format!("\u{feff}{CLEAN}"),
            CLEAN.replace("submodule", "SubModule").replace("url", "URL").replace("none", "None"),
            CLEAN.replace("lib/a b", "\"lib/a b/\" # the library"),
            CLEAN.replace("../a.git", "../old.git") + "[submodule \"a\"]\nurl = ../a.git",
            format!("[include]\npath = /etc/gitconfig\n{CLEAN}"),
        ] {
            assert_eq!(urls_by_path(text.as_bytes()), Ok(expected.clone()), "{text:?}");
        }
    }

    #[test]
    fn a_damaged_file_is_refused_or_read_and_never_panics() {
        assert!(matches!(urls_by_path(b"[submodule \"a\"\npath = a"), Err(Reason::Gitmodules(_))));
        let mut random = fastrand::Rng::with_seed(20);
        for _ in 0..2000 {
            let mut text = CLEAN.as_bytes().to_vec();
            for _ in 0..random.usize(1..4) {
                let position = random.usize(..text.len());
                text[position] = random.choice(*b"\"\\[]=\n\0\xff #").unwrap();
            }
            assert!(urls_by_path(&text).map_or(0, |urls| urls.len()) <= 2);
        }
    }
}
