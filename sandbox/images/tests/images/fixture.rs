//! A store in a temporary directory, with calls that block.

use std::fs;
use std::io::Cursor;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use sandstep_docker::EngineSocket;
use sandstep_images::{Images, Loaded, RootLease, Settings, StoreManager};
use sandstep_policy::{ImageRef, Limits, Policy};
use sandstep_sandbox::{Image, PullError};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::layer::Layer;
use crate::test_image::TestImage;

pub fn name(text: &str) -> ImageRef {
    ImageRef::parse(text).unwrap()
}

#[track_caller]
pub fn assert_mentions(text: &str, words: &str) {
    assert!(text.contains(words), "{words:?} is not in: {text}");
}

pub struct Fixture {
    pub images: Images,
    pub runtime: Runtime,
    directory: Arc<Directory>,
    /// The policy's limit on the store, for loads.
    limit: AtomicU64,
}

/// It is in memory, so that no test waits for a disk.
struct Directory(TempDir);

impl Drop for Directory {
    fn drop(&mut self) {
        let _ = sandstep_sandbox::remove_tree(self.0.path());
    }
}

impl Fixture {
    pub fn new() -> Self {
        Self::with_engine(None)
    }

    pub fn with_engine(url: Option<&str>) -> Self {
        Self::open(Arc::new(Directory(TempDir::new_in("/dev/shm").unwrap())), url)
    }

    /// Opens the same store again. The two share only what two processes would.
    pub fn reopen(&self, engine: Option<&str>) -> Self {
        Self::open(self.directory.clone(), engine)
    }

    fn open(directory: Arc<Directory>, engine: Option<&str>) -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.unwrap();
        let settings =
            Settings { directory: directory.0.path().join("store"), runner_id: "t".into() };
        let images =
            runtime.block_on(Images::open_with_engine(settings, engine.map(EngineSocket::at)));
        let limit = Limits::default().images_bytes.into();
        Self { images: images.unwrap(), runtime, directory, limit }
    }

    /// A path beside the store, or under `store/` in it.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.0.path().join(name)
    }

    pub fn apply(&self, policy: &str) {
        let text = format!("version = 1\n{policy}");
        let policy = Policy::parse(&text, &self.path("")).unwrap();
        self.images.apply(&policy);
        self.limit.store(policy.limits().images_bytes, Ordering::Relaxed);
    }

    pub fn manager(&self) -> StoreManager {
        StoreManager::open(&self.path("store")).unwrap()
    }

    pub fn limit_to(&self, size: &str) {
        self.apply(&format!("limits.images_bytes = {size:?}"));
    }

    pub fn load(&self, archive: Vec<u8>) -> Result<Vec<Loaded>, String> {
        self.load_as(archive, None)
    }

    pub fn load_as(&self, archive: Vec<u8>, rename: Option<&str>) -> Result<Vec<Loaded>, String> {
        let manager = self.manager();
        let limit = self.limit.load(Ordering::Relaxed);
        let loading = manager.load(Cursor::new(archive), rename.map(name), limit, |_| {});
        self.runtime.block_on(loading).map_err(|error| error.to_string())
    }

    /// Returns the root that the layers unpack to.
    pub fn unpack(&self, layers: impl IntoIterator<Item = Layer>) -> Result<PathBuf, String> {
        self.load(TestImage::of(layers).saved(&["unpacked"]))?;
        Ok(self.root("unpacked"))
    }

    pub fn pull(&self, text: &str) -> Result<(), PullError> {
        self.runtime.block_on(self.images.pull(&name(text)))
    }

    pub fn local(&self, text: &str) -> Option<Arc<Image>> {
        self.runtime.block_on(self.images.local(&name(text))).unwrap()
    }

    pub fn lease(&self, text: &str) -> RootLease {
        let image = self.local(text).unwrap_or_else(|| panic!("{text} is not in the store"));
        self.runtime.block_on(self.images.lease(&image)).unwrap()
    }

    pub fn root(&self, text: &str) -> PathBuf {
        self.images.roots_directory().join(self.lease(text).name())
    }

    /// What an image from [`TestImage::saying`] says.
    pub fn which(&self, text: &str) -> String {
        fs::read_to_string(self.root(text).join("which")).unwrap()
    }

    #[track_caller]
    pub fn assert_is_empty(&self) {
        for part in ["roots", "records", "names", "scratch", "claims"] {
            assert_eq!(names_in(&self.path("store").join(part)), [""; 0], "{part}");
        }
    }
}

pub fn names_in(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).unwrap();
    let mut names: Vec<_> =
        entries.map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}
