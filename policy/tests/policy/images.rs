//! An allowlist must mean what it appears to say.

use sandstep_policy::{AllowedImage, BUILTIN_IMAGES, ImageRef, ImageRefusal, ImageRule, Team};

use crate::{assert_mentions, parse, team};

fn image(name: &str) -> ImageRef {
    ImageRef::parse(name).unwrap()
}

fn admit(team: &Team, name: &str) -> Result<AllowedImage, ImageRefusal> {
    team.admit_image(&image(name))
}

fn digest(digit: &str) -> String {
    format!("sha256:{}", digit.repeat(64))
}

#[track_caller]
fn assert_allows_only(team: &Team, allowed: &[&str], refused: &[&str]) {
    for name in allowed {
        assert!(admit(team, name).is_ok(), "{name} was refused");
    }
    for name in refused {
        assert!(admit(team, name).is_err(), "{name} was allowed");
    }
}

#[test]
fn path_entry_ends_on_a_boundary() {
    assert_allows_only(
        &team(r#"images = ["registry.example.com/web/ci/*"]"#),
        &["registry.example.com/web/ci/lint:2", "Registry.Example.com/web/ci/deep/er"],
        &[
            "registry.example.com/web/ci",
            "registry.example.com/web/ci-evil/lint",
            "registry.example.com/web/cix",
            "registry.example.com/other/web/ci/lint",
            "registry.example.com.example.org/web/ci/lint",
            "registry.example.com:5000/web/ci/lint",
            "example.org/registry.example.com/web/ci/lint",
            "web/ci/lint",
        ],
    );
}

#[test]
fn registry_entry_covers_that_registry_alone() {
    assert_allows_only(
        &team(r#"images = ["registry.example.com/*", "acme/*"]"#),
        &["registry.example.com/a", "registry.example.com/a/b:1", "acme/tool"],
        &["registry.example.community/a", "registry.example.com", "acme", "example.org/acme/tool"],
    );
}

#[test]
fn short_name_does_not_match_on_another_registry() {
    let hub = image("alpine").registry().to_owned();
    assert_allows_only(
        &team(r#"images = ["registry.example.com/web/tools:1"]"#),
        &["alpine", "alpine:latest", "library/alpine", &format!("{hub}/alpine")],
        &[
            "example.org/alpine",
            "example.org/library/alpine",
            "localhost/alpine",
            "someone/alpine",
            "web/tools:1",
            "tools:1",
            &format!("{hub}/registry.example.com/web/tools:1"),
        ],
    );
}

#[test]
fn tag_and_digest_both_count() {
    let a = digest("a");
    let b = digest("b");
    assert_allows_only(
        &team(&format!(r#"images = ["tool:1.4", "bare", "fixed@{a}", "both:1@{a}"]"#)),
        &["tool:1.4", "bare:latest", &format!("fixed@{a}"), &format!("both:1@{a}")],
        &[
            "tool",
            "tool:1.40",
            "bare:2",
            "fixed",
            "both:1",
            // Docker runs the digest and ignores the tag.
            &format!("tool:1.4@{b}"),
            &format!("alpine:latest@{b}"),
            &format!("fixed@{b}"),
            &format!("other@{a}"),
            &format!("both:1@{b}"),
        ],
    );
}

#[test]
fn builtin_images_can_be_turned_off() {
    assert_allows_only(&team(""), &BUILTIN_IMAGES, &["node:22"]);
    let strict = team("builtin_images = false\nimages = ['node:22']");
    assert_allows_only(&strict, &["node:22"], &BUILTIN_IMAGES);
}

#[test]
fn decision_names_its_rule_and_refusal_lists_the_choices() {
    let team = team("images = ['acme/*']");
    assert_eq!(admit(&team, "alpine").unwrap().rule(), &ImageRule::Builtin);
    assert_eq!(admit(&team, "acme/x").unwrap().rule(), &ImageRule::Entry("acme/*".into()));
    let refusal = admit(&team, "node:22").unwrap_err();
    assert_mentions(refusal, &["\"node:22\"", "\"web\"", "acme/*", "node:24-alpine"]);
}

#[test]
fn pin_changes_what_runs_but_allows_nothing() {
    let team = team(
        "[pins]\nalpine = 'example.com/a:1'\n'example.com/a:1' = 'example.com/b:1'\n\
         'node:22' = 'node:24-alpine'",
    );
    let allowed = admit(&team, "library/alpine:latest").unwrap();
    assert_eq!(allowed.requested(), &image("alpine"));
    assert_eq!(allowed.reference(), &image("example.com/a:1"), "pins do not chain");
    assert_allows_only(&team, &["node:24-alpine"], &["node:22", "example.com/a:1"]);
    assert_eq!(team.rights().pins.keys().collect::<Vec<_>>(), ["alpine:latest"]);
}

#[test]
fn require_digest_looks_at_what_would_run() {
    let sum = digest("c");
    let team = team(&format!(
        "require_digest = true\nimages = ['acme/*']\n\
         [pins]\nalpine = 'example.com/a@{sum}'\n'acme/moved@{sum}' = 'example.com/a:1'"
    ));
    assert_allows_only(
        &team,
        &["alpine", &format!("acme/x@{sum}")],
        &["node:24-alpine", &format!("acme/moved@{sum}")],
    );
    assert_mentions(admit(&team, "acme/x:1").unwrap_err(), &["require_digest", "[pins]"]);
}

#[test]
fn our_own_images_are_never_pulled_from_a_stranger() {
    let may_pull = |team: &Team, name| admit(team, name).unwrap().may_pull();
    let plain = team("images = ['sandstep/*']\n[pins]\n'node:24-alpine' = 'sandstep/base'");
    assert!(may_pull(&plain, "alpine"));
    for name in ["sandstep/base", "sandstep/example-stdout", "node:24-alpine"] {
        assert!(!may_pull(&plain, name), "{name}");
    }
    let pinned = team("[pins]\n'sandstep/base' = 'registry.example.com/sandstep/base:1'");
    assert!(may_pull(&pinned, "sandstep/base"));
}

#[test]
fn image_user_applies_to_that_image_alone() {
    let team =
        team("images = ['db:1', 'db:2']\nimage_users = { 'db:1' = '70:71', alpine = '0:0' }");
    assert_eq!(admit(&team, "library/db:1").unwrap().user(), Some((70, 71)));
    assert_eq!(admit(&team, "alpine").unwrap().user(), Some((0, 0)));
    assert_eq!(admit(&team, "db:2").unwrap().user(), None);
}

#[test]
fn entry_that_could_mislead_is_an_error() {
    for (settings, cause) in [
        ("images = ['*']", "end of a path"),
        ("images = ['acme*']", "end of a path"),
        ("images = ['node:*']", "end of a path"),
        ("images = ['*.example.com/*']", "end of a path"),
        ("images = ['acme/tool:1/*']", "not a valid image name"),
        ("images = ['https://registry.example.com/a']", "[HOST/]NAME"),
        ("images = ['Acme/tool']", "lower case"),
        ("image_users = { alpine = 'root' }", "UID:GID"),
        ("image_users = { alpine = '4294967295:0' }", "UID:GID"),
        ("image_users = { 'db:1' = '1:1' }", "may not run"),
        ("image_users = { alpine = '1:1', 'alpine:latest' = '0:0' }", "twice"),
        ("[pins]\nalpine = 'a:1'\n'alpine:latest' = 'a:2'", "twice"),
    ] {
        assert_mentions(parse(&format!("[teams.web]\n{settings}")).unwrap_err(), &[cause]);
    }
    assert!(parse("[teams.web]\nimages = ['acme/*', 'localhost:5000/*']").is_ok());
}
