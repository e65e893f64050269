//! Attributes give the bytes that git gives, in both directions, or a refusal that names the file.

use std::fs;

use sandstep_testkit::git::{GitDaemon, Remote, git};

use crate::fixture::{ChangesExt, Runner, refused, sh, site_with, tree};

/// A repository whose `file` was stored as `content` before it was given `attributes`.
fn site_where(attributes: &str, content: &str) -> (Remote, GitDaemon, Runner) {
    let (remote, daemon, runner) = site_with(&[("file", content)]);
    let script = format!(
        "echo 'file* {attributes}' > .gitattributes
         git add .gitattributes
         git update-ref HEAD $(git commit-tree -p HEAD -m Attributes $(git write-tree))
         git push -q {} HEAD:main",
        remote.url()
    );
    sh(&remote.work_tree(), &script);
    (remote, daemon, runner)
}

fn file_as_git_writes_it(remote: &Remote) -> Vec<u8> {
    let clone = tempfile::tempdir().unwrap();
    git(clone.path(), &["clone", "-q", &remote.url(), "."]);
    fs::read(clone.path().join("file")).unwrap()
}

async fn assert_agrees_with_git(attributes: &str, content: &str) {
    let (remote, _daemon, runner) = site_where(attributes, content);
    let step = runner.step("main").await;
    let written = fs::read(step.dir.join("file")).unwrap();
    assert!(written == file_as_git_writes_it(&remote), "the checkout under {attributes}");
    assert!(step.changes().await.is_empty(), "{attributes}");

    let changes = step.sh("cat file > file-copy").changes().await;
    changes.push("A step").await.expect(attributes);
    assert_eq!(tree(&remote, "main"), step.tree_by_git(), "the commit under {attributes}");
}

#[tokio::test]
async fn encoded_file_has_the_bytes_of_git_both_ways() {
    for (encoding, content) in [
        ("SHIFT-JIS", "日本語 〜 ソ表\n"),
        ("CP932", "① ～ 日本語\n"),
        ("EUC-JP", "日本語 〜\n"),
        ("ISO-2022-JP", "日本語\n"),
        ("GBK", "汉字\n"),
        ("BIG5", "漢字\n"),
        ("EUC-KR", "한글\n"),
        ("KOI8-R", "буквы\n"),
        ("windows-1251", "буквы\n"),
        ("ISO-8859-1", "é \u{80}\n"),
        ("latin-1", "é\n"),
        ("IBM1047", "mainframe\n"),
        ("UTF-16", "é 😀\n"),
        ("UTF-16LE", "é 😀\n"),
        ("utf-16be", "é 😀\n"),
        ("UTF-16LE-BOM eol=crlf", "é\n😀\n"),
        ("UTF-32", "é 😀\n"),
        ("utf8", "é\n"),
        ("UTF-16", ""),
    ] {
        assert_agrees_with_git(&format!("working-tree-encoding={encoding}"), content).await;
    }
}

#[tokio::test]
async fn character_that_lies_across_two_buffers_is_converted() {
    let content = "a日本語\n".repeat(60_000);
    assert_agrees_with_git("working-tree-encoding=SHIFT-JIS eol=crlf", &content).await;
}

#[tokio::test]
async fn other_attributes_give_the_bytes_of_git() {
    let past_eight_mebibytes = format!("$Id$\n{}", "a line of text\n".repeat(600_000));
    for (attributes, content) in [
        ("-working-tree-encoding eol=crlf", "one\ntwo\n"),
        ("ident", "$Id$ $ $Id$ $Id: stale $ $Id\n$ $Id: open\n$I"),
        ("ident", &past_eight_mebibytes),
        ("crlf eol=crlf ident", "$Id$\n"),
        ("text=auto eol=crlf", "\0binary\n"),
    ] {
        assert_agrees_with_git(attributes, content).await;
    }
}

#[tokio::test]
async fn file_whose_mode_changed_is_converted_again() {
    let (remote, _daemon, runner) = site_where("text", "one\r\n");
    assert!(runner.run("main", "true").await.is_empty());
    runner.push("main", "chmod +x file").await;
    assert_eq!(remote.read("main", "file"), "one\n");
}

#[tokio::test]
async fn text_that_the_encoding_cannot_hold_is_written_as_stored_as_in_git() {
    let (remote, _daemon, runner) = site_where("working-tree-encoding=SHIFT-JIS", "日本語 😀\n");
    let step = runner.step("main").await;
    assert_eq!(step.read("file").into_bytes(), file_as_git_writes_it(&remote));
    assert!(step.changes().await.is_empty());
}

#[tokio::test]
async fn content_that_git_would_not_add_is_refused_by_name() {
    for (encoding, bytes) in [
        ("SHIFT-JIS", r"\223"),
        ("SHIFT-JIS", r"\207\100"),
        ("UTF-16", r"a\0"),
        ("UTF-16LE", r"\377\376a\0"),
    ] {
        let (_remote, _daemon, runner) =
            site_where(&format!("working-tree-encoding={encoding}"), "a\n");
        let step = runner.step("main").await;
        step.sh(&format!("printf '{bytes}' > file; if git add file; then exit 1; fi"));
        let changes = step.changes().await;
        let refusal = changes.refused_paths().expect(encoding).to_string();
        assert!(refusal.contains("\"file\"") && refusal.contains(encoding), "{refusal}");
    }
}

#[tokio::test]
async fn unknown_encoding_is_refused_by_name() {
    let (_remote, _daemon, runner) = site_where("working-tree-encoding=KLINGON", "a\n");
    let error = runner.failure().await;
    let message = error.to_string();
    assert!(message.contains("\"file\"") && message.contains("KLINGON"), "{message}");
    assert!(!error.retryable());
}

#[tokio::test]
async fn plain_text_is_not_committed_where_a_filter_would_encrypt_it() {
    let (_remote, _daemon, runner) = site_where("filter=git-crypt", "\0GITCRYPT\0cipher");
    let changes = runner.run("main", "touch file; echo plain > file-new; echo x > other").await;
    assert_eq!(changes.paths(), ["other"]);
    assert_eq!(refused(&changes)[0].0, "file-new");
}

#[tokio::test]
async fn step_cannot_commit_an_encoding_that_would_stop_every_later_checkout() {
    let (_remote, _daemon, runner) = site_with(&[("file", "a\n")]);
    let naming = |encoding| format!("echo 'file working-tree-encoding={encoding}' >.gitattributes");
    let changes = runner.run("main", &naming("utf8-bom")).await;
    assert_eq!(refused(&changes)[0].0, ".gitattributes");
    assert!(changes.refused_paths().unwrap().to_string().contains("utf8-bom"));

    let with_a_comment = naming("UTF-16") + "; echo '# working-tree-encoding=x' >>.gitattributes";
    runner.run("main", &with_a_comment).await.push("A step").await.unwrap();
    runner.step("main").await;
}
