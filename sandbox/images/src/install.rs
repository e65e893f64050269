//! Puts an image in the store, whatever its source: claims the work, unpacks, and admits the result.

use std::fs::File;
use std::io::Read;
use std::time::Duration;

use sandstep_sandbox::run_blocking;
use tokio::time::sleep;

use crate::config::Config;
use crate::digest::Digest;
use crate::error::ImageError;
use crate::progress::{Progress, Stage};
use crate::store::{Claim, Record, RootLease, Scratch, Store};
use crate::unpack::{Budget, Tree, apply_layer};

/// How often a process looks whether another has finished with an image.
const CLAIM_INTERVAL: Duration = Duration::from_millis(20);

/// What the work on one image needs.
#[derive(Clone)]
pub struct Installer {
    pub store: Store,
    /// How many bytes the store may hold.
    pub limit: u64,
    pub runner_id: String,
    pub progress: Progress,
}

/// Whose turn it is to fetch an image.
pub enum Turn {
    /// The store has the image.
    Done(RootLease),
    /// No other process fetches the image while this claim lives.
    Ours(Claim),
}

impl Installer {
    /// Waits while another process fetches the image `id` from `source`.
    ///
    /// A fetch from elsewhere is not waited for, since a slow registry can offer anybody's image.
    pub async fn wait_for_turn(&self, id: Digest, source: &str) -> Result<Turn, ImageError> {
        let work = id.followed_by(source.as_bytes());
        loop {
            let store = self.store.clone();
            let turn = run_blocking(move || -> Result<_, ImageError> {
                let claim = store.try_claim(work)?;
                Ok(store.lease(id)?.map(Turn::Done).or(claim.map(Turn::Ours)))
            });
            match turn.await? {
                Some(turn) => return Ok(turn),
                None => sleep(CLAIM_INTERVAL).await,
            }
        }
    }

    /// Makes a file with no name on the store's disk, and a budget for filling it. It blocks.
    pub fn new_spool(&self) -> Result<(File, Budget), ImageError> {
        let scratch = self.new_scratch()?;
        Ok((tempfile::tempfile_in(scratch.path())?, Budget::new(self.limit, &self.store.roots())?))
    }

    /// Leftovers are cleared first, since the work may need their space.
    fn new_scratch(&self) -> Result<Scratch, ImageError> {
        self.store.clear_leftovers()?;
        Ok(self.store.new_scratch(&self.runner_id)?)
    }

    /// Unpacks `layers`, one for each that `config` lists, as the image `id`. It blocks.
    pub fn install(
        &self,
        id: Digest,
        config: &Config,
        layers: Vec<impl Read>,
    ) -> Result<RootLease, ImageError> {
        config.check_layer_count(layers.len())?;
        let scratch = self.new_scratch()?;
        let files = scratch.path().join("root");
        let mut tree = Tree::create(&files, self.limit)?;
        for (index, (layer, diff_id)) in layers.into_iter().zip(&config.diff_ids).enumerate() {
            self.progress.set(Stage::Unpacking { layer: index + 1, layers: config.diff_ids.len() });
            apply_layer(&mut tree, layer, *diff_id)?;
        }
        tree.budget.charge(config.record_bytes())?;
        let record = Record { bytes: tree.finish()?, settings: config.settings.clone() };
        if record.bytes > 0 {
            // After a power failure, a record must not stand for files that never reached the disk.
            rustix::fs::syncfs(File::open(&files)?)?;
        }
        self.store.admit(id, &files, &record, self.limit)
    }
}
