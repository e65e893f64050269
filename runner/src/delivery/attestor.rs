//! Signs each attempt at a commit, and stores that attempt's statement before the commit is sent.
//!
//! Any attempt may land, even one whose answer is lost in a crash. So the job's provenance has the
//! statement of each, one to a line, until it is known which has landed.

use std::io;
use std::sync::{Arc, Mutex};

use sandstep_checkout::{Pushed, Signer, Trailer};
use sandstep_provenance::{Origin, SignedStatement, SigningKey};
use sandstep_state::blocking::run_blocking_io;
use uuid::Uuid;

use crate::lock::lock;
use crate::store::Artifacts;

pub struct Attestor {
    key: SigningKey,
    origin: Origin,
    artifacts: Artifacts,
    job_id: String,
    /// A push makes a bounded number of these.
    attempts: Mutex<Vec<Attempt>>,
}

/// The tree of an attempt follows from its parent.
struct Attempt {
    parent: Option<String>,
    statement: SignedStatement,
}

impl Attestor {
    pub fn new(key: SigningKey, origin: Origin, artifacts: Artifacts, job_id: Uuid) -> Self {
        Self { key, origin, artifacts, job_id: job_id.to_string(), attempts: Mutex::default() }
    }

    /// Leaves only the statement of the commit that has landed. If that fails, the others remain
    /// beside it, and do no harm.
    pub async fn drop_other_attempts(self: Arc<Self>, pushed: &Pushed) {
        {
            let mut attempts = lock(&self.attempts);
            if attempts.len() <= 1 || pushed.earlier {
                return;
            }
            attempts.retain(|attempt| attempt.parent == pushed.parent);
        }
        if let Err(error) = run_blocking_io(move || self.store(&lock(&self.attempts))).await {
            tracing::warn!(%error, "the provenance keeps statements of commits that did not land");
        }
    }

    fn store(&self, attempts: &[Attempt]) -> io::Result<()> {
        let mut lines = Vec::new();
        for attempt in attempts {
            serde_json::to_writer(&mut lines, &attempt.statement)?;
            lines.push(b'\n');
        }
        self.artifacts.write_provenance_blocking(&self.job_id, &lines)
    }
}

impl Signer for Attestor {
    fn attest(&self, tree: &str, parent: Option<&str>) -> io::Result<Vec<Trailer>> {
        let statement = SignedStatement::new(&self.origin, tree, parent, &self.key)?;
        let trailers = self.origin.trailers(tree, parent, &statement.digest());

        let mut attempts = lock(&self.attempts);
        // Attempts on one parent have the same statement.
        attempts.retain(|attempt| attempt.parent.as_deref() != parent);
        attempts.push(Attempt { parent: parent.map(str::to_owned), statement });
        self.store(&attempts)?;
        Ok(trailers.into_iter().map(|(name, value)| Trailer::new(name, value)).collect())
    }

    fn sign(&self, commit: &[u8]) -> io::Result<String> {
        self.key.sign_commit(commit)
    }
}
