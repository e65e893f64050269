//! Images that come from a Docker engine, and what happens when the engine goes.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use sandstep_images::Prune;
use sandstep_testkit::{DockerProxy, Image, docker};

use crate::fake_registry::FakeRegistry;
use crate::fixture::{Fixture, assert_mentions, name, names_in};
use crate::layer::Layer;
use crate::test_image::TestImage;

fn saying(text: &str) -> String {
    Image::empty().file("/which", text).env("A", "b").build(&format!("store-{text}"))
}

fn with_the_engine() -> Fixture {
    Fixture::with_engine(Some(&format!("unix://{}", docker::socket().display())))
}

/// A second name in the engine, which is removed on drop.
struct Tag(String);

impl Tag {
    fn unique(label: &str) -> Self {
        Self(format!("sandstep-test/store-{label}:{}", std::process::id()))
    }

    fn point_at(&self, image: &str) {
        docker::run(&["tag", image, &self.0]);
    }
}

impl Drop for Tag {
    fn drop(&mut self) {
        let _ = Command::new("docker").args(["rmi", &self.0]).output();
    }
}

#[test]
fn an_engines_image_keeps_its_id_and_is_exported_once() {
    let tagged = saying("first");
    let store = with_the_engine();

    let image = store.local(&tagged).unwrap();

    assert_eq!(image.id, docker::inspect("image", &tagged).unwrap()["Id"]);
    assert_eq!(image.env, [("A".to_owned(), "b".to_owned())]);
    let file = store.root(&tagged).join("which");
    assert_eq!(fs::read_to_string(&file).unwrap(), "first");
    let inode = file.metadata().unwrap().ino();
    let alias = Tag::unique("alias");
    alias.point_at(&tagged);
    assert_eq!(store.root(&alias.0).join("which").metadata().unwrap().ino(), inode);
    assert_eq!(names_in(&store.images.roots_directory()).len(), 1);
}

#[test]
fn a_moved_or_removed_tag_is_noticed_at_once_and_a_loaded_name_wins() {
    let store = with_the_engine();
    let tag = Tag::unique("moved");
    for text in ["first", "second"] {
        tag.point_at(&saying(text));
        assert_eq!(store.which(&tag.0), text);
    }

    store.load(TestImage::saying("loaded").saved(&[&tag.0])).unwrap();
    assert_eq!(store.which(&tag.0), "loaded");
    store.runtime.block_on(store.manager().prune(Prune::Named(vec![name(&tag.0)]))).unwrap();
    assert_eq!(store.which(&tag.0), "second");

    docker::run(&["rmi", &tag.0]);
    assert!(store.local(&tag.0).is_none());
}

#[test]
fn an_engine_that_is_down_does_not_hand_its_names_to_a_registry() {
    let registry = FakeRegistry::start();
    let tag = Tag(registry.publish("1", &TestImage::saying("from the registry")));
    tag.point_at(&saying("first"));
    let mut engine = DockerProxy::start();
    engine.stop();
    let running = Fixture::with_engine(Some(&engine.host()));
    running.load(TestImage::saying("loaded").saved(&["loaded"])).unwrap();
    assert!(running.local(&tag.0).is_none());

    engine.resume();
    assert_eq!(running.which(&tag.0), "first");
    engine.stop();

    // The name outlasts the eviction of its image.
    let filler = TestImage::of([Layer::new().file("filler", vec![0; 2 << 20])]);
    running.load(filler.saved(&["filler"])).unwrap();
    running.limit_to("1m");
    running.runtime.block_on(running.images.trim()).unwrap();
    assert_eq!(names_in(&running.images.roots_directory()).len(), 2);

    let restarted = running.reopen(Some(&engine.host()));
    for store in [&running, &restarted] {
        let failure = store.runtime.block_on(store.images.local(&name(&tag.0))).unwrap_err();
        assert!(failure.is_retryable());
        assert_mentions(&failure.to_string(), "does not answer");
        assert_eq!(store.which("loaded"), "loaded");
    }
    assert!(running.pull(&tag.0).unwrap_err().retryable);
    assert!(registry.requests().is_empty());

    restarted
        .runtime
        .block_on(restarted.manager().prune(Prune::Named(vec![name(&tag.0)])))
        .unwrap();
    restarted.pull(&tag.0).unwrap();
    assert_eq!(restarted.which(&tag.0), "from the registry");
}

#[test]
fn an_image_that_is_too_large_is_refused_until_the_limit_is_raised() {
    let tagged = Image::empty().file("/large", vec![0; 2 << 20]).build("store-large");
    let store = with_the_engine();
    store.limit_to("1m");
    let failure = store.runtime.block_on(store.images.local(&name(&tagged))).unwrap_err();
    assert_mentions(&failure.to_string(), "raise images_bytes");
    assert!(!failure.is_retryable());

    store.limit_to("4m");
    assert!(store.local(&tagged).is_some());
}
