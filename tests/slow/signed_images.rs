//! Images that real cosign has signed, in a real registry.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use sandstep_testkit::{Backend, Image, Launch, Published, Registry, docker, stdout_of, wait_for};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::Step;

const SANDSTEP: &str = env!("CARGO_BIN_EXE_sandstep");
/// With these, cosign asks no server but the registry.
const OFFLINE: [&str; 3] = ["--yes", "--use-signing-config=false", "--tlog-upload=false"];
const OLDER_LAYOUT: &[&str] = &["--new-bundle-format=false"];

static COSIGN: LazyLock<String> = LazyLock::new(|| {
    stdout_of(&mut Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/cosign")))
});

/// Someone with a key pair, and a login for a registry.
struct Signer {
    home: TempDir,
    docker_config: PathBuf,
}

impl Signer {
    fn new(registry: &Registry) -> Self {
        let home = TempDir::new().expect("make a directory");
        let signer = Self { home, docker_config: registry.docker_config() };
        stdout_of(signer.cosign().arg("generate-key-pair"));
        signer
    }

    fn cosign(&self) -> Command {
        let mut command = Command::new(&*COSIGN);
        command.current_dir(&self.home).env_clear().env("HOME", self.home.path());
        command.env("COSIGN_PASSWORD", "").env("DOCKER_CONFIG", &self.docker_config);
        command
    }

    fn run(&self, verb: &str, flags: &[&str], image: &Published) {
        let mut command = self.cosign();
        command.args([verb, "--key", "cosign.key"]).args(OFFLINE).args(flags);
        stdout_of(command.arg(&image.by_digest));
    }

    fn sign(&self, image: &Published) {
        self.run("sign", &[], image);
    }

    fn public_key(&self) -> PathBuf {
        self.home.path().join("cosign.pub")
    }
}

/// An image that prints `number`. Each test has numbers of its own, and so its own layers and ids.
fn numbered(number: u32) -> String {
    Image::busybox().file("/number", number.to_string()).cmd(&["cat", "/number"]).build("signed")
}

/// The team `web` requires a signature by one of `signers`. The team of the connection `lax` does not.
fn setup(registry: &Registry, signers: &[&Signer]) -> Setup {
    let images = format!("{}/*", registry.address());
    let keys: Vec<PathBuf> = signers.iter().map(|signer| signer.public_key()).collect();
    let setup = Setup::new();
    let url = setup.remote_url();
    let lax = format!(
        "[teams.lax]\nimages = [{images:?}]\n[connections.lax]\nteam = 'lax'\nurl = {url:?}"
    );
    setup.images(&[&images]).team(&format!("image_signing_keys = {}", json!(keys))).tables(&lax)
}

/// Gives the runner no engine, and a store of its own in its state directory.
fn without_docker(launch: Launch) -> Launch {
    let launch = launch.backend(Backend::Native).env("DOCKER_HOST", "unix:///dev/null");
    launch.state_dir("state").arg("--image-dir=state/images")
}

#[track_caller]
fn number_in(site: &Site, image: &str) -> Value {
    site.result(&Step::entrypoint_of(image))
}

#[track_caller]
fn refusal_of(site: &Site, image: &str) -> String {
    site.run(&Step::entrypoint_of(image)).error("IMAGE_NOT_ALLOWED")
}

/// Reloads the policy, and waits until the runner asks the registry again.
fn reload_and_run(site: &mut Site, image: &str, is_new: impl Fn(&Value) -> bool) -> Value {
    site.reload("version = 1", "version = 1");
    wait_for(|| match site.run(&Step::entrypoint_of(image)).json() {
        answer if is_new(&answer) => Ok(answer),
        answer => Err(format!("the answer is still {answer}")),
    })
}

/// Waits until at least `count` sandboxes are waiting.
#[track_caller]
fn wait_for_pool(site: &Site, count: u64) {
    wait_for(|| {
        let warm = site.runner.get("/v1/health").ok()["warmSandboxes"].as_u64();
        (warm >= Some(count)).then_some(()).ok_or(format!("{warm:?} sandboxes wait"))
    });
}

fn manifest_of(registry: &Registry, reference: &str) -> Value {
    serde_json::from_str(&registry.manifest("tools", reference)).expect("a manifest")
}

#[test]
fn no_layer_is_fetched_until_a_listed_key_has_signed_in_either_layout() {
    let registry = Registry::private();
    let ours = Signer::new(&registry);
    let stranger = Signer::new(&registry);
    let with_login = |launch: Launch| launch.env("DOCKER_CONFIG", registry.docker_config());
    let with_engine = setup(&registry, &[&ours]).start_with(with_login);
    let alone = setup(&registry, &[&ours]).start_with(|launch| without_docker(with_login(launch)));
    fs::write(ours.home.path().join("scan.json"), "{}").unwrap();

    for (number, layout) in [(10, &[][..]), (11, OLDER_LAYOUT)] {
        let built = numbered(number);
        let image = registry.publish(&built, "tools", &number.to_string());
        let layer = manifest_of(&registry, image.digest())["layers"][0]["digest"].take();
        let assert_is_refused = |cause: &str| {
            assert_mentions(&refusal_of(&with_engine, &image.by_tag), cause);
            assert_mentions(&refusal_of(&alone, &image.by_digest), cause);
        };
        assert_is_refused("has no signature");
        let scan = ["--type", "https://example.com/scan/v1", "--predicate", "scan.json"];
        ours.run("attest", &[layout, &scan].concat(), &image);
        assert_is_refused("has no signature");
        stranger.run("sign", layout, &image);
        assert_is_refused("none of its signatures was made by a listed key");
        assert_eq!(registry.requests_for_blob(text(&layer)), 0);
        assert_eq!(docker::inspect("image", &image.by_digest), None);

        ours.run("sign", layout, &image);
        assert_eq!(number_in(&alone, &image.by_digest), number);
        wait_for(|| match registry.requests_for_blob(text(&layer)) {
            0 => Err("the registry has logged no request for the layer".to_owned()),
            _ => Ok(()),
        });
        let output = with_engine.run(&Step::entrypoint_of(&image.by_tag)).ok();
        assert_eq!(output["result"], number);
        let digests = with_engine.job(&output["jobId"])["imageDigests"].to_string();
        assert_mentions(&digests, &image.by_digest);
        assert_eq!(docker::inspect("image", &image.by_tag), None, "the tag was pulled");
    }

    let image = format!("{}/tools:10", registry.address());
    let without_login = setup(&registry, &[&ours]).start().run(&Step::entrypoint_of(&image));
    assert_mentions(&without_login.error("IMAGE_UNAVAILABLE"), "401");
}

#[test]
fn an_image_on_the_host_does_not_pass_by_its_name() {
    let registry = Registry::public();
    let signer = Signer::new(&registry);
    let site = setup(&registry, &[&signer]).start();
    let for_lax_team = |image: &str| Step::entrypoint_of(image).with("connection", "lax");

    let pulled = registry.publish(&numbered(20), "tools", "pulled");
    assert_eq!(site.result(&for_lax_team(&pulled.by_tag)), 20);
    wait_for_pool(&site, 2);
    assert_mentions(&refusal_of(&site, &pulled.by_tag), "has no signature");

    let never_pushed = format!("{}/tools:built", registry.address());
    docker::run(&["tag", &numbered(21), &never_pushed]);
    assert_eq!(site.result(&for_lax_team(&never_pushed)), 21);
    assert_mentions(&refusal_of(&site, &never_pushed), "no such image");

    let signed = registry.publish(&numbered(22), "tools", "signed");
    signer.sign(&signed);
    docker::run(&["tag", &numbered(21), &signed.by_tag]);
    let site = setup(&registry, &[&signer]).start();
    assert_eq!(site.result(&for_lax_team(&signed.by_tag)), 21);
    wait_for_pool(&site, 2);
    assert_eq!(number_in(&site, &signed.by_tag), 22);
    // Each team keeps the sandboxes of its own image.
    wait_for_pool(&site, 4);
    assert_eq!(site.result(&for_lax_team(&signed.by_tag)), 21);
}

#[test]
fn a_name_in_the_store_cannot_put_other_content_behind_a_signed_digest() {
    let registry = Registry::public();
    let signer = Signer::new(&registry);
    let site = setup(&registry, &[&signer]).start_with(without_docker);
    let signed = registry.publish(&numbered(30), "tools", "1");
    signer.sign(&signed);

    let other = numbered(31);
    let archive = signer.home.path().join("image.tar").display().to_string();
    docker::run(&["save", "--output", &archive, &other]);
    let load = ["image", "load", &archive, "--name", &signed.by_tag, "--state-dir"];
    stdout_of(Command::new(SANDSTEP).args(load).arg(site.runner.state_dir()));
    let loaded = site.run(&Step::entrypoint_of(&signed.by_tag).with("connection", "lax")).ok();
    assert_eq!(loaded["result"], 31);
    assert_eq!(number_in(&site, &signed.by_tag), 30);

    let signed_id = manifest_of(&registry, "1")["config"]["digest"].take();
    let other_id = site.job(&loaded["jobId"])["imageId"].take();
    let names = site.runner.state_dir().join("images/names");
    replace_in_each_file(&names, text(&signed_id), text(&other_id));
    assert_mentions(&refusal_of(&site, &signed.by_tag), "this host has other content");
}

fn replace_in_each_file(directory: &Path, from: &str, to: &str) {
    for entry in fs::read_dir(directory).expect("list the directory") {
        let path = entry.expect("an entry").path();
        let content = fs::read_to_string(&path).expect("read the file");
        fs::write(path, content.replace(from, to)).expect("write the file");
    }
}

#[test]
fn a_moved_tag_runs_only_once_its_new_image_is_signed() {
    let registry = Registry::public();
    let signer = Signer::new(&registry);
    let mut site = setup(&registry, &[&signer]).start();
    let old = registry.publish(&numbered(40), "tools", "1");
    signer.run("sign", OLDER_LAYOUT, &old);
    assert_eq!(number_in(&site, &old.by_tag), 40);

    let new = registry.publish(&numbered(41), "tools", "1");
    let signature_tag = |image: &Published| format!("{}.sig", image.digest().replace(':', "-"));
    let old_signature = manifest_of(&registry, &signature_tag(&old));
    registry.put_manifest("tools", &signature_tag(&new), &old_signature);
    let refusal = reload_and_run(&mut site, &new.by_tag, |answer| answer["result"] != 40);
    assert_mentions(text(&refusal["error"]["message"]), "is for another digest");
    assert_eq!(number_in(&site, &old.by_digest), 40);

    signer.sign(&new);
    assert_eq!(number_in(&site, &new.by_tag), 41);
}

#[test]
fn a_signed_index_covers_the_image_for_this_host() {
    let registry = Registry::public();
    let signer = Signer::new(&registry);
    let host = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let foreign = registry.publish(&numbered(50), "tools", "foreign");
    let own = registry.publish(&numbered(51), "tools", "own");
    let index = registry.publish_index(&[("s390x", &foreign), (host, &own)], "tools", "1");
    let with_engine = setup(&registry, &[&signer]).start();
    let alone = setup(&registry, &[&signer]).start_with(without_docker);

    signer.sign(&foreign);
    assert_mentions(&refusal_of(&with_engine, &index.by_tag), index.digest());
    signer.sign(&index);
    assert_eq!(number_in(&with_engine, &index.by_tag), 51);
    assert_eq!(number_in(&alone, &index.by_tag), 51);
}

#[test]
fn a_removed_key_admits_nothing_from_the_next_step() {
    let registry = Registry::public();
    let old = Signer::new(&registry);
    let new = Signer::new(&registry);
    let mut site = setup(&registry, &[&old, &new]).start();
    let image = registry.publish(&numbered(60), "tools", "1");
    old.sign(&image);
    assert_eq!(number_in(&site, &image.by_tag), 60);

    site.reload(&format!("{},", json!(old.public_key())), "");
    assert_mentions(&refusal_of(&site, &image.by_tag), "none of its signatures");
    new.sign(&image);
    assert_eq!(number_in(&site, &image.by_tag), 60);

    fs::copy(Signer::new(&registry).public_key(), new.public_key()).unwrap();
    assert_mentions(&refusal_of(&site, &image.by_tag), "none of its signatures");
}

#[test]
fn a_verified_image_outlasts_its_registry_until_the_runner_restarts() {
    let mut registry = Registry::public();
    let signer = Signer::new(&registry);
    let image = registry.publish(&numbered(70), "tools", "1");
    signer.sign(&image);
    let mut site = setup(&registry, &[&signer]).start();
    assert_eq!(number_in(&site, &image.by_tag), 70);

    registry.stop();
    assert_eq!(number_in(&site, &image.by_tag), 70);
    site.reload("version = 1", "version = 1");
    assert_eq!(number_in(&site, &image.by_tag), 70);

    site.runner.restart();
    let answer = site.run(&Step::entrypoint_of(&image.by_tag));
    assert_mentions(&answer.error("IMAGE_UNAVAILABLE"), "could not be checked");
    assert_eq!(answer.json()["error"]["retryable"], true);
}

#[test]
fn the_pool_keeps_sandboxes_of_the_signed_image_ready() {
    let registry = Registry::public();
    let signer = Signer::new(&registry);
    let image = registry.publish(&numbered(80), "tools", "1");
    signer.sign(&image);
    let warm = format!("[[pool.warm]]\nteam = 'web'\nimage = {:?}\ncount = 3", image.by_tag);
    let mut site = setup(&registry, &[&signer]).pool(&warm).start();
    assert_eq!(number_in(&site, &image.by_tag), 80);

    // By itself, the pool would keep two after one step.
    site.reload("version = 1", "version = 1");
    wait_for_pool(&site, 3);
}
