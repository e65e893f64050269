//! Admission from a request's JSON, under a small policy whose team has one secret.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use sandstep_policy::Policy;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::UnixStream;

use super::{Admission, StepRequest, WaitingStep, Work, admit};
use crate::peer::Peer;
use crate::store::Spool;

const ALLOWED_IMAGE: &str = "registry.example.com/tools:1";
const POLICY: &str = r#"
version = 1

[teams.web]
images = ["registry.example.com/tools:1"]
secrets = { TOKEN = { file = "token" } }

[connections.site]
team = "web"
url = "https://git.example.com/site.git"
"#;

fn write_secret(directory: &TempDir, value: &str) {
    let file = directory.path().join("token");
    fs::write(&file, value).unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
}

async fn admit_container_step(directory: &TempDir, request: Value) -> Admission {
    let policy = Arc::new(Policy::parse(POLICY, directory.path()).unwrap());
    let (socket, _other_end) = UnixStream::pair().unwrap();
    let peer = Peer::identify(&socket).unwrap();
    let request = serde_json::from_str(&request.to_string()).unwrap();
    admit(policy, &peer, StepRequest::Container(request)).await.unwrap()
}

#[tokio::test]
async fn a_refused_image_gets_a_masked_record_and_no_step() {
    let directory = TempDir::new().unwrap();
    write_secret(&directory, "first-value");
    for (image, is_allowed) in [(ALLOWED_IMAGE, true), ("registry.example.com/other:1", false)] {
        let request = json!({
            "connection": "site", "image": image, "secrets": ["TOKEN"], "command": "echo first-value",
        });
        let admission = admit_container_step(&directory, request).await;
        assert_eq!(admission.step.is_ok(), is_allowed, "{image}");
        assert_eq!(admission.record.image, image);
        assert_eq!(admission.record.command.unwrap(), "echo ***");
    }
}

#[tokio::test]
async fn a_step_that_waited_has_its_fields_back_and_its_secrets_read_anew() {
    let directory = TempDir::new().unwrap();
    write_secret(&directory, "first-value");
    let inputs = json!({"text": "x".repeat(300_000)});
    let request = json!({
        "connection": "site", "image": ALLOWED_IMAGE, "secrets": ["TOKEN"],
        "env": {"MODE": "test"}, "inputs": inputs, "inputFile": true,
    });
    let step = admit_container_step(&directory, request).await.step.unwrap();

    let spool = Spool::new(directory.path().into());
    let mut waiting = WaitingStep::spooled(step, &spool).await.unwrap();
    waiting.drop_secrets();
    write_secret(&directory, "second-value");
    let step = waiting.resume(&spool).await.unwrap();

    assert_eq!(json!(step.env()), json!({"MODE": "test"}));
    let Work::Container(work) = step.work() else { panic!("it is no container step") };
    assert!(work.inputs.read::<Value>().unwrap() == inputs);
    let variables: Vec<_> = step.secrets().variables().collect();
    assert_eq!(variables, [("TOKEN".to_owned(), "second-value".to_owned())]);
    assert_eq!(step.secrets().mask().text("second-value"), "***");
}
