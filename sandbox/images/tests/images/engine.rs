//! Images that come from a Docker engine.

use std::fs;

use sandstep_images::{Images, Settings};
use sandstep_policy::ImageRef;
use sandstep_testkit::Image;

#[tokio::test]
async fn an_image_of_the_engine_is_unpacked() {
    let directory = tempfile::tempdir().unwrap();
    let settings = Settings { directory: directory.path().into(), runner_id: "test".into() };
    let images = Images::open(settings).await.unwrap();
    let name = Image::empty().file("/etc/greeting", "hello").env("A", "b").build("export");

    let image = images.local(&ImageRef::parse(&name).unwrap()).await.unwrap().unwrap();

    let lease = images.lease(&image).await.unwrap();
    let root = images.roots_directory().join(lease.name());
    assert_eq!(fs::read_to_string(root.join("etc/greeting")).unwrap(), "hello");
    images.lease(&images.empty().await.unwrap()).await.unwrap();
    images.trim().await.unwrap();
}
