//! What a cache keeps of a `HOME`, friendly or hostile.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use sandstep_testkit::git::GitDaemon;
use serde_json::json;

use super::{assert_not_saved, cached, copies, mark_found_on, setup, write_mark};
use crate::site::{Setup, Site, repository};

const TREE: &str = r#"cd ~; long=$(printf 'd%.0s' $(seq 120)); mkdir -p bin empty mod/v1 $long/$long
    printf '#!/bin/sh\necho ran' >bin/tool; chmod 755 bin/tool; echo text >mod/v1/file
    echo odd >"$long/$long/$(printf 'a\nb\377')"; echo dots >..a; ln mod/v1/file hard
    ln -s bin/tool near; ln -s /workspace/home/$long/$long far; ln -s missing dangling
    touch -d '2020-01-02 03:04:05' hard; chmod 444 hard; chmod 555 mod/v1"#;
const DESCRIBE: &str = r#"cd ~; find . -type f -exec stat -c '%n %a %s %Y %u' {} + | sort | md5sum
    find . -type l -exec stat -c '%N %u' {} + | sort; find . -type d -exec stat -c '%n %u' {} + | sort
    cat far/* hard; ./near"#;

#[test]
fn tree_comes_back_as_it_was_and_can_be_changed() {
    let remote = repository();
    let server = GitDaemon::serve(&remote);
    let ordinary = Setup::on(remote).url(server.url()).team("caches = true");
    for site in [setup().start(), ordinary.start_with(|launch| launch.ordinary_user())] {
        let before = site.printed(&cached("main", &format!("set -e; {TREE}\n{DESCRIBE}")));
        assert!(before.ends_with("odd\ntext\nran"), "{before}");
        assert_eq!(site.printed(&cached("main", DESCRIBE)), before);
        site.passes(&cached("main", "rm -r ~/mod ~/hard && touch ~/empty/new ~/bin/tool"));
        site.passes(&cached("main", "test -e ~/empty/new -a ! -e ~/mod"));
        site.runner.assert_nothing_left();
    }
}

#[test]
fn links_pipes_and_special_modes_do_nothing_to_the_host() {
    let site = setup().start();
    let outside = tempfile::tempdir().unwrap();
    let directory = outside.path().display();
    let file = outside.path().join("file");
    fs::write(&file, "host-only-text").unwrap();
    let plant = format!(
        "cd ~; ln -s {directory} d; ln -s {directory}/file f; mkfifo pipe; touch s; chmod 6755 s"
    );
    assert_eq!(site.passes(&cached("main", &plant))["cache"]["saved"], true);
    let found = site.printed(&cached("main", "cd ~; echo $(ls) $(stat -c %a s); ! test -e f"));
    assert_eq!(found.trim(), "d f s 755");

    let swap = format!("rm -r ~; ln -s {directory} ~");
    assert_not_saved(&site.passes(&cached("main", &swap)), "no longer a directory");
    assert_eq!(fs::metadata(&file).unwrap().uid(), nix::unistd::geteuid().as_raw());
    assert_not_stored(&site, "host-only-text");
}

#[track_caller]
fn assert_not_stored(site: &Site, text: &str) {
    let caches = site.runner.state_dir().join("caches");
    let grep = Command::new("grep").args(["-rlF", text]).arg(caches).status();
    assert_eq!(grep.expect("run grep").code(), Some(1));
}

#[test]
fn home_beyond_the_limits_is_not_kept_and_the_old_copy_is() {
    let site = setup().limits("cache_bytes = \"1m\"").start();
    write_mark(&site, "main", "old");
    for (command, why) in [
        ("head -c 1100000 /dev/zero >big", "limits.cache_bytes"),
        ("truncate -s 100M holes", "limits.cache_bytes"),
        ("head -c 400000 /dev/zero >a; ln a b; ln a c", "limits.cache_bytes"),
        ("touch $(seq 300)", "limits.cache_bytes"),
        ("mkdir -p $(printf 'd/%.0s' $(seq 65))", "64 levels"),
        ("mkdir -p $(printf '%0250d/' $(seq 9))", "2048 bytes"),
    ] {
        let step = cached("main", &format!("cd ~; echo new >mark; {command}"));
        assert_not_saved(&site.passes(&step), why);
    }
    assert_eq!(mark_found_on(&site, "main"), "old");
    let fits = "cd ~; head -c 700000 /dev/zero >big; mkdir -p $(printf 'd/%.0s' $(seq 64))";
    let output = site.passes(&cached("main", fits));
    assert_eq!(output["cache"]["bytes"], copies(&site)[0]["bytes"]);
    assert!((700_000..1 << 20).contains(&output["cache"]["bytes"].as_u64().unwrap()));
}

#[test]
fn home_that_holds_a_secret_is_not_kept() {
    let team = Setup::new().team("caches = true\nsecrets = { TOKEN = { file = \"token\" } }");
    let site = team.start_with(|launch| launch.file("token", "Zr4mW2kP8v+N5=="));
    let with_token = |command: &str| {
        site.passes(&cached("main", &format!("cd ~; {command}")).with("secrets", json!(["TOKEN"])))
    };
    assert_eq!(with_token("echo ${#TOKEN} >mark")["cache"]["saved"], true);
    for (command, why) in [
        ("echo \"_authToken=$TOKEN\" >.npmrc", "~/.npmrc holds one of the step's secrets"),
        ("printf \"me:$TOKEN\" | base64 >auth", "~/auth holds"),
        ("printf \"me:$TOKEN\" | base64 -w 7 >wrapped", "~/wrapped holds"),
        ("{ yes '' | head -n 200000; echo $TOKEN | tr a-z A-Z; } >late", "~/late holds"),
        ("echo \"https://me:$TOKEN@example.com\" | sed 's/+/%2B/; s/=/%3D/g' >url", "~/url holds"),
        ("{ head -c 65530 /dev/zero; echo $TOKEN; } >across", "~/across holds"),
        ("ln -s $TOKEN link", "~/link holds"),
        ("mkdir $TOKEN", "a name in HOME"),
    ] {
        let output = with_token(&format!("echo new >mark; {command}"));
        assert_not_saved(&output, why);
        assert!(!output.to_string().contains("Zr4mW2kP8v"), "{output}");
    }
    assert_eq!(mark_found_on(&site, "main"), "15");
    assert_not_stored(&site, "Zr4mW2kP8v");
}
