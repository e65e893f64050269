//! A layer must not reach outside its root, leave anything dangerous in it, or pass a limit.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use tar::EntryType;

use crate::fixture::{Fixture, assert_mentions, names_in};
use crate::layer::Layer;
use crate::test_image::{TestImage, gzip, zstd};

/// Runs each attack with the path of a directory beside the store, and checks that it is untouched.
fn outside_is_untouched_by(attack: impl Fn(&str) -> Vec<Layer>) -> Result<Vec<String>, String> {
    let store = Fixture::new();
    let outside = store.path("outside");
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("victim"), "intact").unwrap();
    fs::set_permissions(outside.join("victim"), fs::Permissions::from_mode(0o600)).unwrap();
    let state = || {
        [outside.clone(), outside.join("victim")].map(|path| {
            let status = path.metadata().unwrap();
            (status.mode(), status.nlink(), status.mtime(), status.ctime(), status.ctime_nsec())
        })
    };
    let before = state();

    let root = store.unpack(attack(outside.to_str().unwrap()));

    assert_eq!(names_in(&outside), ["victim"]);
    assert_eq!(fs::read_to_string(outside.join("victim")).unwrap(), "intact");
    assert_eq!(state(), before);
    root.map(|root| names_in(&root))
}

#[track_caller]
fn refusal_of(layer: Layer) -> String {
    let store = Fixture::new();
    store.limit_to("4m");
    let refusal = store.unpack([layer]).unwrap_err();
    store.assert_is_empty();
    refusal
}

#[test]
fn a_symbolic_link_does_not_lead_out_of_the_root() {
    let same_layer = outside_is_untouched_by(|outside| {
        vec![Layer::new().symlink("out", outside).file("out/victim", "x").file("out/new", "x")]
    });
    assert_eq!(same_layer.unwrap(), ["dev", "out"]);

    // From the tree in its scratch directory, this is the way up to the directory beside the store.
    let later_layer = outside_is_untouched_by(|_| {
        let link = Layer::new().symlink("up", "../../../../outside");
        vec![link, Layer::new().file("up/victim", "x").directory("up/new", 0o777)]
    });
    assert_eq!(later_layer.unwrap(), ["outside", "up"]);

    let absolute = outside_is_untouched_by(|outside| {
        vec![Layer::new().file(&format!("{outside}/victim"), "x")]
    });
    assert_eq!(absolute.unwrap(), ["dev"]);
}

#[test]
fn an_entry_replaces_a_link_and_is_not_written_through_it() {
    let names = outside_is_untouched_by(|outside| {
        let links = Layer::new()
            .symlink("file", &format!("{outside}/victim"))
            .symlink("directory", outside)
            .directory("was-directory", 0o777)
            .symlink("was-directory", outside);
        vec![links, Layer::new().file("file", "x").directory("directory", 0o777)]
    });
    assert_eq!(names.unwrap(), ["directory", "file", "was-directory"]);
}

#[test]
fn a_hard_link_reaches_no_file_outside_the_root() {
    for target in ["out/victim", "OUTSIDE/victim", "../../../../outside/victim"] {
        let outcome = outside_is_untouched_by(|outside| {
            let target = target.replace("OUTSIDE", outside);
            vec![Layer::new().symlink("out", outside).hard_link("stolen", &target)]
        });
        assert_mentions(&outcome.unwrap_err(), "its entry");
    }
    let to_a_link = outside_is_untouched_by(|outside| {
        vec![Layer::new().symlink("link", &format!("{outside}/victim")).hard_link("again", "link")]
    });
    assert_eq!(to_a_link.unwrap(), ["again", "link"]);
}

#[test]
fn a_whiteout_removes_nothing_outside_the_root() {
    let names = outside_is_untouched_by(|outside| {
        let links =
            Layer::new().symlink("a", outside).symlink("b", outside).symlink("c/d", outside);
        let whiteouts =
            Layer::new().file("a/.wh.victim", "").file("a/.wh..wh..opq", "").file(".wh.b", "");
        vec![links, whiteouts.file(".wh.c", "")]
    });
    assert_eq!(names.unwrap(), ["a"]);

    for name in [".wh.", ".wh..", ".wh...", "a/.wh..."] {
        assert_mentions(&refusal_of(Layer::new().file(name, "")), "is a whiteout of no file");
    }
}

#[test]
fn impossible_entries_are_refused_by_name() {
    let new = Layer::new;
    let with_content = new().entry(EntryType::Directory, "a", b"hidden", |_| {});
    let no_owner = new().entry(EntryType::Regular, "a", b"", |h| h.set_uid(u32::MAX.into()));
    for (layer, cause) in [
        (new().file("../escape", ""), "has \"..\" in its path"),
        (new().file("a/../../escape", ""), "has \"..\" in its path"),
        (new().file("a\0b", ""), "impossible name"),
        (new().file(&"n".repeat(256), ""), "impossible name"),
        (new().symlink("a", &"n".repeat(256)).file("a/b", ""), "impossible name"),
        (new().symlink("a", &"n/".repeat(3000)), "impossible target"),
        (new().symlink("a", "b").symlink("b", "a").file("a/file", ""), "too many links"),
        (new().file("a", "").file("a/b", ""), "is a file"),
        (new().directory("a", 0o755).hard_link("b", "a"), "hard link to no file"),
        (new().entry(EntryType::new(b'Z'), "a", b"", |_| {}), "unknown type"),
        (with_content, "is no file, yet has content"),
        (no_owner, "owner is out of range"),
        (new().pax(&[("path", b"a"), ("path", b"b")]).file("c", ""), "ambiguous PAX path"),
        (new().pax(&[("comment", b"\n11 path=ab\n")]).file("c", ""), "ambiguous PAX path"),
        (new().pax(&[("comment", b"\n"), ("size", b"0")]).file("c", "x"), "ambiguous PAX size"),
    ] {
        assert_mentions(&refusal_of(layer), cause);
    }
    let control = new().file(&"n".repeat(255), "").file("..a/b..", "");
    let control = control.pax(&[("comment", b"two\nlines")]).file("c", "");
    assert!(Fixture::new().unpack([control]).is_ok());
}

#[test]
fn devices_fifos_setuid_bits_and_extended_attributes_are_dropped() {
    let store = Fixture::new();
    let device = |header: &mut tar::Header| {
        header.set_device_major(1).unwrap();
        header.set_device_minor(3).unwrap();
    };
    let upper = Layer::new()
        .entry(EntryType::Char, "was-a-file", b"", device)
        .entry(EntryType::Block, "disk", b"", device)
        .entry(EntryType::Fifo, "pipe", b"", |_| {})
        .hard_link("disk-again", "disk")
        .pax(&[("SCHILY.xattr.trusted.overlay.redirect", b"/x"), ("SCHILY.xattr.user.a", b"1\n2")])
        .entry(EntryType::Regular, "su", b"", |header| header.set_mode(0o6755));

    let root = store.unpack([Layer::new().file("was-a-file", ""), upper]).unwrap();

    assert_eq!(names_in(&root), ["su"]);
    assert_eq!(root.join("su").metadata().unwrap().mode() & 0o7777, 0o755);
    let mut attributes = [0; 1024];
    let length = rustix::fs::listxattr(root.join("su"), &mut attributes[..]).unwrap();
    assert!(!String::from_utf8_lossy(&attributes[..length]).contains("overlay"));
}

#[test]
fn directories_are_nested_128_deep_at_most() {
    let nested = |depth| Layer::new().file(&format!("{}file", "d/".repeat(depth)), "");
    assert!(Fixture::new().unpack([nested(128)]).is_ok());
    assert_mentions(&refusal_of(nested(129)), "more than 128 directories deep");

    let by_a_link = nested(100).symlink("deep", &"d/".repeat(100));
    let by_a_link = by_a_link.file(&format!("deep/{}file", "e/".repeat(29)), "");
    assert_mentions(&refusal_of(by_a_link), "more than 128 directories deep");
}

#[test]
fn a_huge_header_is_not_read_into_memory() {
    let comment = |bytes| Layer::new().pax(&[("comment", &vec![b'x'; bytes])]).file("a", "");
    assert!(Fixture::new().unpack([comment(900 << 10)]).is_ok());
    assert_mentions(&refusal_of(comment(2 << 20)), "more than 1 MiB of headers");
    assert_mentions(&refusal_of(Layer::new().file(&"n".repeat(2 << 20), "")), "1 MiB of headers");
}

#[test]
fn a_sparse_file_counts_with_its_holes() {
    let sparse = |size: u64| {
        Layer::new().entry(EntryType::GNUSparse, "sparse", b"end", |header| {
            let gnu = header.as_gnu_mut().unwrap();
            gnu.sparse[0].set_offset(size - 3);
            gnu.sparse[0].set_length(3);
            gnu.set_real_size(size);
        })
    };
    let store = Fixture::new();
    let root = store.unpack([sparse(5)]).unwrap();
    assert_eq!(fs::read(root.join("sparse")).unwrap(), b"\0\0end");

    assert_mentions(&refusal_of(sparse(1 << 50)), "limit of 4194304 bytes");
    let in_pax = Layer::new().pax(&[("GNU.sparse.major", b"1")]).file("a", "");
    assert_mentions(&refusal_of(in_pax), "sparse files in the PAX format");
}

#[test]
fn a_small_download_cannot_unpack_past_the_limit() {
    let zeros = vec![0; 2 << 20];
    let many_files = (0..300).fold(Layer::new(), |layer, n| layer.file(&n.to_string(), ""));
    let implied =
        (0..3).fold(Layer::new(), |layer, n| layer.file(&format!("{n}/").repeat(100), ""));
    let long_headers =
        (0..4).fold(Layer::new(), |layer, _| layer.pax(&[("c", &zeros[..500_000])]).file("a", ""));
    let mut padded = TestImage::of([Layer::new()]);
    padded.layers[0].extend(&zeros);
    let bombs = [
        TestImage::of([Layer::new().file("big", &zeros)]),
        TestImage::of([Layer::new().file(".wh.unused", &zeros)]),
        TestImage::of([0, 1].map(|n| Layer::new().file(&n.to_string(), &zeros[..600_000]))),
        TestImage::of([many_files]),
        TestImage::of([implied]),
        TestImage::of([long_headers]),
        padded,
    ];
    let store = Fixture::new();
    store.limit_to("1m");
    for (index, mut bomb) in bombs.into_iter().enumerate() {
        let compress = if index == 0 { gzip } else { zstd };
        bomb.layers = bomb.layers.iter().map(|layer| compress(layer)).collect();
        assert_mentions(&store.load(bomb.saved(&["bomb"])).unwrap_err(), "raise images_bytes");
        store.assert_is_empty();
    }
    assert_mentions(&store.load(zstd(&zeros)).unwrap_err(), "raise images_bytes");
    assert!(store.unpack([Layer::new().file("fits", &zeros[..900_000])]).is_ok());
}

#[test]
fn no_damage_to_a_layer_causes_a_panic_or_leaves_files_behind() {
    let sound = Layer::new().directory("d", 0o755).pax(&[("mtime", b"1.5")]).file("d/f", "text");
    let sound = sound.symlink("l", "d").hard_link("l/h", "d/f").file("d/.wh.x", "").finish();
    let store = Fixture::new();
    let mut random = fastrand::Rng::with_seed(16);
    let mut accepted = 0;
    for _ in 0..300 {
        let mut layer = sound.clone();
        let block = random.usize(..layer.len() / 512) * 512;
        for _ in 0..random.usize(1..4) {
            let offset =
                random.choice([0, 1, 100, 108, 124, 134, 136, 156, 157, 257, 482]).unwrap();
            layer[block + offset] = random.choice(*b"\0./01257LKSxg \x80\xff").unwrap();
        }
        let mut header = tar::Header::from_byte_slice(&layer[block..block + 512]).clone();
        header.set_cksum();
        layer[block..block + 512].copy_from_slice(header.as_bytes());
        let mut image = TestImage::of([]);
        image.config["rootfs"]["diff_ids"] = vec![crate::test_image::digest_of(&layer)].into();
        image.layers = vec![layer];

        match store.load(image.saved(&["damaged"])) {
            Ok(_) => accepted += 1,
            Err(refusal) => assert!(!refusal.contains("cannot write"), "{refusal}"),
        }
        assert_eq!(names_in(&store.path("store/scratch")), [""; 0]);
    }
    assert!((30..270).contains(&accepted), "{accepted}");
}
