//! A team that requires signatures. OpenSSL signs here, and `tests/slow` has the tests with cosign.

use std::fs;
use std::path::Path;
use std::process::Command;

use sandstep_testkit::{Image, Published, Registry, stdout_of};
use serde_json::json;
use tempfile::TempDir;

use crate::cli::user::User;
use crate::sessions::fixture::try_open;
use crate::site::{Setup, assert_mentions, text};
use crate::step::Step;

fn run_in(directory: &Path, script: &str) -> String {
    stdout_of(Command::new("sh").current_dir(directory).args(["-ec", script]))
}

/// Signs an image of the repository `tools` with the key in `keys`, in the layout of cosign 2.
fn sign(registry: &Registry, image: &Published, keys: &Path) {
    let subject = json!({"docker-manifest-digest": image.digest()});
    let critical = json!({"type": "cosign container image signature", "image": subject});
    let payload = json!({"critical": critical}).to_string();
    fs::write(keys.join("payload"), &payload).expect("write the payload");
    let signature = run_in(keys, "openssl dgst -sha256 -sign key payload | base64 -w0");

    let payload_type = "application/vnd.dev.cosign.simplesigning.v1+json";
    let mut layer = registry.put_blob("tools", payload_type, &payload);
    layer["annotations"] = json!({"dev.cosignproject.cosign/signature": signature});
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "config": registry.put_blob("tools", "application/vnd.oci.image.config.v1+json", "{}"),
        "layers": [layer],
    });
    registry.put_manifest("tools", &format!("{}.sig", image.digest().replace(':', "-")), &manifest);
}

#[test]
fn only_a_signed_image_runs_as_a_step_a_session_or_a_service() {
    let keys = TempDir::new().unwrap();
    let generate =
        "openssl ecparam -name prime256v1 -genkey -out key; openssl pkey -in key -pubout";
    let public_key = run_in(keys.path(), generate);
    let registry = Registry::public();
    let publish = |tag: &str| {
        registry.publish(&Image::busybox().cmd(&["echo", tag]).build("signed"), "tools", tag)
    };
    let signed = publish("1");
    let other = publish("2");
    sign(&registry, &signed, keys.path());
    let site = Setup::new()
        .images(&[&signed.by_tag, &other.by_tag])
        .team("image_signing_keys = ['cosign.pub']")
        .start_with(|launch| launch.file("cosign.pub", public_key));

    let container = Step::entrypoint_of(&other.by_tag);
    let shell = Step::shell("true").image(&other.by_tag);
    let command = "exec nc -ll -p 7000 -e true";
    let service = json!({"name": "db", "image": other.by_tag, "port": 7000, "command": command});
    let with_service = shell.clone().image(&signed.by_tag).with("services", json!([service]));
    let open_session = || try_open(&site, json!({"image": other.by_tag}));

    let refusal = site.run(&container);
    assert_mentions(&refusal.error("IMAGE_NOT_ALLOWED"), other.digest());
    assert_eq!(refusal.json()["error"]["retryable"], false);
    open_session().error("IMAGE_NOT_ALLOWED");
    for step in [&shell, &with_service] {
        let output = site.fails(step);
        assert_eq!(output["exitCode"], 126);
        assert_eq!(output["persisted"], false);
        assert_mentions(text(&output["summary"]), "has no signature");
    }
    let user = User::new();
    let mut audit = user.sandstep(&["audit", "--refused", "--json", "--state-dir"]);
    let refused = stdout_of(audit.arg(site.runner.state_dir()));
    assert_eq!(refused.matches("is not signed by a key").count(), 4, "{refused}");

    sign(&registry, &other, keys.path());
    assert_eq!(site.result(&container), 2);
    site.passes(&shell);
    site.passes(&with_service);
    open_session().ok();

    let policy = site.runner.policy_file();
    let explain = ["policy", "explain", "--team", "web", "--image", &signed.by_tag, "--policy"];
    assert_mentions(&stdout_of(user.sandstep(&explain).arg(&policy)), "cosign.pub");
    fs::copy(keys.path().join("key"), policy.with_file_name("cosign.pub")).unwrap();
    assert_mentions(&site.run(&shell).error("SECRET_UNAVAILABLE"), "it holds a private key");
    let check = stdout_of(user.sandstep(&["policy", "check", "--policy"]).arg(&policy));
    assert_mentions(&check, "it holds a private key");
}
