//! Where the native backend's images come from, with an engine and with none.

use std::fs;
use std::path::Path;
use std::process::Command;

use sandstep_testkit::git::Authority;
use sandstep_testkit::net::{Server, Tinyproxy};
use sandstep_testkit::{
    Backend, HOLD, IMAGE_DIR_VARIABLE, Image, Launch, Registry, TEST_LABEL, docker, stdout_of,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::site::{Setup, Site, assert_mentions};
use crate::step::{Step, busybox};

const SANDSTEP: &str = env!("CARGO_BIN_EXE_sandstep");
const NO_ENGINE: &str = "unix:///dev/null";

/// Gives the runner no engine, and a store of its own in its state directory.
fn without_docker(launch: Launch) -> Launch {
    let launch = launch.backend(Backend::Native).env("DOCKER_HOST", NO_ENGINE);
    launch.state_dir("state").arg("--image-dir=state/images")
}

fn image_command(site: &Site, args: &[&str]) -> String {
    let mut command = Command::new(SANDSTEP);
    stdout_of(command.arg("image").args(args).arg("--state-dir").arg(site.runner.state_dir()))
}

fn load_saved(site: &Site, image: &str, name: &str) {
    let directory = TempDir::new().expect("make a directory");
    let archive = directory.path().join("image.tar").display().to_string();
    docker::run(&["save", "--output", &archive, image]);
    image_command(site, &["load", &archive, "--name", name]);
}

fn numbered(number: u32) -> String {
    Image::busybox().cmd(&["echo", &number.to_string()]).build("numbered-by-cmd")
}

#[test]
fn a_runner_with_no_engine_runs_what_is_loaded_and_keeps_it_while_in_use() {
    let site = Setup::new().images(&["sandstep/tool"]).start_with(without_docker);
    let step = Step::entrypoint_of("sandstep/tool");
    site.run(&step).error("IMAGE_UNAVAILABLE");

    for number in [1, 2] {
        load_saved(&site, &numbered(number), "sandstep/tool");
        assert_eq!(site.result(&step), number);
    }

    let call = site.submit(
        &Step::container(&format!("{HOLD}; ls /bin/sh >&2 && echo 3")).image("sandstep/tool"),
    );
    let held = site.runner.held();
    image_command(&site, &["prune", "--all"]);
    assert_mentions(&image_command(&site, &["list"]), "in use");
    held.release();
    assert_eq!(call.answer().ok()["result"], 3);
}

#[test]
fn a_runner_with_no_engine_pulls_with_dockers_stored_login() {
    let registry = Registry::private();
    let image = registry.publish(&numbered(4), "web/tools", "1");
    let setup = || Setup::new().images(&[&format!("{}/web/*", registry.address())]);

    let refusal = setup().start_with(without_docker).run(&Step::entrypoint_of(&image.by_tag));
    assert_mentions(&refusal.error("IMAGE_UNAVAILABLE"), "401");

    let with_login = |launch| without_docker(launch).env("DOCKER_CONFIG", registry.docker_config());
    let site = setup().start_with(with_login);
    let output = site.run(&Step::entrypoint_of(&image.by_tag)).ok();
    assert_eq!(output["result"], 4);
    assert_eq!(site.job(&output["jobId"])["imageDigests"], json!([image.by_digest]));
    assert_eq!(docker::inspect("image", &image.by_tag), None);
    assert!(!site.runner.log().contains(Registry::PASSWORD));

    drop(registry);
    assert_eq!(site.result(&Step::entrypoint_of(&image.by_digest)), 4);
}

#[test]
fn a_reload_changes_the_proxy_and_the_limit_that_pulls_use() {
    let registry = Registry::public();
    let on_loopback = registry.publish(&numbered(5), "tools", "1").by_tag;
    let tls = Authority::generate().acceptor("DNS:registry.example.com");
    let untrusted = Server::start("127.0.0.1:0", move |stream| drop(tls.accept(stream)));
    let proxied = format!("registry.example.com:{}/tools:1", untrusted.address().port());
    let proxy = Tinyproxy::start("127.0.0.1 registry.example.com");
    let mut site = Setup::new()
        .images(&[&on_loopback, &proxied])
        .limits("images_bytes = \"1m\"")
        .tables(&format!("[network]\nproxy = {:?}\n#login", proxy.url()))
        .start_with(|launch| without_docker(launch).file("login", Tinyproxy::LOGIN));
    let refusal =
        |site: &Site, image| site.run(&Step::entrypoint_of(image)).error("IMAGE_UNAVAILABLE");

    // The first refusal shows that the policy is in force before any name could go to a resolver.
    assert_mentions(&refusal(&site, &on_loopback), "raise images_bytes");
    assert_mentions(&refusal(&site, &proxied), "check proxy_auth_file");
    site.reload("#login", "proxy_auth_file = \"login\"");
    assert_mentions(&refusal(&site, &proxied), "is not trusted");
    site.reload("\"1m\"", "\"1g\"");
    assert_eq!(site.result(&Step::entrypoint_of(&on_loopback)), 5);
}

#[test]
fn a_layered_image_has_the_same_files_as_on_docker() {
    let recipe = format!(
        "FROM {}\n\
         RUN mkdir -p /t/gone/d /t/opaque /t/usr/lib && cd /t && touch gone/d/f opaque/old file && \
             ln -s usr/lib lib && echo text >one && ln one two && chown 12:34 one && chmod 640 one\n\
         RUN cd /t && rm -r gone opaque file && mkdir opaque file && touch opaque/new lib/libc.so && \
             chmod 1777 file && chmod 555 opaque && touch -d '2001-02-03 04:05:06' usr/lib/libc.so\n",
        busybox()
    );
    let context = TempDir::new().unwrap();
    fs::write(context.path().join("Dockerfile"), recipe).unwrap();
    let image = "sandstep-test/layered:1";
    let path = context.path().to_str().unwrap();
    docker::run(&[
        "build",
        "--network=none",
        "--force-rm",
        "--label",
        TEST_LABEL,
        "-t",
        image,
        path,
    ]);
    // Without root, the native backend cannot keep owners.
    let owners = if nix::unistd::geteuid().is_root() { "%u:%g" } else { "" };
    let list = format!(
        "find /t | sort | xargs stat -c '%N %A {owners} %Y'; stat -c %i /t/one /t/two | uniq | wc -l"
    );

    let [native, on_docker] = [Backend::Native, Backend::Docker]
        .map(|backend| Site::start_on(backend).printed(&Step::shell(&list).image(image)));

    assert_mentions(&native, "/t/opaque/new");
    assert_eq!(native, on_docker);
}

#[test]
fn the_base_image_and_the_examples_are_built_without_docker() {
    let site = Setup::new().images(&["sandstep/*"]).start_with(without_docker);
    let programs = Path::new(SANDSTEP).parent().unwrap().display();
    let mut build = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/images/build"));
    build.env("PATH", format!("{programs}:{}", std::env::var("PATH").unwrap()));
    build
        .env("DOCKER_HOST", NO_ENGINE)
        .env(IMAGE_DIR_VARIABLE, site.runner.state_dir().join("images"));
    stdout_of(&mut build);

    site.passes(&Step::shell("/usr/bin/env sed -i s/hello/hi/ README.md").image("sandstep/base"));
    let example = |name| Step::entrypoint_of(name).with("inputs", json!({"n": 1}));
    let measured: Value = json!({"bytes": 7, "input": {"n": 1}});
    assert_eq!(site.result(&example("sandstep/example-stdout")), measured);
    let sidecar = example("sandstep/example-sidecar").sidecar(json!({"port": 8080}));
    assert_eq!(site.result(&sidecar), measured);
}
