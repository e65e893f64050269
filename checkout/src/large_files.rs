//! Getting the content of Git LFS files from the cache or the server, and giving new content to both.
//!
//! Every function here blocks, and may wait for the server.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use bstr::ByteSlice;
use sandstep_lfs::{Direction, LfsError, Objects, Pointer};
use sandstep_policy::{Branch, Connection};

use crate::cancel::CancelFlag;
use crate::content::Content;
use crate::context::Context;
use crate::error::CheckoutError;
use crate::limits::HISTORY_DEPTH;
use crate::remote::LfsServer;
use crate::store::MirrorId;

const LOCK_CHECK_INTERVAL: Duration = Duration::from_millis(10);

/// Some LFS objects of one connection, each with the path of a file that has it.
pub(crate) struct LargeFiles<'a> {
    context: &'a Context,
    connection: &'a Connection,
    paths: BTreeMap<Pointer, Vec<u8>>,
    cancel: &'a CancelFlag,
}

impl<'a> LargeFiles<'a> {
    pub(crate) fn new(
        context: &'a Context,
        connection: &'a Connection,
        cancel: &'a CancelFlag,
    ) -> Self {
        Self { context, connection, paths: BTreeMap::new(), cancel }
    }

    pub(crate) fn add(&mut self, path: &[u8], pointer: Pointer) {
        self.paths.entry(pointer).or_insert_with(|| path.to_vec());
    }

    /// Returns the verified content of them all. It downloads only what the cache lacks.
    pub(crate) fn obtain(&self) -> Result<Objects, CheckoutError> {
        let objects = self.context.lfs_cache.objects_of(&self.cache_name())?;
        let missing = objects.take_cached(&self.pointers())?;
        if missing.is_empty() {
            return Ok(objects);
        }

        let downloads = self.context.lfs_downloads.get(self.cache_name());
        let _turn = loop {
            match downloads.try_lock() {
                Ok(turn) => break turn,
                Err(_) => thread::sleep(LOCK_CHECK_INTERVAL),
            }
            self.cancel.check()?;
        };
        let missing = objects.take_cached(&missing)?;
        if !missing.is_empty() {
            let downloaded =
                self.server(Direction::Download).and_then(|it| it.download(&missing, &objects));
            // A download that failed may have added some objects too.
            self.context.lfs_cache.trim()?;
            downloaded.map_err(|error| self.explain(error))?;
        }
        Ok(objects)
    }

    /// Makes sure that the server has them all. `content_of` gives `None` for content that is not at hand.
    pub(crate) fn upload(
        &self,
        branch: &Branch,
        content_of: &dyn Fn(Pointer) -> Option<std::io::Result<Content>>,
    ) -> Result<(), CheckoutError> {
        if self.paths.is_empty() {
            return Ok(());
        }
        // The content goes by way of the cache, where the next step will look for it.
        let objects = self.context.lfs_cache.objects_of(&self.cache_name())?;
        for pointer in objects.take_cached(&self.pointers())? {
            self.cancel.check()?;
            if let Some(content) = content_of(pointer) {
                objects
                    .add(pointer, &mut content?.reader())
                    .map_err(|error| self.explain(error))?;
            }
        }
        self.context.lfs_cache.trim()?;

        let open = |pointer| objects.open(&pointer).map_err(|_| LfsError::NoContent(pointer));
        let uploaded = self
            .server(Direction::Upload)
            .and_then(|it| it.upload(&self.pointers(), branch.as_str(), &open));
        uploaded.map_err(|error| self.explain(error))
    }

    fn server(&self, direction: Direction) -> Result<LfsServer<'a>, LfsError> {
        LfsServer::find(self.context, self.connection, direction, self.cancel)
    }

    fn pointers(&self) -> Vec<Pointer> {
        self.paths.keys().copied().collect()
    }

    /// Two connections share no content, just as they share no mirror.
    fn cache_name(&self) -> String {
        MirrorId::for_connection(self.connection, HISTORY_DEPTH).to_hex()
    }

    fn explain(&self, cause: LfsError) -> CheckoutError {
        if let LfsError::Io(error) = cause {
            return error.into();
        }
        let path = cause.pointer().and_then(|pointer| self.paths.get(&pointer));
        CheckoutError::Lfs {
            connection: self.connection.name.clone(),
            path: path.map(|path| path.to_str_lossy().into_owned()),
            cause: cause.into(),
        }
    }
}
