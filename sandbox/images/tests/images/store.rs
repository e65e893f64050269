//! The store's limit, its leases, and what it does after a crash.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use sandstep_images::{Images, Prune, Settings};

use crate::fake_registry::FakeRegistry;
use crate::fixture::{Fixture, assert_mentions, name, names_in};
use crate::layer::Layer;
use crate::test_image::{Blobs, TestImage};

/// Two of these fit in a store of 1 MiB, and three do not.
fn sized(text: &str) -> TestImage {
    TestImage::of([Layer::new().file("which", text).file("filler", vec![0; 400_000])])
}

fn three_published() -> (FakeRegistry, [String; 3]) {
    let registry = FakeRegistry::start();
    let names = ["a", "b", "c"].map(|tag| registry.publish(tag, &sized(tag)));
    (registry, names)
}

fn present<const N: usize>(store: &Fixture, names: &[String; N]) -> [bool; N] {
    names.each_ref().map(|name| store.local(name).is_some())
}

fn set_last_use(store: &Fixture, image: &str, seconds: u64) {
    let record = store.path("store/records").join(store.lease(image).name());
    let time = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
    fs::File::open(record).unwrap().set_modified(time).unwrap();
}

#[test]
fn the_least_recently_used_image_is_evicted() {
    let (_registry, names) = three_published();
    let store = Fixture::new();
    store.limit_to("1m");
    for (seconds, name) in [(1, &names[0]), (2, &names[1])] {
        store.pull(name).unwrap();
        set_last_use(&store, name, seconds);
    }

    store.local(&names[0]).unwrap();
    store.pull(&names[2]).unwrap();

    assert_eq!(present(&store, &names), [true, false, true]);
    assert_eq!(names_in(&store.images.roots_directory()).len(), 2);
}

#[test]
fn an_image_in_use_or_loaded_is_never_evicted() {
    let (_registry, names) = three_published();
    let store = Fixture::new();
    store.limit_to("1m");
    store.load(sized("loaded").saved(&["loaded"])).unwrap();
    store.pull(&names[0]).unwrap();
    let lease = store.reopen(None).lease(&names[0]);

    let refusal = store.pull(&names[1]).unwrap_err();
    assert_mentions(&refusal.cause, "leave no room");
    assert!(refusal.retryable);
    let pruned = store.runtime.block_on(store.manager().prune(Prune::Fetchable)).unwrap();
    assert_eq!((pruned.removed.len(), pruned.in_use.len()), (0, 1));
    assert_eq!(store.which(&names[0]), "a");

    drop(lease);
    store.pull(&names[1]).unwrap();
    assert_eq!(present(&store, &names), [false, true, false]);
    assert_eq!(store.which("loaded"), "loaded");
}

#[test]
fn a_sweep_applies_a_lowered_limit_and_a_stale_image_gets_no_lease() {
    let (_registry, names) = three_published();
    let store = Fixture::new();
    names.iter().for_each(|name| store.pull(name).unwrap());
    let oldest = store.local(&names[1]).unwrap();
    set_last_use(&store, &names[1], 1);

    store.limit_to("1m");
    store.runtime.block_on(store.images.trim()).unwrap();

    assert_eq!(present(&store, &names), [true, false, true]);
    assert!(store.runtime.block_on(store.images.lease(&oldest)).unwrap_err().is_retryable());
}

#[test]
fn pruning_a_name_removes_the_image_with_its_last_tag() {
    let mut blobs = Blobs::default();
    let entry = blobs.add_image(&TestImage::saying("x"));
    let store = Fixture::new();
    for tag in ["tool:1", "tool:2"] {
        store.load(blobs.layout(&entry, tag).finish()).unwrap();
    }
    let prune =
        |text| store.runtime.block_on(store.manager().prune(Prune::Named(vec![name(text)])));

    assert!(prune("tool:1").unwrap().removed.is_empty());
    assert_eq!(prune("tool:1").unwrap().unknown, [name("tool:1")]);
    assert_eq!(store.which("tool:2"), "x");
    assert_eq!(prune("tool:2").unwrap().removed.len(), 1);
    store.assert_is_empty();
}

#[test]
fn what_a_crash_leaves_is_never_used_and_is_cleared() {
    let image = TestImage::saying("whole");
    let store = Fixture::new();
    store.load(image.saved(&["tool"])).unwrap();
    let root = store.root("tool");
    // A process died while it removed this image, and another while it unpacked one.
    fs::remove_file(store.path("store/records").join(root.file_name().unwrap())).unwrap();
    fs::remove_file(root.join("which")).unwrap();
    fs::create_dir_all(store.path("store/scratch/dead/root/half")).unwrap();
    fs::write(store.path("store/claims/dead"), "").unwrap();
    fs::create_dir(store.path("store/scratch/living")).unwrap();
    let living = fs::File::open(store.path("store/scratch/living")).unwrap();
    living.lock().unwrap();

    assert!(store.local("tool").is_none());
    store.runtime.block_on(store.images.trim()).unwrap();

    let left = ["roots", "scratch", "claims"].map(|part| names_in(&store.path("store").join(part)));
    assert_eq!(left.concat(), ["living"]);
    store.load(image.saved(&["tool"])).unwrap();
    assert_eq!(store.which("tool"), "whole");
}

#[test]
fn the_empty_image_has_a_root_with_no_files() {
    let store = Fixture::new();
    let image = store.runtime.block_on(store.images.empty()).unwrap();
    let lease = store.runtime.block_on(store.images.lease(&image)).unwrap();

    assert_eq!(names_in(&store.images.roots_directory().join(lease.name())), [""; 0]);
}

#[test]
fn a_store_is_closed_to_others_and_takes_over_no_other_directory() {
    let fixture = Fixture::new();
    let open = |directory: &Path| {
        let settings = Settings { directory: directory.into(), runner_id: "t".into() };
        let opened = fixture.runtime.block_on(Images::open_with_engine(settings, None));
        opened.map(drop).map_err(|error| error.to_string())
    };
    let store = fixture.path("store");
    fs::set_permissions(&store, fs::Permissions::from_mode(0o755)).unwrap();
    open(&store).unwrap();
    assert_eq!(store.metadata().unwrap().mode() & 0o777, 0o700);

    assert_mentions(&open(&fixture.path("")).unwrap_err(), "it holds other files");
    fs::write(store.join("format"), "2\n").unwrap();
    assert_mentions(&open(&store).unwrap_err(), "it has format \"2\"");

    let theirs = fixture.path("theirs");
    if rustix::process::geteuid().is_root() {
        fs::create_dir(&theirs).unwrap();
        std::os::unix::fs::chown(&theirs, Some(65534), None).unwrap();
    } else {
        std::os::unix::fs::symlink("/usr", &theirs).unwrap();
    }
    assert_mentions(&open(&theirs).unwrap_err(), "it belongs to uid");
}

#[test]
fn an_image_whose_tag_is_loaded_again_stays_for_a_pin_until_its_digest_is_pruned() {
    let store = Fixture::new();
    let load = |text| {
        let mut blobs = Blobs::default();
        let entry = blobs.add_image(&TestImage::saying(text));
        store.load(blobs.layout(&entry, "team/tool:1").finish()).unwrap().remove(0).kept_as
    };
    assert_eq!(load("old"), None);
    let pinned = load("new").unwrap();
    assert_eq!(store.which(&pinned), "old");

    store.runtime.block_on(store.manager().prune(Prune::Named(vec![name(&pinned)]))).unwrap();

    assert_eq!(names_in(&store.images.roots_directory()).len(), 1);
    assert_eq!(store.which("team/tool:1"), "new");
}
