//! Which kind of disk limit a runner has, and where it says so.

use super::fixture::{setup, with_kernel_limit};
use crate::cli::user::{Run, User};
use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::{Step, busybox};

fn doctor(site: &Site) -> String {
    let args = ["--connection", "site", "--image", busybox()];
    let table = User::new().with_socket(site, "doctor", &args).exits(0).stdout;
    table.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn health_the_log_and_the_doctor_name_the_kernels_limit() {
    with_kernel_limit(
        setup(),
        |launch| launch,
        |site| {
            assert_mentions(&site.runner.log(), "disk_limit=\"kernel\"");
            assert_mentions(
                &doctor(site),
                "Disk limit: kernel Chosen because: this host allows it",
            );
        },
    );
}

#[test]
fn the_limit_is_polled_unless_the_operator_asks_for_the_kernels() {
    let site = Site::start();
    let health = site.runner.get("/v1/health").ok();
    assert_eq!(health["diskLimit"], "polled");
    assert_mentions(text(&health["diskLimitReason"]), "--disk-limit kernel");
    assert_mentions(&site.runner.log(), "disk_limit=\"polled\"");
}

#[test]
fn a_runner_that_is_not_root_polls_and_says_why_or_refuses_to_start() {
    let site = Setup::new().start_with(|launch| launch.ordinary_user().arg("--disk-limit=auto"));
    let health = site.runner.get("/v1/health").ok();
    assert_eq!(health["diskLimit"], "polled");
    assert_mentions(text(&health["diskLimitReason"]), "only a runner that is root");
    assert_eq!(site.result(&Step::container("echo 1")), 1);

    let strict = Setup::new().launch().ordinary_user().arg("--disk-limit=kernel");
    let refused = strict.arg("--unfit-host-status=78").try_start().err().unwrap();
    assert_eq!(refused.status.code(), Some(78));
    assert_mentions(&refused.stderr, "only a runner that is root");
}
