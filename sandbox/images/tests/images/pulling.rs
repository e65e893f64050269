//! Pulling from an honest registry, with no engine.

use std::fs;
use std::sync::{Arc, Barrier};

use sandstep_testkit::git::Authority;
use sandstep_testkit::net::Tinyproxy;
use sandstep_testkit::wait_for;
use serde_json::json;

use crate::fake_registry::{FakeRegistry, Reply};
use crate::fixture::{Fixture, assert_mentions, name, names_in};
use crate::layer::Layer;
use crate::test_image::{TestImage, digest_of, gzip, host_platform, zstd};

#[test]
fn an_index_gives_this_hosts_image_with_gzip_and_zstd_layers() {
    let mut ours = TestImage::of(["gzip", "plain", "zstd"].map(|name| Layer::new().file(name, "")));
    ours.layers = vec![gzip(&ours.layers[0]), ours.layers[1].clone(), zstd(&ours.layers[2])];
    let mut newer_processor = host_platform();
    newer_processor["variant"] = json!("v4");
    let others = [json!({"os": "unknown", "architecture": "unknown"}), newer_processor];
    let mut images = others.map(|platform| (platform, TestImage::saying("other"))).to_vec();
    images.push((host_platform(), ours.clone()));
    let registry = FakeRegistry::start();
    let mut index = json!(null);
    let by_tag = registry.publish_with("1", |blobs| {
        index = blobs.add_index(&images);
        index.clone()
    });
    let by_digest =
        format!("{}/team/tool@{}", registry.address(), index["digest"].as_str().unwrap());

    for asked in [&by_tag, &by_digest] {
        let store = Fixture::new();
        assert!(store.local(asked).is_none());
        store.pull(asked).unwrap();

        let image = store.local(asked).unwrap();
        assert_eq!(image.id, ours.id());
        assert_eq!(image.digests, [by_digest.as_str()]);
        assert_eq!(names_in(&store.root(&by_digest)), ["gzip", "plain", "zstd"]);
    }

    let elsewhere = registry.publish_with("2", |blobs| blobs.add_index(&images[..1]));
    assert_mentions(&Fixture::new().pull(&elsewhere).unwrap_err().cause, "no image for linux/");
}

#[test]
fn layers_are_downloaded_once_however_many_ask_and_whoever_gives_up() {
    let registry = FakeRegistry::start();
    let image = TestImage::saying("once");
    let tagged = registry.publish("1", &image);
    let layer = digest_of(&image.layers[0]);
    let count =
        |suffix: &str| registry.requests().iter().filter(|r| r.path.ends_with(suffix)).count();
    let gate = Arc::new(Barrier::new(2));
    let held = (layer.clone(), gate.clone());
    registry.before(move |request| {
        if request.path.ends_with(&held.0) {
            held.1.wait();
        }
        None
    });
    let first = Fixture::new();
    let second = first.reopen(None);
    let start_pull = |store: &Fixture| {
        let images = store.images.clone();
        let tagged = name(&tagged);
        store.runtime.spawn(async move { images.pull(&tagged).await })
    };

    let abandoned = start_pull(&first);
    wait_for(|| (count(&layer) == 1).then_some(()).ok_or("no layer was asked for".to_owned()));
    abandoned.abort();
    let waiting = [start_pull(&second), start_pull(&second)];
    wait_for(|| (count(&image.id()) == 2).then_some(()).ok_or("no second pull".to_owned()));
    gate.wait();

    for pull in waiting {
        second.runtime.block_on(pull).unwrap().unwrap();
    }
    assert_eq!(second.which(&tagged), "once");
    assert_eq!(count(&layer), 1);
}

#[test]
fn an_outage_is_retryable_and_a_refusal_is_not() {
    let registry = FakeRegistry::start();
    let tagged = registry.publish("1", &TestImage::saying("x"));
    let store = Fixture::new();
    for (status, retryable) in [(401, false), (403, false), (429, true), (503, true)] {
        registry.before(move |_| Some(Reply::new(status, "")));
        let failure = store.pull(&tagged).unwrap_err();
        assert_eq!(failure.retryable, retryable, "{}", failure.cause);
    }
    registry.before(|request| {
        let mut cut_short = Reply::new(200, "{");
        cut_short.missing_bytes = 100;
        request.path.contains("blobs").then_some(cut_short)
    });
    assert!(store.pull(&tagged).unwrap_err().retryable);

    registry.before(|_| None);
    let unknown = store.pull(&format!("{tagged}0")).unwrap_err();
    assert_mentions(&unknown.cause, "404 Not Found: manifest unknown");
    assert!(!unknown.retryable);
    store.pull(&tagged).unwrap();
}

#[test]
fn a_pull_uses_the_proxy_and_the_authority_of_the_policy_in_force() {
    let authority = Authority::generate();
    let registry = FakeRegistry::with_tls(Some(authority.acceptor("DNS:registry.example.com")));
    registry.publish("1", &TestImage::saying("proxied"));
    let proxy = Tinyproxy::start("127.0.0.1 registry.example.com other.example.com");
    let server = format!("registry.example.com:{}", registry.port());
    let tagged = format!("{server}/team/tool:1");
    let store = Fixture::new();
    fs::write(store.path("login"), Tinyproxy::LOGIN).unwrap();
    let with_proxy = format!("[network]\nproxy = {:?}\n", proxy.url());
    let with_login = format!("{with_proxy}proxy_auth_file = \"login\"\n");

    store.apply(&with_proxy);
    assert_mentions(&store.pull(&tagged).unwrap_err().cause, "check proxy_auth_file");
    store.apply(&with_login);
    assert_mentions(&store.pull(&tagged).unwrap_err().cause, "is not trusted");
    store.apply(&format!("{with_login}ca_file = {:?}", authority.ca_file()));
    let other_name = tagged.replace("registry.", "other.");
    assert_mentions(&store.pull(&other_name).unwrap_err().cause, "is not trusted");
    store.pull(&tagged).unwrap();

    assert_eq!(store.which(&tagged), "proxied");
    assert!(proxy.asked().contains(&format!("CONNECT {server}")));
}

#[test]
fn only_a_registry_on_loopback_may_speak_plain_http() {
    let plain = FakeRegistry::start();
    let on_loopback = plain.publish("1", &TestImage::saying("plain"));
    let authority = Authority::generate();
    let secure = FakeRegistry::with_tls(Some(authority.acceptor("IP:127.0.0.1")));
    let redirected = secure.publish("1", &TestImage::saying("plain"));
    let proxy = Tinyproxy::start("127.0.0.1 registry.example.com");
    let store = Fixture::new();
    fs::write(store.path("login"), Tinyproxy::LOGIN).unwrap();
    let network = format!("[network]\nproxy = {:?}\nproxy_auth_file = \"login\"\n", proxy.url());
    store.apply(&network);

    let by_name = on_loopback.replace("127.0.0.1", "registry.example.com");
    assert_mentions(&store.pull(&by_name).unwrap_err().cause, "TLS with registry.example.com");
    // This server answers plain HTTP too, but a certificate that fails is no reason to ask it so.
    assert_mentions(&store.pull(&redirected).unwrap_err().cause, "is not trusted");
    store.apply(&format!("{network}ca_file = {:?}", authority.ca_file()));
    let address = plain.address();
    secure
        .before(move |request| Some(Reply::redirect(&format!("http://{address}{}", request.path))));
    assert_mentions(&store.pull(&redirected).unwrap_err().cause, "without TLS");

    assert!(plain.requests().is_empty());
    store.pull(&on_loopback).unwrap();
}
