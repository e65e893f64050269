use serde_json::json;

use super::*;

fn preview(patch: &[u8]) -> Result<PatchPreview, PreviewError> {
    let mut reader = PatchReader::default();
    patch.chunks(7).for_each(|piece| reader.take(piece));
    reader.finish("job", &hex::encode(Sha256::digest(patch)))
}

fn files(patch: impl AsRef<[u8]>) -> Vec<FileChange> {
    preview(patch.as_ref()).expect("a preview").files
}

fn new_file(path: &str, lines: &str) -> String {
    format!(
        "diff --git a/{path} b/{path}\nnew file mode 100644\nindex 0..1\n--- /dev/null\n\
         +++ b/{path}\n@@ -0,0 +1,1 @@\n{lines}"
    )
}

#[test]
fn modes_links_binary_data_and_odd_names_are_told_apart() {
    let patch = concat!(
        "diff --git a/a b/c b/a b/c\nold mode 100644\nnew mode 100755\n",
        "diff --git \"a/\\033\" \"b/\\033\"\ndeleted file mode 120000\nindex 1..0\n",
        "diff --git a/blob b/blob\nindex 1..2 100644\nGIT binary patch\nliteral 1\nIcmZPo000310RR91\n\n",
        "diff --git a/text b/text\nindex 1..2 100644\n--- a/text\n+++ b/text\n@@ -1,1 +1,1 @@\n",
        "--- old\n+diff --git a/fake b/fake\n",
    );
    let diff = "@@ -1,1 +1,1 @@\n--- old\n+diff --git a/fake b/fake\n";
    let expected = json!([
        {"path": "a b/c", "oldMode": "100644", "newMode": "100755", "added": 0, "removed": 0},
        {"path": "\"\\033\"", "oldMode": "120000", "added": 0, "removed": 0},
        {"path": "blob", "oldMode": "100644", "newMode": "100644", "added": 0, "removed": 0, "binary": true},
        {"path": "text", "oldMode": "100644", "newMode": "100644", "added": 1, "removed": 1, "diff": diff},
    ]);
    assert_eq!(json!(files(patch)), expected);
}

#[test]
fn what_a_terminal_would_obey_or_hide_is_spelt_out() {
    let mut patch =
        new_file("f", "+\té \x1b[2J\r\u{9b}\u{202e}\u{200d}\u{a0}\u{e0041}").into_bytes();
    patch.extend(b"\xff\n");
    let shown = "+\té <U+001B>[2J<U+000D><U+009B><U+202E><U+200D><U+00A0><U+E0041><0xFF>";
    assert_eq!(files(patch)[0].diff.lines().last(), Some(shown));
}

#[test]
fn padding_in_other_files_does_not_hide_a_small_change() {
    let padding = "+padding\n".repeat(10_000);
    let mut patch = String::from_iter((0..20).map(|n| new_file(&format!("pad{n}"), &padding)));
    patch += &new_file("long", &format!("+{}\n+after\n", "x".repeat(200_000)));
    patch += &new_file("small", "+the change\n");
    let files = files(patch);

    let cut = Vec::from_iter(files.iter().map(|file| (file.cut, file.added)));
    assert_eq!(cut, [vec![(true, 10_000); 20], vec![(true, 2), (false, 1)]].concat());
    assert!(files[21].diff.ends_with("+the change\n"));
    assert!(files[..20].iter().all(|file| file.diff.ends_with("+padding\n")));
    assert!(files.iter().map(|file| file.diff.len()).sum::<usize>() <= MAX_DIFF_BYTES);
}

#[test]
fn diffs_that_fit_together_are_not_cut() {
    let patch = new_file("large", &"+line\n".repeat(10_000)) + &new_file("small", "+line\n");
    assert!(files(patch).iter().all(|file| !file.cut));
}

#[test]
fn patch_whose_files_cannot_all_be_listed_has_no_preview() {
    let of = |count| String::from_iter((0..count).map(|n| new_file(&format!("f{n}"), "+x\n")));
    assert_eq!(files(of(9_000)).len(), 9_000);
    assert_eq!(preview(of(11_000).as_bytes()), Err(PreviewError::TooManyFiles(11_000)));
}

#[test]
fn bytes_with_another_digest_have_no_preview() {
    let patch = new_file("f", "+good\n");
    assert_eq!(files(&patch).len(), 1);
    let mut reader = PatchReader::default();
    reader.take(patch.replace("good", "evil").as_bytes());
    let digest = hex::encode(Sha256::digest(patch));
    assert_eq!(reader.finish("job", &digest), Err(PreviewError::WrongDigest));
}

#[test]
fn patch_in_another_format_has_no_preview() {
    let header = "diff --git a/f b/f\n";
    assert_eq!(files(header).len(), 1);
    for patch in [
        "diff --git a/f b/g\n".to_owned(),
        format!("{header}copy from g\n"),
        format!("--- a/g\n{header}"),
        new_file("f", "+no line end"),
    ] {
        assert_eq!(preview(patch.as_bytes()), Err(PreviewError::Malformed), "{patch}");
    }
}
