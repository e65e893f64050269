//! A registry cannot pass off other content, exhaust the runner, or send it to other servers.

use std::sync::{Arc, RwLock};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::timeout;

use crate::fake_registry::{FakeRegistry, Reply};
use crate::fixture::{Fixture, assert_mentions, name};
use crate::test_image::{Blobs, TestImage, digest_of, gzip, host_platform};

#[track_caller]
fn refusal_of(name: &str) -> String {
    let store = Fixture::new();
    store.limit_to("1m");
    let refusal = store.pull(name).unwrap_err();
    assert!(!refusal.retryable, "{}", refusal.cause);
    store.assert_is_empty();
    refusal.cause
}

#[test]
fn every_digest_is_verified() {
    let honest = TestImage::saying("honest");
    let mut blobs = Blobs::default();
    let manifest = blobs.manifest_of(&honest);
    let entry = blobs.add_image(&honest);
    let index = blobs.add_index(&[(host_platform(), honest.clone())]);
    let registry = FakeRegistry::start();
    let pinned = format!("{}/tool@{}", registry.address(), index["digest"].as_str().unwrap());

    // Each change leaves the part's meaning as it was, so only its digest can give it away.
    for part in [&index, &entry, &manifest["config"], &manifest["layers"][0]] {
        let mut spoilt = blobs.clone();
        let content = spoilt.content(part);
        *content = match content[0] {
            b'{' => [b" ", &content[..]].concat(),
            _ => gzip(content),
        };
        registry.state.lock().unwrap().blobs = spoilt;
        assert_mentions(&refusal_of(&pinned), "has the digest");
    }
    let forged = TestImage { layers: TestImage::saying("forged").layers, ..honest };
    assert_mentions(
        &refusal_of(&registry.publish("1", &forged)),
        "uncompressed layer has the digest",
    );

    registry.state.lock().unwrap().blobs = blobs;
    Fixture::new().pull(&pinned).unwrap();
}

#[test]
fn manifests_configurations_and_layers_are_bounded() {
    let registry = FakeRegistry::start();
    let with_manifest = |change: &dyn Fn(&mut Value)| {
        registry.publish_with("1", |blobs| {
            let mut manifest = blobs.manifest_of(&TestImage::saying("x"));
            change(&mut manifest);
            blobs.add(manifest.to_string())
        })
    };
    let huge = json!("x".repeat(4 << 20));
    for (pointer, value, cause) in [
        ("/schemaVersion", huge.clone(), "its manifest is larger than 4194304 bytes"),
        ("/layers/0/size", json!(u64::MAX), "raise images_bytes"),
        ("/layers/0/size", json!(10), "larger than its manifest says"),
        ("/layers/0/digest", json!("sha256:../../../../x"), "not a SHA-256 digest"),
        ("/config", json!(null), "neither that of one image nor an index"),
    ] {
        let name =
            with_manifest(&|manifest| *manifest.pointer_mut(pointer).unwrap() = value.clone());
        assert_mentions(&refusal_of(&name), cause);
    }
    let both = with_manifest(&|manifest| manifest["manifests"] = json!([]));
    assert_mentions(&refusal_of(&both), "neither that of one image nor an index");

    let mut image = TestImage::saying("x");
    image.config["history"] = huge;
    assert_mentions(&refusal_of(&registry.publish("1", &image)), "larger than 4194304 bytes");
    Fixture::new().pull(&with_manifest(&|_| {})).unwrap();
}

#[test]
fn indexes_and_redirects_cannot_go_on_for_ever() {
    let registry = FakeRegistry::start();
    let nested = |depth| {
        registry.publish_with("1", |blobs| {
            let image = blobs.add_image(&TestImage::saying("x"));
            (0..depth).fold(image, |inner, _| blobs.add(json!({"manifests": [inner]}).to_string()))
        })
    };
    assert_mentions(&refusal_of(&nested(3)), "nested too deeply");
    Fixture::new().pull(&nested(2)).unwrap();

    registry.before(|request| Some(Reply::redirect(&request.path)));
    assert_mentions(&refusal_of(&nested(0)), "more than 10 redirects");
}

#[test]
fn a_foreign_layers_url_is_not_fetched() {
    let image = TestImage::saying("foreign");
    let elsewhere = FakeRegistry::start();
    elsewhere.publish("1", &image);
    let registry = FakeRegistry::start();
    let name = registry.publish_with("1", |blobs| {
        let mut manifest = blobs.manifest_of(&image);
        let digest = manifest["layers"][0]["digest"].as_str().unwrap().to_owned();
        manifest["layers"][0]["urls"] = json!([format!("http://{}/{digest}", elsewhere.address())]);
        blobs.0.remove(&digest);
        blobs.add(manifest.to_string())
    });

    assert_mentions(&refusal_of(&name), "404");
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn only_the_settings_that_a_sandbox_uses_are_kept_and_they_count_towards_the_limit() {
    let registry = FakeRegistry::start();
    let with_settings = |settings: Value| {
        let mut image = TestImage::of([]);
        image.config["config"] = settings;
        registry.publish("1", &image)
    };
    let variable = |bytes: usize| json!({"Env": [format!("A={}", "a".repeat(bytes))]});
    assert_mentions(&refusal_of(&with_settings(variable(300_000))), "more than 256 KiB");

    for (settings, counts_for) in
        [(variable(200_000), 200_000..210_000), (json!({"Other": vec![0; 400_000]}), 4096..5000)]
    {
        let store = Fixture::new();
        store.pull(&with_settings(settings)).unwrap();
        let bytes = store.runtime.block_on(store.manager().list()).unwrap()[0].bytes;
        assert!(counts_for.contains(&bytes), "{bytes}");
    }
}

#[test]
fn slow_pulls_that_nobody_waits_for_give_way_to_another() {
    let honest = TestImage::saying("honest");
    let slow = FakeRegistry::start();
    let hold = Arc::new(RwLock::new(()));
    let _held = hold.write().unwrap();
    let layer = digest_of(&honest.layers[0]);
    let gate = hold.clone();
    slow.before(move |request| {
        if request.path.ends_with(&layer) {
            drop(gate.read());
        }
        None
    });

    // Each of these offers the honest image's id, and never sends its layer.
    let store = Fixture::new();
    for tag in ["1", "2", "3", "4"] {
        let image = name(&slow.publish(tag, &honest));
        let given_up =
            async { timeout(Duration::from_millis(50), store.images.pull(&image)).await };
        assert!(store.runtime.block_on(given_up).is_err());
    }

    let registry = FakeRegistry::start();
    let image = name(&registry.publish("1", &honest));
    let pulled = async { timeout(Duration::from_secs(30), store.images.pull(&image)).await };
    store.runtime.block_on(pulled).unwrap().unwrap();
}
