//! Honest images of every make.

use sandstep_testkit::{Backend, HOLD, Image, Signal, docker};
use serde_json::json;

use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::Step;

#[test]
fn entrypoint_runs_only_when_there_is_no_command() {
    let image = Image::busybox().entrypoint(&["echo", "[1,"]).cmd(&["2]"]).build("entrypoint");
    let site = Site::start();
    assert_eq!(site.result(&Step::entrypoint_of(&image)), json!([1, 2]));
    assert_eq!(site.result(&Step::container("echo 3").image(&image)), 3);
    site.passes(&Step::shell("test -f README.md").image(&image));
}

#[test]
fn image_with_nothing_to_run_fails_by_name() {
    let site = Site::start();
    let answer = site.run(&Step::entrypoint_of(crate::step::busybox()));
    assert!(answer.status >= 400, "{answer:?}");
    assert_mentions(&answer.text().to_lowercase(), "entrypoint");
    site.runner.assert_nothing_left();
}

#[test]
fn variables_of_the_image_reach_the_command_under_those_of_the_request() {
    let image = Image::busybox()
        .script("/opt/tools/greet", "#!/bin/sh\necho $GREETING $NAME\n")
        .env("PATH", "/opt/tools:/bin")
        .env("GREETING", "good day")
        .env("NAME", "image")
        .build("variables");
    let step = Step::container("greet").image(&image).with("env", json!({"NAME": "request"}));
    assert_eq!(Site::start().printed(&step), "good day request");
}

#[test]
fn image_with_its_own_user_and_directories_works() {
    let image = Image::busybox()
        .file("/etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/home/app:/bin/sh\n")
        .directory("/tmp", 0o755)
        .directory("/workspace", 0o700)
        .workdir("/home/app")
        .user("app")
        .build("own-user");
    let step = Step::shell("whoami && touch /tmp/scratch $HOME/cache new").image(&image);
    assert_eq!(Site::start().passes(&step)["filesChanged"], json!(["new"]));
}

#[test]
fn policy_names_the_user_for_an_image_that_needs_one() {
    let image = Image::busybox().file("/needs", "1234").build("needs-user");
    let site = Setup::new().team(&format!("image_users = {{ {image:?} = \"1234:1235\" }}")).start();
    let ids = Step::shell("touch new; echo $(id -u):$(id -g)");
    let named = site.printed(&ids.clone().image(&image));
    let other = site.printed(&ids);
    assert_ne!(other, "1234:1235");
    // Only root can give a workspace to another user and take it back.
    assert_eq!(named, if site.runner.uid() == 0 { "1234:1235" } else { &other });
}

#[test]
fn volume_of_an_image_is_readable_but_not_writable_and_goes_with_the_runner() {
    let image = Image::busybox()
        .directory("/data", 0o777)
        .file_with_mode("/data/seed", "seeded", 0o666)
        .volume("/data")
        .build("volume");
    let mut site = Site::start();
    let probe = "cat /data/seed; ! touch /data/new 2>/dev/null && ! (: >/data/seed) 2>/dev/null";
    assert_eq!(site.printed(&Step::container(probe).image(&image)), "seeded");

    let call = site.submit(&Step::container(HOLD).image(&image));
    let held = site.runner.held();
    // On the native backend, a volume is a directory of the image like any other.
    let mounts = match site.runner.backend() {
        Backend::Docker => held.container.docker_inspect()["Mounts"].take(),
        Backend::Native => json!([]),
    };
    held.release();
    call.answer().ok();
    site.runner.stop(Signal::SIGTERM);

    assert_eq!(site.runner.on_backend().shared_objects(), [""; 0]);
    for mount in mounts.as_array().unwrap() {
        let volume = mount["Name"].as_str().and_then(|name| docker::inspect("volume", name));
        assert_eq!(volume, None);
    }
}

#[test]
fn musl_program_runs_in_an_image_with_no_shell() {
    let source = "#include <stdio.h>\n#include <stdlib.h>\n\
        int main(void) { return puts(getenv(\"CONTAINER_STEP_INPUT\")) < 0; }\n";
    let image = Image::empty().musl_program("/step", source).entrypoint(&["/step"]).build("musl");
    let step = Step::entrypoint_of(&image).with("inputs", json!({"libc": "musl"}));
    assert_eq!(Site::start().result(&step), json!({"libc": "musl"}));
}

#[test]
fn command_in_an_image_with_no_shell_fails_by_name() {
    let image = Image::empty().program("jq").cmd(&["jq", "-n", "6 * 7"]).build("no-shell");
    let site = Site::start();
    assert_eq!(site.result(&Step::entrypoint_of(&image)), 42);

    let output = site.fails(&Step::shell("true").image(&image));
    assert_mentions(&text(&output["summary"]).replace("shell step", ""), "sh");
    site.runner.assert_nothing_left();
}
