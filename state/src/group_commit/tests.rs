//! The disk here finishes a sync only when its test says so, and with the outcome that it says.

use std::pin::pin;

use futures_util::FutureExt;
use futures_util::future::{join, join_all};
use tokio::sync::mpsc;

use super::*;

/// A batch whose sync has begun.
struct SyncUnderWay {
    items: Vec<usize>,
    outcome: oneshot::Sender<io::Result<()>>,
}

impl SyncUnderWay {
    fn succeed(self) {
        self.outcome.send(Ok(())).unwrap();
    }

    fn fail(self) {
        self.outcome.send(Err(io::Error::other("bad sector"))).unwrap();
    }
}

fn slow_disk() -> (GroupCommit<(), usize>, mpsc::Receiver<SyncUnderWay>) {
    let (begin_sync, syncs) = mpsc::channel(1);
    let commit = GroupCommit::new(Arc::default(), move |(), items| {
        let (outcome, synced) = oneshot::channel();
        begin_sync.blocking_send(SyncUnderWay { items, outcome }).unwrap();
        Ok(synced.blocking_recv().expect("the test decides the outcome")?)
    });
    (commit, syncs)
}

/// Drives `writes` until the next sync begins. None of them may be answered before that.
async fn next_sync(writes: impl Future, syncs: &mut mpsc::Receiver<SyncUnderWay>) -> SyncUnderWay {
    tokio::select! {
        biased;
        _ = writes => panic!("a caller was answered before its sync"),
        sync = syncs.recv() => sync.unwrap(),
    }
}

#[tokio::test]
async fn caller_is_answered_only_by_the_sync_that_covers_its_item() {
    let (commit, mut syncs) = slow_disk();
    let mut early = pin!(commit.write(1));
    let first_sync = next_sync(&mut early, &mut syncs).await;
    assert_eq!(first_sync.items, [1]);

    let mut late = pin!(commit.write(2));
    assert!((&mut late).now_or_never().is_none());
    assert!((&mut early).now_or_never().is_none());
    first_sync.succeed();
    early.await.unwrap();

    let second_sync = next_sync(&mut late, &mut syncs).await;
    assert_eq!(second_sync.items, [2]);
    assert!((&mut late).now_or_never().is_none());
    second_sync.succeed();
    late.await.unwrap();
}

#[tokio::test]
async fn failed_sync_fails_everyone_who_shared_it_and_nobody_else() {
    let (commit, mut syncs) = slow_disk();
    let writes = join_all((0..4).map(|item| commit.write(item)));
    let disk = async {
        syncs.recv().await.unwrap().succeed();
        let shared = syncs.recv().await.unwrap();
        assert_eq!(shared.items, [1, 2, 3]);
        shared.fail();
    };
    let (outcomes, ()) = join(writes, disk).await;
    assert!(outcomes[0].is_ok());
    for outcome in &outcomes[1..] {
        assert!(outcome.as_ref().unwrap_err().to_string().contains("bad sector"));
    }

    let mut later = pin!(commit.write(4));
    next_sync(&mut later, &mut syncs).await.succeed();
    later.await.unwrap();
}

#[tokio::test]
async fn batches_are_bounded_and_keep_the_order_of_arrival() {
    let count = 3 * MAX_BATCH_ITEMS;
    let target = Arc::new(AsyncMutex::new(Vec::new()));
    let commit = GroupCommit::new(target.clone(), |batches: &mut Vec<_>, items| {
        batches.push(items);
        Ok(())
    });
    let other_work = target.lock().await;
    let mut writes: Vec<_> = (0..count).map(|item| Box::pin(commit.write(item))).collect();
    assert!(writes.iter_mut().all(|write| write.now_or_never().is_none()));
    drop(other_work);

    assert!(join_all(writes).await.iter().all(Result::is_ok));
    let items: Vec<usize> = (0..count).collect();
    assert_eq!(*target.lock().await, items.chunks(MAX_BATCH_ITEMS).collect::<Vec<_>>());
}

#[tokio::test]
async fn caller_who_gives_up_holds_nobody_up() {
    let (commit, mut syncs) = slow_disk();
    let first_sync = next_sync(commit.write(1), &mut syncs).await;
    assert!(commit.write(2).now_or_never().is_none());
    first_sync.succeed();

    let mut patient = pin!(commit.write(3));
    let second_sync = next_sync(&mut patient, &mut syncs).await;
    assert_eq!(second_sync.items, [3]);
    second_sync.succeed();
    patient.await.unwrap();
}

#[tokio::test]
async fn writer_that_panics_fails_its_batch() {
    let (commit, mut syncs) = slow_disk();
    let mut write = pin!(commit.write(1));
    drop(next_sync(&mut write, &mut syncs).await);
    assert!(write.await.is_err());
}
