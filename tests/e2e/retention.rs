//! What is stored of finished jobs stays within its limits, oldest first.

use std::fs;

use sandstep_testkit::wait_for;
use serde_json::Value;

use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::Step;

fn wait_until_gone(site: &Site, collection: &str, id: &Value) -> String {
    wait_for(|| match site.runner.get(&format!("/v1/{collection}/{}", text(id))) {
        answer if answer.status == 200 => Err(format!("{id} is still there")),
        answer => Ok(answer.error("NOT_FOUND")),
    })
}

#[test]
fn logs_and_patches_are_bounded_apart() {
    let site =
        Setup::new().tables("[retention]\nlogs_bytes = \"50k\"\npatches_bytes = \"50k\"").start();
    let patch = Step::shell("seq 6000 >numbers").with("push", false);
    let first_patch = site.passes(&patch);
    let [first_log, second_log] = [(); 2].map(|()| site.passes(&Step::shell("seq 8000")));
    assert_mentions(&wait_until_gone(&site, "artifacts", &first_log["artifactId"]), "retention");
    site.artifact(&second_log["artifactId"]);
    site.artifact(&first_patch["patchArtifactId"]);

    let second_patch = site.passes(&patch);
    wait_until_gone(&site, "artifacts", &first_patch["patchArtifactId"]);
    site.artifact(&second_patch["patchArtifactId"]);
    assert_eq!(site.jobs().len(), 4);
}

#[test]
fn records_go_by_size_and_by_age_with_their_artifacts() {
    let mut site =
        Setup::new().tables("[retention]\nrecords_bytes = \"50k\"\nage = \"30d\"").start();
    let large = Step::container("printf '\"%30000s\"' ''");
    let [first, second] = [(); 2].map(|()| site.run(&large).ok());
    wait_until_gone(&site, "jobs", &first["jobId"]);
    assert_eq!(site.job(&second["jobId"])["result"], second);

    site.reload("30d", "1s");
    wait_until_gone(&site, "jobs", &second["jobId"]);
    let left = fs::read_dir(site.runner.state_dir().join("artifacts")).unwrap().flatten();
    assert_eq!(left.filter(|entry| entry.path().is_file()).count(), 0);
}
