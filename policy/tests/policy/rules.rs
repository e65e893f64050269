//! Decisions on paths, branches and memory.

use sandstep_policy::{Branch, MemoryLimit};

use crate::{assert_mentions, parse, team};

#[track_caller]
fn assert_protects(pattern: &str, protected: &[&[u8]], open: &[&[u8]]) {
    let team = team(&format!("protected_paths = ['{pattern}']"));
    for path in protected {
        assert!(team.admit_path(path).is_err(), "{pattern} left {} open", path.escape_ascii());
    }
    for path in open {
        assert!(team.admit_path(path).is_ok(), "{pattern} caught {}", path.escape_ascii());
    }
}

#[test]
fn protected_path_holds_for_odd_names_and_any_case() {
    assert_protects(
        ".github/workflows/**",
        &[
            b".github/workflows/ci.yml",
            b".github/workflows/a/b/.hidden",
            b".github/workflows/line\nbreak.yml",
            b".github/workflows/\xff\xfe.yml",
            b".github/workflows/dot.",
            b".GitHub/Workflows/ci.yml",
        ],
        &[b".github/CODEOWNERS", b".github/workflows-old/a", b"docs/.github/workflows/a"],
    );
}

#[test]
fn protected_path_ignores_the_case_of_ascii_letters_only() {
    assert_protects("café", &["CAFé".as_bytes()], &["cafÉ".as_bytes(), "cafe\u{301}".as_bytes()]);
    assert_protects("keys", &[b"KEYS"], &["\u{212a}eys".as_bytes(), "key\u{17f}".as_bytes()]);
}

#[test]
fn link_cannot_take_the_place_of_a_protected_directory() {
    assert_protects(".github/workflows/**", &[b".github", b".github/workflows"], &[b".git-x"]);
}

#[test]
fn path_patterns_read_as_in_gitignore() {
    for pattern in ["deploy", "deploy/"] {
        assert_protects(pattern, &[b"deploy", b"deploy/a/b", b"x/deploy/a"], &[b"deployed"]);
    }
    for pattern in ["/deploy", "./deploy/"] {
        assert_protects(pattern, &[b"deploy", b"deploy/a/b"], &[b"x/deploy/a"]);
    }
    assert_protects("*.pem", &[b"a.pem", b"x/y/\xff.pem"], &[b"a.pem.txt"]);
    assert_protects("ci/*.sh", &[b"ci/a.sh"], &[b"ci/sub/a.sh", b"ci/a.txt"]);
    assert_protects("**", &[b"a", b"a/b"], &[]);
}

#[test]
fn pattern_that_could_never_match_is_an_error() {
    for pattern in ["", "/", "a//b", "../a", "!a", "a\\b", "a[", "{a"] {
        let error = parse(&format!("[teams.web]\nprotected_paths = ['{pattern}']")).unwrap_err();
        assert_mentions(error, &["line 3", "not a valid pattern"]);
    }
    let full_ref = parse("[teams.web]\npush_branches = ['refs/heads/auto/*']").unwrap_err();
    assert_mentions(full_ref, &["short name"]);
    let refusal = team("protected_paths = ['a/**']").admit_path(b"a/b").unwrap_err();
    assert_mentions(refusal, &["\"a/b\"", "\"a/**\"", "\"web\""]);
}

#[test]
fn push_is_limited_to_the_listed_branches() {
    let push = |settings, branch| team(settings).admit_push(&Branch::parse(branch).unwrap());
    let listed = "push_branches = ['auto/**', 'fix/*', 'docs']";
    for branch in ["auto/1", "auto/a/b", "fix/1", "docs"] {
        assert_eq!(push(listed, branch), Ok(()));
    }
    for branch in ["main", "auto", "automatic/1", "Auto/1", "x/auto/1", "fix/a/b", "docs/a"] {
        assert_mentions(push(listed, branch).unwrap_err(), &[branch, "auto/**"]);
    }
    assert_eq!(push("", "main"), Ok(()));
    assert_mentions(push("push_branches = []", "main").unwrap_err(), &["none"]);
}

#[test]
fn memory_is_capped_and_the_default_fits_the_cap() {
    let memory = |text| MemoryLimit::parse(text).unwrap();
    assert_eq!(team("").admit_memory(memory("4g")), Ok(()));
    assert_mentions(team("").admit_memory(memory("4097m")).unwrap_err(), &["4097m", "4g"]);
    assert_eq!(team("max_memory = '16G'").admit_memory(memory("16g")), Ok(()));
    assert_eq!(team("").default_memory(), memory("512m"));
    assert_eq!(team("max_memory = '64m'").default_memory(), memory("64m"));
}
