//! Hands the runner each host that a step first reaches or is first refused, for the audit log.
//!
//! The step waits until that is on disk, before it can send a byte to the host or learn of the refusal.
//! So a crash loses no host that the step has dealt with. `record` bounds how many there can be.

use futures_util::FutureExt;
use futures_util::future::Shared;
use sandstep_protocol::Egress;
use tokio::sync::{mpsc, oneshot};

use crate::limits;

/// This has room for every row of a full record, with those that only count by reason.
const MAX_CONTACTS: usize = limits::MAX_DESTINATIONS + 2 * limits::MAX_REFUSAL_ROWS;
/// How many are put in one entry at most. This bounds the entry's size.
const MAX_BATCH_ROWS: usize = 64;

struct Contact {
    row: Egress,
    written: oneshot::Sender<()>,
}

/// The filter's end.
pub struct ContactSender {
    /// `None` once the filter has ended.
    sender: Option<mpsc::Sender<Contact>>,
    /// Contacts are written in order, so this stands for all the earlier ones too.
    latest: Option<Shared<oneshot::Receiver<()>>>,
}

/// The runner's end. If it is dropped, the step can open no connection to a further host.
pub struct Contacts(mpsc::Receiver<Contact>);

/// Hosts for which the step is waiting.
pub struct ContactBatch {
    /// The step chose the names, and they are not masked.
    pub hosts: Egress,
    written: Vec<oneshot::Sender<()>>,
}

pub fn channel() -> (ContactSender, Contacts) {
    let (sender, receiver) = mpsc::channel(MAX_CONTACTS);
    (ContactSender { sender: Some(sender), latest: None }, Contacts(receiver))
}

impl ContactSender {
    pub fn send(&mut self, row: Egress) {
        let (written, confirmation) = oneshot::channel();
        self.latest = Some(confirmation.shared());
        if let Some(sender) = &self.sender {
            // If this fails, the confirmation fails too.
            let _ = sender.try_send(Contact { row, written });
        }
    }

    /// Fails if a contact that has been sent so far could not be written.
    pub fn confirmation(&self) -> Option<Shared<oneshot::Receiver<()>>> {
        self.latest.clone()
    }

    pub fn close(&mut self) {
        self.sender = None;
    }
}

impl Contacts {
    /// Waits for the next hosts. Returns `None` once the filter has ended.
    pub async fn next(&mut self) -> Option<ContactBatch> {
        let mut contacts = Vec::new();
        if self.0.recv_many(&mut contacts, MAX_BATCH_ROWS).await == 0 {
            return None;
        }
        let mut batch = ContactBatch { hosts: Egress::default(), written: Vec::new() };
        for Contact { row, written } in contacts {
            batch.hosts.reached.extend(row.reached);
            batch.hosts.refused.extend(row.refused);
            batch.written.push(written);
        }
        Some(batch)
    }
}

impl ContactBatch {
    /// Lets the step go on. Call it when the hosts are on disk.
    pub fn confirm(self) {
        for written in self.written {
            let _ = written.send(());
        }
    }
}
