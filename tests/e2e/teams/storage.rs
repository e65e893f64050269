//! What one team stores never costs another team its part.

use sandstep_testkit::wait_for;
use serde_json::Value;

use super::fixture::{for_shop, with_shop};
use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::Step;

/// A step that stores a patch of about 35 KB.
fn patch() -> Step {
    Step::shell("seq 6000 >numbers").with("push", false)
}

fn cache(name: &str, kilobytes: u32) -> Step {
    Step::shell(&format!("head -c {kilobytes}000 /dev/zero >~/big")).with("cache", name)
}

#[track_caller]
fn wait_until_gone(site: &Site, collection: &str, id: &Value) {
    wait_for(|| match site.runner.get(&format!("/v1/{collection}/{}", text(id))).status {
        404 => Ok(()),
        status => Err(format!("{id} gives {status}")),
    });
}

fn cache_names(site: &Site) -> Vec<String> {
    let list = site.runner.get("/v1/caches").ok();
    let copies = list["caches"].as_array().expect("a list");
    copies.iter().map(|copy| text(&copy["name"]).to_owned()).collect()
}

#[test]
fn flood_of_patches_logs_or_records_removes_only_the_flooding_teams_own() {
    let limits = "[retention]\npatches_bytes = '90k'\nlogs_bytes = '90k'\nrecords_bytes = '70k'";
    let site = with_shop(Setup::new(), limits).start();
    let with_log = patch().with("command", "seq 6000 >numbers; seq 7000");
    let oldest = site.passes(&for_shop(with_log.clone()));

    let [first, second] = [(); 2].map(|()| site.passes(&with_log));
    wait_until_gone(&site, "artifacts", &first["patchArtifactId"]);
    wait_until_gone(&site, "artifacts", &first["artifactId"]);
    site.artifact(&second["patchArtifactId"]);

    let large_record = Step::container("printf '\"%40000s\"' ''");
    let [first_large, _] = [(); 2].map(|()| site.run(&large_record).ok());
    wait_until_gone(&site, "jobs", &first_large["jobId"]);
    site.artifact(&second["patchArtifactId"]);
    site.artifact(&oldest["patchArtifactId"]);
    site.artifact(&oldest["artifactId"]);
}

#[test]
fn team_over_its_cap_on_artifacts_loses_its_logs_before_its_patches() {
    let site = with_shop(Setup::new().team("max_artifacts_bytes = '50k'"), "").start();
    let of_shop = [(); 2].map(|()| site.passes(&for_shop(patch())));
    let first = site.passes(&patch());
    let log = site.passes(&Step::shell("seq 7000"));
    wait_until_gone(&site, "artifacts", &log["artifactId"]);
    site.artifact(&first["patchArtifactId"]);

    let second = site.passes(&patch());
    let removal = wait_for(|| {
        let mut entries = site.audit().into_iter();
        entries.find(|entry| entry["event"] == "patchRemoved").ok_or("no removal".into())
    });
    assert_eq!(removal["jobId"], first["jobId"]);
    assert_mentions(text(&removal["reason"]), "max_artifacts_bytes");
    site.artifact(&second["patchArtifactId"]);
    site.artifact(&of_shop[0]["patchArtifactId"]);
}

#[test]
fn caches_of_one_team_never_take_the_part_of_another() {
    let setup = Setup::new().team("caches = true").limits("all_caches_bytes = '3m'");
    let mut site = with_shop(setup, "caches = true").start();
    site.passes(&for_shop(cache("oldest", 1400)));
    for name in ["a", "b", "c"] {
        site.passes(&cache(name, 700));
    }
    assert_eq!(cache_names(&site), ["c", "b", "oldest"]);

    let too_large = site.passes(&cache("d", 2000));
    assert_mentions(text(&too_large["cache"]["reason"]), "all_caches_bytes");
    assert_eq!(cache_names(&site), ["c", "b", "oldest"]);

    site.reload("caches = true", "caches = true\nmax_caches_bytes = '1m'");
    site.passes(&cache("e", 700));
    assert_eq!(cache_names(&site), ["e", "oldest"]);
}
