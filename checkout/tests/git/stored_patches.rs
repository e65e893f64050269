//! A stored patch becomes the commit that its step would have made, or none.

use std::io::{Read, Seek, Write};

use sandstep_checkout::{CheckoutError, PushError};

use crate::fixture::{ChangesExt, Runner, StoredPatch, connection, sh, site, tree};

const BEFORE: &str = r"printf 'no end' > last; printf 'a\0b' > binary; seq 300000 > large; echo x > gone
    echo x > mode; printf a.txt > to-link; ln -s a.txt to-file; echo x > to-dir; : > empty";
const EVERY_KIND: &str = r#"printf ' at all' >> last; printf 'c\0' >> binary; echo 1 >> large
    rm gone empty to-link to-file to-dir; chmod +x mode; ln -s a.txt to-link; echo x > to-file
    mkdir to-dir; echo x > to-dir/in; rm -r dir; echo x > dir; : > new-empty; rmdir module
    printf 'crlf\r\n' > "$(printf 'odd "\\\377\n name')"; head -c 300000 /dev/urandom > random"#;

#[tokio::test]
async fn every_kind_of_change_lands_from_a_patch_on_a_runner_that_never_saw_the_step() {
    let (remote, _daemon, runner) = site();
    remote.commit_with("main", |work| {
        sh(work, BEFORE);
        sh(
            work,
            "mkdir module; git update-index --add --cacheinfo 160000,$(git rev-parse @),module",
        );
    });
    let step = runner.step("main").await;
    let patch = runner.store(step.sh(EVERY_KIND)).await;

    let later = runner.other();
    let pushed = later.restore("main", patch).await.unwrap().push("Later").await.unwrap();
    assert_eq!(tree(&remote, "main"), step.tree_by_git());
    assert_eq!(pushed.paths, step.changes().await.paths());
    remote.git(&["fsck", "--strict"]);
}

#[tokio::test]
async fn a_branch_that_has_moved_far_is_rebased_on_unless_it_conflicts() {
    let (remote, _daemon, runner) = site();
    let step = runner.step("main").await;
    step.sh("echo ours >> a.txt");
    remote.git(&["config", "uploadpack.allowReachableSHA1InWant", "true"]);
    remote.add_history("main", 60);

    let later = runner.other();
    let changes = later.restore("main", runner.store(&step).await).await.unwrap();
    assert!(changes.push("Later").await.unwrap().rebased);
    assert_eq!(remote.git(&["show", "main:a.txt"]), "one\nours");

    let again = later.restore("main", runner.store(&step).await).await.unwrap();
    assert!(matches!(again.push("Later").await, Err(PushError::Conflict { .. })));
}

#[tokio::test]
async fn the_first_commit_of_a_repository_lands_from_a_patch() {
    let remote = sandstep_testkit::git::Remote::empty();
    let runner = Runner::new(connection(&remote.url()));
    let step = runner.step("main").await;
    let patch = runner.store(step.sh("echo x > first")).await;
    runner.restore("main", patch).await.unwrap().push("Later").await.unwrap();
    assert_eq!(tree(&remote, "main"), step.tree_by_git());
}

#[tokio::test]
async fn a_patch_that_was_altered_is_refused_under_its_old_digest_and_under_its_new_one() {
    let (_remote, _daemon, runner) = site();
    let step = runner.step("main").await;
    let mut stored = runner.store(step.sh("echo added >> a.txt; echo x > name")).await;
    let mut text = String::new();
    stored.file.read_to_string(&mut text).unwrap();
    let restore = async |text: &str, sha256: Option<&str>| {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(text.as_bytes()).unwrap();
        file.rewind().unwrap();
        let own_digest = hex::encode(openssl::sha::sha256(text.as_bytes()));
        let sha256 = sha256.map_or(own_digest, str::to_owned);
        runner.restore("main", StoredPatch { file, sha256, base: stored.base.clone() }).await
    };
    assert_eq!(restore(&text, Some(&stored.sha256)).await.unwrap().paths(), ["a.txt", "name"]);

    let renamed = text.replace("/name", "/other");
    assert!(matches!(
        restore(&renamed, Some(&stored.sha256)).await,
        Err(CheckoutError::DamagedPatch(_))
    ));
    for (from, to) in [
        ("+added", "+other"),
        (" one", " two"),
        ("/a.txt", "/b.txt"),
        ("100644\nindex", "160000\nindex"),
    ] {
        let outcome = restore(&text.replace(from, to), None).await;
        assert!(matches!(outcome, Err(CheckoutError::DamagedPatch(_))), "{to}");
    }
    for name in ["/x/.git/hook", "/x/../y"] {
        let outcome = restore(&text.replace("/name", name), None).await;
        assert!(matches!(outcome, Err(CheckoutError::Refused(_))), "{name}");
    }
}
