//! Seeded property tests of the parsers, and the causes that they give.

use std::process::Command;

use fastrand::Rng;
use oci_spec::distribution::Reference;
use sandstep_policy::{Branch, ImageRef, MemoryLimit};

use crate::{assert_mentions, parse};

fn jumble(rng: &mut Rng, pieces: &[&str], most: usize) -> String {
    (0..rng.usize(1..=most)).map(|_| *rng.choice(pieces).unwrap()).collect()
}

#[test]
fn branch_rules_agree_with_git() {
    let plain = ["a", "b1", "é", "/", ".", "-", "@", "{", ".lock", "HEAD"];
    let odd = ["a", "b", "c/d", " ", "~", "^", ":", "?", "*", "[", "]", "\\", "\t", "\x7f", "$"];
    let mut rng = Rng::with_seed(1);
    let mut valid = 0;
    for round in 0..600 {
        let name = jumble(&mut rng, if round % 3 == 0 { &odd } else { &plain }, 4);
        let mut git = Command::new("git");
        git.arg("check-ref-format").arg(format!("refs/heads/{name}"));
        let expected = git.status().unwrap().success()
            && !name.starts_with('-')
            && !["HEAD", "@"].contains(&name.as_str());
        assert_eq!(Branch::parse(&name).is_ok(), expected, "{name:?}");
        valid += usize::from(expected);
    }
    assert!((100..500).contains(&valid), "the sample is lopsided: {valid}");
}

#[test]
fn branch_cannot_be_an_option_or_another_ref() {
    for (name, cause) in [
        ("--upload-pack=x", "starts with '-'"),
        ("a..b", "contains \"..\""),
        ("refs/tags/v1", "short name"),
        ("a\0b", "contains '\\0'"),
        ("", "empty"),
        (&"a".repeat(251), "longer than 250"),
    ] {
        assert_mentions(Branch::parse(name).unwrap_err(), &[cause]);
    }
    assert_eq!(Branch::parse(&"a".repeat(250)).unwrap().as_str().len(), 250);
    assert!(Branch::parse(&"a".repeat(1 << 20)).unwrap_err().to_string().len() < 400);
}

#[test]
fn image_names_agree_with_oci_spec() {
    let default = Reference::try_from("a").unwrap();
    let hosts = [default.registry(), default.resolve_registry()].map(|host| format!("{host}/"));
    let digests = [(256, 64), (256, 63), (384, 96), (512, 128), (512, 64), (1, 40)]
        .map(|(bits, digits)| format!("@sha{bits}:{}", "c".repeat(digits)));
    let long = [123, 124, 127].map(|length| "z".repeat(length));
    let mut pieces = vec!["a", "a", "b2", "7", "a/", "library/", "a.b/", "localhost", ":80", ":"];
    pieces.extend(["/", ".", "-", "--", "_", "__", "@", "+", "a_b", "a.b", "a-b"]);
    pieces.extend(hosts.iter().chain(&digests).chain(&long).map(String::as_str));
    let mut rng = Rng::with_seed(7);
    let mut valid = 0;
    for _ in 0..8_000 {
        let name = jumble(&mut rng, &pieces, 6);
        let expected = Reference::try_from(name.as_str()).ok().map(|image| image.whole());
        assert_eq!(ImageRef::parse(&name).ok().map(|image| image.canonical()), expected, "{name}");
        valid += usize::from(expected.is_some());
    }
    assert!((800..7_000).contains(&valid), "the sample is lopsided: {valid}");
}

#[test]
fn image_names_are_safe_in_a_url_and_read_back_the_same() {
    let hub = format!("{}/", ImageRef::parse("a").unwrap().registry());
    let digest = format!("@sha256:{}", "a".repeat(64));
    let pieces = [
        "a",
        "b2",
        "a/",
        "library/",
        "Example.com/",
        "a.b/",
        "localhost/",
        &hub,
        &digest,
        ":1",
        ":V",
        "/",
        ".",
        "..",
        "-",
        "_",
        "?",
        "#",
        "%2f",
        " ",
        "\n",
        "é",
    ];
    let mut rng = Rng::with_seed(2);
    let mut valid = 0;
    for _ in 0..20_000 {
        let name = jumble(&mut rng, &pieces, 5);
        let Ok(image) = ImageRef::parse(&name) else { continue };
        valid += 1;
        let full = image.canonical();
        assert!(full.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-/:@".contains(&b)));
        assert!(full.split('/').all(|part| !["", ".", ".."].contains(&part)), "{name:?}");
        assert!(image.tag().or(image.digest()).is_some(), "{name:?} would pull every tag");
        assert_eq!(ImageRef::parse(&full).as_ref(), Ok(&image), "{name:?}");
        assert_eq!(ImageRef::parse(&image.to_string()).as_ref(), Ok(&image), "{name:?}");
    }
    assert!(valid > 500, "the sample is lopsided: {valid}");
}

#[test]
fn image_errors_name_the_cause() {
    for (name, cause) in [
        ("", "empty"),
        ("Alpine", "lower case"),
        ("alpine:é", "contains 'é'"),
        ("alpine@sha256:abc", "sha256:"),
        (&format!("sha256:{}", "a".repeat(64)), "image id"),
        (&"a".repeat(300), "too long"),
    ] {
        assert_mentions(ImageRef::parse(name).unwrap_err(), &[cause]);
    }
    assert_eq!(ImageRef::parse("library/alpine").unwrap().to_string(), "alpine:latest");
}

#[test]
fn memory_units_are_powers_of_two_in_any_spelling() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..2000 {
        let (letter, shift) = rng.choice([("k", 10), ("M", 20), ("m", 20), ("G", 30)]).unwrap();
        let number = rng.u64(6144..1_000_000);
        let space = rng.choice(["", " "]).unwrap();
        let suffix = rng.choice(["", "b", "B", "iB"]).unwrap();
        let limit = MemoryLimit::parse(&format!("{number}{space}{letter}{suffix}")).unwrap();
        assert_eq!(limit.bytes(), number << shift);
        assert_eq!(MemoryLimit::parse(&limit.to_string()), Ok(limit));
    }
    assert_eq!(MemoryLimit::parse("1.5g").unwrap().to_string(), "1536m");
    assert_eq!(MemoryLimit::default().to_string(), "512m");
}

#[test]
fn no_memory_limit_means_unlimited() {
    for text in ["0", "512", "6291455", "0g"] {
        assert_mentions(MemoryLimit::parse(text).unwrap_err(), &["6m"]);
    }
    for text in ["", "lots", "-1", "m", "1,5g", "1e9", "inf", "1.2.3g", "1gg", "1ib"] {
        assert_mentions(MemoryLimit::parse(text).unwrap_err(), &["not a size"]);
    }
    assert_mentions(MemoryLimit::parse(&"9".repeat(400)).unwrap_err(), &["larger than"]);
    assert_eq!(MemoryLimit::parse("6m").unwrap().bytes(), 6 << 20);
}

#[test]
fn accepted_url_never_holds_a_password() {
    let pieces = ["me", ":pw@", "@", ":", "/", "example.com", "[::1]", "é", "-", "\\", "//"];
    let mut rng = Rng::with_seed(4);
    let mut valid = 0;
    for _ in 0..2000 {
        let scheme = rng.choice(["https://", "ssh://", "git://", ""]).unwrap();
        let url = format!("{scheme}{}", jumble(&mut rng, &pieces, 5));
        let body = format!("[connections.a]\nteam = 'a'\nurl = '{url}'");
        let Ok(policy) = parse(&body) else { continue };
        valid += 1;
        let kept = policy.connection("a").unwrap().0.url.as_str();
        let authority = kept.split_once("://").map_or(kept, |(_, rest)| rest);
        let authority = authority.split('/').next().unwrap();
        assert!(kept.starts_with('/') || !authority.contains(":pw@"), "{url:?} became {kept:?}");
    }
    assert!(valid > 100, "the sample is lopsided: {valid}");
}
