//! An honest image must come out as it does in Docker.

use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::process::{Gid, Uid, geteuid};
use sandstep_images::Prune;
use tar::EntryType;

use crate::fixture::{Fixture, names_in};
use crate::layer::{Layer, MODIFIED};

#[test]
fn modes_times_owners_and_hard_links_are_kept() {
    let store = Fixture::new();
    let layer = Layer::new()
        .directory("./", 0o700)
        .directory("./tmp/", 0o1777)
        .pax(&[("mtime", b"1700000000.25")])
        .entry(EntryType::Regular, "./tmp/tool", b"text", |header| {
            header.set_mode(0o750);
            header.set_uid(1234);
            header.set_gid(5678);
        })
        .hard_link("tmp/again", "./tmp/tool")
        .symlink("implied/link", "/tmp/tool");

    let root = store.unpack([layer]).unwrap();

    let status = |path: &str| fs::symlink_metadata(root.join(path)).unwrap();
    let modes = ["", "tmp", "tmp/tool", "implied"].map(|path| status(path).mode() & 0o7777);
    assert_eq!(modes, [0o755, 0o1777, 0o750, 0o755]);
    let tool = status("tmp/tool");
    assert_eq!((tool.mtime(), tool.mtime_nsec()), (1_700_000_000, 250_000_000));
    assert_eq!(["tmp", "implied/link"].map(|path| status(path).mtime()), [MODIFIED as i64; 2]);
    assert_eq!(status("tmp/again").ino(), tool.ino());
    if geteuid().is_root() {
        assert_eq!((tool.uid(), tool.gid()), (1234, 5678));
    } else {
        assert_eq!(tool.uid(), geteuid().as_raw());
    }
}

#[test]
fn a_later_layer_writes_through_the_links_of_a_merged_usr() {
    let store = Fixture::new();
    let base = Layer::new().directory("usr/lib", 0o755).symlink("lib", "usr/lib");
    let root = store.unpack([base, Layer::new().file("lib/libc.so", "code")]).unwrap();

    assert!(root.join("lib").is_symlink());
    assert_eq!(names_in(&root.join("usr/lib")), ["libc.so"]);
}

#[test]
fn whiteouts_remove_only_what_lower_layers_have() {
    let store = Fixture::new();
    let lower =
        Layer::new().file("gone/a", "").file("o/old", "").file("o/d/old", "").file("kept", "");
    let upper = Layer::new()
        .file(".wh.gone", "")
        .file("o/d/before", "")
        .file("o/.wh..wh..opq", "")
        .file("o/after", "")
        .file("new", "")
        .file(".wh.new", "")
        .file(".wh..wh.plnk/1.2", "");

    let root = store.unpack([lower, upper]).unwrap();

    assert_eq!(names_in(&root), ["kept", "new", "o"]);
    assert_eq!(names_in(&root.join("o")), ["after", "d"]);
    assert_eq!(names_in(&root.join("o/d")), ["before"]);
}

#[test]
fn replacing_a_file_leaves_its_other_hard_links_alone() {
    let store = Fixture::new();
    let lower = Layer::new().file("a", "old").hard_link("b", "a");
    let root = store.unpack([lower, Layer::new().file("a", "new")]).unwrap();

    assert_eq!(["a", "b"].map(|name| fs::read_to_string(root.join(name)).unwrap()), ["new", "old"]);
}

#[test]
fn an_ordinary_user_can_fill_and_remove_read_only_directories() {
    // The ids belong to this thread and to those that it starts, so no other test is affected.
    let test = std::thread::spawn(|| {
        if geteuid().is_root() {
            let gid = Gid::from_raw(65534);
            let uid = Uid::from_raw(65534);
            rustix::thread::set_thread_res_gid(gid, gid, gid).unwrap();
            rustix::thread::set_thread_res_uid(uid, uid, uid).unwrap();
        }
        let store = Fixture::new();
        let lower = Layer::new().directory("ro", 0o555).file("ro/old", "");
        let upper = Layer::new().file("ro/.wh.old", "").file("ro/new", "");
        let closed = Layer::new().directory("closed", 0).file("closed/inner/file", "");

        let root = store.unpack([lower, upper, closed]).unwrap();

        assert_eq!(names_in(&root.join("ro")), ["new"]);
        let modes = ["ro", "closed"].map(|name| root.join(name).metadata().unwrap().mode() & 0o777);
        assert_eq!(modes, [0o555, 0]);
        store.runtime.block_on(store.manager().prune(Prune::All)).unwrap();
        store.assert_is_empty();
    });
    test.join().unwrap();
}
