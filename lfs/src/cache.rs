//! The content that has been downloaded or uploaded, kept on disk for later steps.
//!
//! Each repository has a directory of its own, so that knowing a hash gives nobody the content of
//! another repository. A file is named after its hash, and its modification time is that of its last
//! use. It gets that name only once it has been verified and is safely on disk.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use tempfile::{NamedTempFile, TempDir};

use crate::error::LfsError;
use crate::pointer::{Hashing, Pointer};

const BUFFER_BYTES: usize = 64 << 10;
/// The least disk space that a file takes.
const BLOCK_BYTES: u64 = 4096;

/// The content of all repositories.
pub struct Cache {
    dir: PathBuf,
    scratch_dir: PathBuf,
    max_bytes: u64,
    /// As of the last [`Cache::trim`].
    bytes: AtomicU64,
}

/// Some content of one repository, which stays readable even if the cache drops it meanwhile.
pub struct Objects {
    repository_dir: PathBuf,
    /// Holds a second link to each file.
    links: TempDir,
}

impl Cache {
    /// Takes over `dir`. `scratch_dir` must be on the same mount, and be emptied after a crash.
    pub fn open(dir: PathBuf, scratch_dir: PathBuf, max_bytes: u64) -> io::Result<Self> {
        fs::create_dir_all(&dir)?;
        let cache = Self { dir, scratch_dir, max_bytes, bytes: AtomicU64::new(0) };
        cache.trim()?;
        Ok(cache)
    }

    /// The disk space that it takes.
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Ordering::Relaxed)
    }

    /// An empty set of the objects of `repository`, which must be usable as a file's name.
    pub fn objects_of(&self, repository: &str) -> io::Result<Objects> {
        let repository_dir = self.dir.join(repository);
        fs::create_dir_all(&repository_dir)?;
        Ok(Objects { repository_dir, links: TempDir::new_in(&self.scratch_dir)? })
    }

    /// Deletes the least recently used content until the rest fits the limit.
    pub fn trim(&self) -> io::Result<()> {
        let mut files = Vec::new();
        for repository in fs::read_dir(&self.dir)? {
            for file in fs::read_dir(repository?.path())? {
                let path = file?.path();
                // Another thread may be trimming too.
                let Ok(metadata) = fs::symlink_metadata(&path) else { continue };
                files.push((metadata.modified()?, metadata.len().max(BLOCK_BYTES), path));
            }
        }
        files.sort();
        let mut bytes: u64 = files.iter().map(|(_, size, _)| size).sum();
        for (_, size, path) in files {
            if bytes <= self.max_bytes {
                break;
            }
            remove_if_there(&path)?;
            bytes -= size;
        }
        self.bytes.store(bytes, Ordering::Relaxed);
        Ok(())
    }
}

impl Objects {
    /// Takes from the cache what it has of `pointers`, and returns the others.
    pub fn take_cached(&self, pointers: &[Pointer]) -> io::Result<Vec<Pointer>> {
        let mut missing = Vec::new();
        for pointer in pointers {
            match fs::hard_link(self.cached_path(pointer), self.link_path(pointer)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => missing.push(*pointer),
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                linked => {
                    linked?;
                    let file = self.open(pointer)?;
                    if file.metadata()?.len() == pointer.size() {
                        file.set_modified(SystemTime::now())?;
                    } else {
                        fs::remove_file(self.link_path(pointer))?;
                        missing.push(*pointer);
                    }
                }
            }
        }
        Ok(missing)
    }

    /// Adds `content`, here and to the cache, if it is what `pointer` stands for. No more of it is read
    /// than it takes to tell.
    pub fn add(&self, pointer: Pointer, content: &mut dyn Read) -> Result<(), LfsError> {
        let mut content = content.take(pointer.size() + 1);
        let mut draft = NamedTempFile::new_in(self.links.path())?;
        let mut hashing = Hashing::default();
        let mut buffer = vec![0; BUFFER_BYTES];
        loop {
            let length = content.read(&mut buffer).map_err(LfsError::temporary)?;
            if length == 0 {
                break;
            }
            hashing.write_all(&buffer[..length])?;
            draft.write_all(&buffer[..length])?;
        }
        if hashing.finish() != pointer {
            return Err(LfsError::Damaged(pointer));
        }
        draft.as_file().sync_data()?;
        remove_if_there(&self.link_path(&pointer))?;
        fs::hard_link(draft.path(), self.link_path(&pointer))?;
        draft.persist(self.cached_path(&pointer)).map_err(io::Error::from)?;
        Ok(())
    }

    /// Opens content that has been taken or added.
    pub fn open(&self, pointer: &Pointer) -> io::Result<File> {
        File::open(self.link_path(pointer))
    }

    fn cached_path(&self, pointer: &Pointer) -> PathBuf {
        self.repository_dir.join(pointer.sha256())
    }

    /// The size is part of the name, since two hostile pointers can give one hash two sizes.
    fn link_path(&self, pointer: &Pointer) -> PathBuf {
        self.links.path().join(format!("{}-{}", pointer.sha256(), pointer.size()))
    }
}

fn remove_if_there(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pointer(content: &str) -> Pointer {
        Pointer::of(content.as_bytes()).unwrap()
    }

    fn open_cache(dir: &TempDir, max_bytes: u64) -> Cache {
        Cache::open(dir.path().join("cache"), dir.path().to_owned(), max_bytes).unwrap()
    }

    #[test]
    fn only_verified_content_is_kept_and_only_for_its_own_repository() {
        let dir = TempDir::new().unwrap();
        let cache = open_cache(&dir, u64::MAX);
        let wanted = [pointer("abc")];
        let missing_in = |name| cache.objects_of(name).unwrap().take_cached(&wanted).unwrap();
        let objects = cache.objects_of("a").unwrap();
        let wrong: [&mut dyn Read; 3] = [&mut &b"abd"[..], &mut &b"ab"[..], &mut io::repeat(b'a')];
        for content in wrong {
            assert!(matches!(objects.add(wanted[0], content), Err(LfsError::Damaged(_))));
        }
        assert_eq!(missing_in("a"), wanted);

        objects.add(wanted[0], &mut &b"abc"[..]).unwrap();
        assert_eq!(missing_in("a"), []);
        assert_eq!(missing_in("b"), wanted);
        let longer = Pointer::parse(wanted[0].text().replace("size 3", "size 4").as_bytes());
        assert_eq!(objects.take_cached(&[longer.unwrap()]).unwrap().len(), 1);
    }

    #[test]
    fn the_least_recently_used_content_goes_first_and_stays_readable_for_its_user() {
        let dir = TempDir::new().unwrap();
        let cache = open_cache(&dir, 2 * BLOCK_BYTES);
        let objects = cache.objects_of("a").unwrap();
        for content in ["one", "two", "three"] {
            objects.add(pointer(content), &mut content.as_bytes()).unwrap();
        }
        objects.open(&pointer("two")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        cache.trim().unwrap();

        assert_eq!(cache.bytes(), 2 * BLOCK_BYTES);
        let all = ["one", "two", "three"].map(pointer);
        assert_eq!(cache.objects_of("a").unwrap().take_cached(&all).unwrap(), [pointer("two")]);
        assert_eq!(io::read_to_string(objects.open(&pointer("two")).unwrap()).unwrap(), "two");
    }
}
