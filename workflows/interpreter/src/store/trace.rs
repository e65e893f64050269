//! Replays a stored run to get its [`Trace`], and changes nothing on disk.

use sandstep_workflow::{Trace, Tracer};

use super::deadlines::{copy_with_deadlines_fired, overdue};
use super::run::Replica;
use super::{RunId, Store, StoreError, now};

impl Store {
    /// What a run has done, once its deadlines have taken effect.
    pub fn trace(&self, id: &RunId) -> Result<Trace, StoreError> {
        self.read(Some(id), |db| {
            let now = now();
            let is_overdue = !overdue(db, now, Some(id))?.is_empty();
            let copy = is_overdue.then(|| copy_with_deadlines_fired(now, db, id)).transpose()?;
            let tracer = Tracer::default();
            Replica::load_traced(copy.as_ref().unwrap_or(db), id.clone(), Some(tracer.clone()))?;
            Ok(tracer.take())
        })
    }
}
