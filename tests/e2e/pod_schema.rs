//! The pod of `packaging/kubernetes`, against the schemas of Kubernetes' API.
//!
//! `tests/slow/pod` runs the pod's containers.

use std::fs;
use std::process::Command;

use sandstep_testkit::stdout_of;
use tempfile::NamedTempFile;

use crate::site::assert_mentions;

const MANIFEST: &str = include_str!("../../packaging/kubernetes/pod.yaml");
/// The oldest version that the manifest is for, and the newest that the validator knows.
const VERSIONS: [&str; 2] = ["1.30", "1.37"];

/// Returns the validator's report, which has a line for each version. Its exit status is not used,
/// because that is 0 for a kind that it does not know.
fn validate(manifest: &str) -> String {
    let venv = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/venv");
    let python = stdout_of(Command::new(venv).arg("kubernetes"));
    let file = NamedTempFile::new().expect("make a file");
    fs::write(&file, manifest).expect("write the manifest");
    let output = Command::new(python)
        .args(["-I", "-m", "kubernetes_validate", "--strict"])
        .args(VERSIONS.map(|version| format!("--kubernetes-version={version}")))
        .arg(file.path())
        .output()
        .expect("run the validator");
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
}

#[test]
fn pod_fits_the_schema_of_the_kubernetes_api() {
    let report = validate(MANIFEST);
    for version in VERSIONS {
        let passed = format!("passed for resource pod/sandstep-worker against version {version}");
        assert_mentions(&report, &passed);
    }

    let misspelt = validate(&MANIFEST.replace("readOnlyRootFilesystem", "readOnlyRootFileSystem"));
    assert_mentions(&misspelt, "'readOnlyRootFileSystem' was unexpected");
    assert!(!misspelt.contains("passed"), "{misspelt}");
}
