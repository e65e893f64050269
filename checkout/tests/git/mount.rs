//! Mounting a checkout that is an overlay, with the options that a sandbox gets.

use std::cell::Cell;
use std::ffi::CString;
use std::fs;
use std::path::{Path, PathBuf};

use nix::sched::{CloneFlags, unshare};
use rustix::fs::{Mode, OFlags};
use rustix::mount::{
    MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_change, unmount,
};
use sandstep_sandbox::{LowerLayers, OVERLAY_OPTIONS, Overlay};

/// Gives this test's thread its own mounts, so that not even a killed test leaves one behind.
pub fn enter_own_mount_namespace() {
    thread_local!(static HAS_ENTERED: Cell<bool> = const { Cell::new(false) });
    if !HAS_ENTERED.replace(true) {
        unshare(CloneFlags::CLONE_NEWNS).expect("these tests mount overlays; run them as root");
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
    }
}

pub struct MountedOverlay {
    pub dir: PathBuf,
    pub overlay: Overlay,
}

impl MountedOverlay {
    pub fn new(layers_dir: &Path, lower: LowerLayers, upper: &Path) -> Self {
        let dir = upper.with_extension("merged");
        let work = upper.with_extension("work");
        fs::create_dir(&dir).unwrap();
        fs::create_dir(&work).unwrap();

        let path_of = |name| layers_dir.join(name).display().to_string();
        let layers: Vec<String> = lower.names.iter().map(path_of).collect();
        let mut options = vec![
            format!("lowerdir={}", layers.join(":")),
            format!("upperdir={}", upper.display()),
            format!("workdir={}", work.display()),
        ];
        for (name, value) in OVERLAY_OPTIONS {
            options.push(if value.is_empty() { name.into() } else { format!("{name}={value}") });
        }
        let options = CString::new(options.join(",")).unwrap();
        mount("overlay", &dir, "overlay", MountFlags::empty(), options.as_c_str()).unwrap();

        let merged = rustix::fs::open(&dir, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).unwrap();
        Self { dir, overlay: Overlay::without_a_sandbox(merged, upper.to_owned(), lower) }
    }
}

impl Drop for MountedOverlay {
    fn drop(&mut self) {
        // A test may have removed the runner's directory already.
        let _ = unmount(&self.dir, UnmountFlags::DETACH);
    }
}
