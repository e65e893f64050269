//! Says how far the work on an image has come, for whoever waits for it.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use sandstep_policy::ImageRef;
use tokio::time::sleep;

/// Work that ends sooner than this is not reported at all.
const REPORT_INTERVAL: Duration = Duration::from_secs(3);
const MIB: u64 = 1 << 20;

#[derive(Clone, Copy, Default)]
pub enum Stage {
    /// For the source, for a turn, or for another process that fetches the same image.
    #[default]
    Waiting,
    EnginePulls,
    Receiving {
        bytes: u64,
        total: Option<u64>,
    },
    Unpacking {
        layer: usize,
        layers: usize,
    },
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Waiting => f.write_str("waiting for it"),
            Self::EnginePulls => f.write_str("the Docker engine is pulling it"),
            Self::Receiving { bytes, total: None } => write!(f, "received {} MiB", bytes / MIB),
            Self::Receiving { bytes, total: Some(total) } => {
                write!(f, "received {} of {} MiB", bytes / MIB, total.div_ceil(MIB))
            }
            Self::Unpacking { layer, layers } => write!(f, "unpacking layer {layer} of {layers}"),
        }
    }
}

/// The stage of one piece of work. Clones share it.
#[derive(Clone, Default)]
pub struct Progress(Arc<Mutex<Stage>>);

impl Progress {
    pub fn set(&self, stage: Stage) {
        *self.stage() = stage;
    }

    pub fn add_received(&self, count: u64) {
        match &mut *self.stage() {
            Stage::Receiving { bytes, .. } => *bytes += count,
            stage => *stage = Stage::Receiving { bytes: count, total: None },
        }
    }

    /// Runs `work`, and gives its stage to `report` every few seconds.
    pub async fn report_during<T>(
        &self,
        work: impl Future<Output = T>,
        report: impl Fn(&str),
    ) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                outcome = &mut work => return outcome,
                () = sleep(REPORT_INTERVAL) => report(&self.describe()),
            }
        }
    }

    /// Runs `work` on `image`, and logs its stage every few seconds.
    pub async fn log_during<T>(self, image: ImageRef, work: impl Future<Output = T>) -> T {
        let log = |stage: &str| tracing::info!(%image, "{stage}");
        self.report_during(work, log).await
    }

    fn describe(&self) -> String {
        self.stage().to_string()
    }

    fn stage(&self) -> MutexGuard<'_, Stage> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The progress of the work that is under way, by the name that it was asked for under.
#[derive(Default)]
pub struct ProgressByName(Mutex<HashMap<ImageRef, Weak<Mutex<Stage>>>>);

impl ProgressByName {
    /// Returns the progress of the work on `name`. It is listed for as long as a clone lives.
    pub fn join_or_start(&self, name: &ImageRef) -> Progress {
        let mut all = self.lock();
        all.retain(|_, stage| stage.strong_count() > 0);
        let stage = all.get(name).and_then(Weak::upgrade).unwrap_or_default();
        all.insert(name.clone(), Arc::downgrade(&stage));
        Progress(stage)
    }

    pub fn describe(&self, name: &ImageRef) -> Option<String> {
        Some(Progress(self.lock().get(name)?.upgrade()?).describe())
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<ImageRef, Weak<Mutex<Stage>>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
