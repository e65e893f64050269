//! Keeps blocking calls off the async workers.
//!
//! A few threads run every job and every connection. If one of them waited for a slow disk, it
//! would hold up unrelated jobs and their deadlines. So file calls go through [`run_blocking`].

/// Runs `work` on a thread that may block, and waits for its result.
///
/// `work` runs to its end even if this future is dropped. If it panics, so does the caller.
pub async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the calling task too.
        Err(Err(_cancelled)) => std::future::pending().await,
    }
}
