//! Loading `docker save` and OCI archives.

use serde_json::json;

use crate::fixture::{Fixture, assert_mentions};
use crate::layer::Layer;
use crate::test_image::{Blobs, TestImage, digest_of, gzip, host_platform, zstd};

#[test]
fn a_saved_image_loads_plain_or_compressed_and_has_no_digest() {
    let repeated = || Layer::new().file("which", "saved");
    let image = TestImage::of([repeated(), Layer::new().file("which", "between"), repeated()]);
    let archive = image.saved(&["tool:1", "registry.example.com/tool:2"]);
    for archive in [gzip(&archive), zstd(&archive), archive] {
        let store = Fixture::new();
        assert_eq!(store.load(archive).unwrap().len(), 2);

        let found = store.local("tool:1").unwrap();
        assert_eq!(found.id, image.id());
        assert_eq!(found.digests, [""; 0]);
        assert_eq!(found.env, [("FROM".to_owned(), "config".to_owned())]);
        assert_eq!(found.entrypoint, ["sh"]);
        assert_eq!(store.which("registry.example.com/tool:2"), "saved");
        assert!(store.local("tool:2").is_none());
    }
}

#[test]
fn an_oci_archive_gives_this_hosts_image_the_digest_of_its_index() {
    let mut blobs = Blobs::default();
    let other = json!({"os": "linux", "architecture": "s390x"});
    let index = blobs.add_index(&[
        (other, TestImage::saying("other")),
        (host_platform(), TestImage::saying("ours")),
    ]);
    let pinned = format!("team/tool@{}", index["digest"].as_str().unwrap());
    let store = Fixture::new();

    store.load(blobs.layout(&index, "team/tool:1").finish()).unwrap();

    assert_eq!(store.local("team/tool:1").unwrap().digests, [pinned.as_str()]);
    assert_eq!(store.which(&pinned), "ours");
    assert_eq!(store.which(&pinned.replace('@', ":any@")), "ours");
    assert!(store.local(&pinned.replace("team/", "other/")).is_none());
}

#[test]
fn an_archive_cannot_claim_a_digest_that_its_content_does_not_have() {
    let mut blobs = Blobs::default();
    let honest = TestImage::saying("honest");
    let forged = TestImage::saying("forged");
    let manifest = blobs.manifest_of(&honest);
    let honest_entry = blobs.add_image(&honest);
    let forged_entry = blobs.add_image(&forged);
    let pinned = format!("tool@{}", honest_entry["digest"].as_str().unwrap());
    let store = Fixture::new();

    let by_name = [forged.saved(&[&pinned]), blobs.layout(&forged_entry, &pinned).finish()];
    for archive in by_name {
        assert_mentions(&store.load(archive).unwrap_err(), "no manifest with the digest");
    }
    let renamed = store.load_as(forged.saved(&[]), Some(&pinned));
    assert_mentions(&renamed.unwrap_err(), "no manifest with the digest");
    for (part, forgery) in [
        (&honest_entry, blobs.clone().content(&forged_entry).clone()),
        (&manifest["config"], forged.config.to_string().into_bytes()),
        (&manifest["layers"][0], forged.layers[0].clone()),
        // The same files, but not the same bytes.
        (&manifest["layers"][0], gzip(&honest.layers[0])),
    ] {
        let mut spoilt = blobs.clone();
        *spoilt.content(part) = forgery;
        let refusal = store.load(spoilt.layout(&honest_entry, &pinned).finish()).unwrap_err();
        assert_mentions(&refusal, "has the digest");
    }
    store.assert_is_empty();

    store.load(blobs.layout(&honest_entry, &pinned).finish()).unwrap();
    assert_eq!(store.which(&pinned), "honest");
}

#[test]
fn an_archive_cannot_put_other_files_behind_an_images_id() {
    let mut forged = TestImage::saying("honest");
    forged.layers = TestImage::saying("forged").layers;
    let store = Fixture::new();

    assert_mentions(&store.load(forged.saved(&["tool"])).unwrap_err(), "layer has the digest");
    forged.layers.clear();
    assert_mentions(&store.load(forged.saved(&["tool"])).unwrap_err(), "lists 0 layers");
    store.assert_is_empty();
}

#[test]
fn an_archive_in_both_formats_is_read_by_its_manifests() {
    let image = TestImage::saying("both");
    let mut blobs = Blobs::default();
    let entry = blobs.add_image(&image);
    let path = |digest: String| format!("blobs/{}", digest.replace(':', "/"));
    let layers = [path(digest_of(&image.layers[0]))];
    let saved = json!([{"Config": path(image.id()), "RepoTags": ["tool:1"], "Layers": layers}]);
    let store = Fixture::new();

    store
        .load(blobs.layout(&entry, "tool:1").file("manifest.json", saved.to_string()).finish())
        .unwrap();

    assert_eq!(store.local("tool:1").unwrap().digests.len(), 1);
}

#[test]
fn an_image_without_a_name_needs_one_and_a_moved_name_is_reported() {
    let mut blobs = Blobs::default();
    let entry = blobs.add_image(&TestImage::saying("first"));
    let only_a_tag = || blobs.layout(&entry, "latest").finish();
    let store = Fixture::new();

    assert_mentions(&store.load(only_a_tag()).unwrap_err(), "give one with --name");
    assert_eq!(store.load_as(only_a_tag(), Some("tool")).unwrap()[0].replaced, None);
    assert_eq!(store.which("tool"), "first");

    let loaded = store.reopen(None).load(TestImage::saying("second").saved(&["tool"])).unwrap();
    assert_eq!(loaded[0].replaced, Some(TestImage::saying("first").id()));
    assert_eq!(store.which("tool"), "second");
}

#[test]
fn what_is_not_a_usable_archive_is_refused_with_the_cause() {
    let with_config = |key: &str, value| {
        let mut image = TestImage::saying("x");
        image.config[key] = value;
        image.saved(&["tool"])
    };
    let sound = TestImage::saying("x").saved(&["tool"]);
    let linked =
        Layer::new().symlink("c", "/etc/hostname").file("manifest.json", r#"[{"Config":"c"}]"#);
    let store = Fixture::new();
    for (archive, cause) in [
        (Vec::new(), "holds no image"),
        (Layer::new().file("bin/sh", "").finish(), "holds no image"),
        (b"some text\n".repeat(100), "cannot be read"),
        (b"\xfd7zXZ\0 and so on".to_vec(), "use gzip or zstd"),
        (gzip(&sound)[..200].to_vec(), "cannot be read"),
        (linked.finish(), "lacks \"c\""),
        (TestImage::saying("x").saved(&["Not A Name"]), "not a valid image name"),
        (with_config("os", json!("windows")), "not for Linux"),
        (with_config("config", json!({"Volumes": {"../x": {}}})), "its VOLUME"),
        (with_config("history", json!("x".repeat(4 << 20))), "larger than 4 MiB"),
        (with_config("rootfs", json!({"diff_ids": vec![digest_of(b""); 257]})), "256 layers"),
    ] {
        assert_mentions(&store.load(archive).unwrap_err(), cause);
    }
    store.assert_is_empty();
    store.load(sound).unwrap();
}
