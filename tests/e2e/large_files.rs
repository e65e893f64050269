//! The files of a step neither decide the runner's memory nor hold up another team.

use std::fs;

use sandstep_testkit::git::Remote;
use serde_json::json;

use crate::push_gate::PushGate;
use crate::site::{Setup, Site, repository};
use crate::step::{BRANCH, Step};

#[track_caller]
fn assert_under_100_mb(site: &Site) {
    let peak = site.runner.peak_memory();
    assert!(peak < 100_000_000, "{peak} bytes");
}

#[test]
fn runner_stays_under_100_mb_for_files_of_newlines() {
    let site = Site::start();
    let write = "yes '' | head -c 20000000 >large; yes '' | head -c 1000000 >small";
    let output = site.passes(&Step::shell(write).with("push", false));
    let clone = site.patched_clone(&output, "main");
    assert!(fs::read(clone.path().join("large")).unwrap() == vec![b'\n'; 20_000_000]);
    assert_under_100_mb(&site);
}

#[test]
fn runner_stays_under_100_mb_while_the_largest_file_is_pushed_and_checked_out() {
    let site = Site::start();
    site.passes(&Step::shell("truncate -s 100M large"));
    assert_eq!(site.remote.git(&["cat-file", "-s", &format!("{BRANCH}:large")]), "104857600");
    assert_eq!(site.printed(&Step::shell("wc -c <large")), "104857600");
    assert_under_100_mb(&site);
}

#[test]
fn runner_stays_under_100_mb_while_a_large_file_is_fetched_as_a_delta() {
    let site = Site::start();
    // Git finds a delta quickly only in a file that does not repeat itself.
    site.passes(&Step::shell("head -c 25000000 /dev/urandom >large"));
    site.passes(&Step::shell("echo more >>large"));
    assert_eq!(site.printed(&Step::shell("tail -c 5 large")), "more");
    assert_under_100_mb(&site);
}

#[test]
fn runner_stays_under_100_mb_while_attributes_make_a_file_grow() {
    let site = Site::start();
    let write = "echo 'ids ident' >.gitattributes; yes '$Id$' | head -n 1600000 >ids";
    site.passes(&Step::shell(write));
    assert_eq!(site.printed(&Step::shell("wc -c <ids")), "76800000");
    assert_under_100_mb(&site);
}

#[test]
fn runner_stays_under_100_mb_while_a_secret_is_masked_in_a_large_file() {
    let setup = Setup::new().team("secrets = { TOKEN = { file = \"token\" } }");
    let site = setup.start_with(|launch| launch.file("token", "hunter2"));
    let write = "yes '' | head -c 5000000 >large; echo $TOKEN >>large";
    let output = site.fails(&Step::shell(write).with("secrets", json!(["TOKEN"])));
    let clone = site.patched_clone(&output, "main");
    assert!(fs::read_to_string(clone.path().join("large")).unwrap().ends_with("\n\n***\n"));
    assert_under_100_mb(&site);
}

/// Runs `other` as a second team on `url`, while the server of `slow` holds a push of 9 MB.
fn assert_not_held_up(slow: Remote, url: &str, other: Step) {
    let gate = PushGate::printing(&slow, "pre-receive");
    let second_team = format!(
        "[teams.shop]\nimages = ['sandstep-test/*']\n\
         [connections.shop]\nteam = 'shop'\nurl = {url:?}"
    );
    let site = Setup::on(slow).limits("git_timeout = '10m'").tables(&second_team).start();

    let first = site.submit(&Step::shell("truncate -s 9M first"));
    gate.wait_until_reached();
    let second = site.run(&other.with("connection", "shop"));
    gate.open(&site.remote);
    assert_eq!(second.ok()["passed"], true, "{second:?}");
    assert_eq!(first.answer().ok()["passed"], true);
}

#[test]
fn slow_push_of_one_team_does_not_hold_up_the_step_of_another() {
    let other = Remote::with_files(&[("large", &"\0".repeat(9 << 20))]);
    assert_not_held_up(repository(), &other.url(), Step::shell("truncate -s 10M second"));
}

#[test]
fn teams_that_push_to_one_branch_do_not_share_a_queue() {
    let shared = repository();
    let url = shared.url();
    assert_not_held_up(shared, &url, Step::shell("touch second"));
}
