//! Why the queue turns a request or a waiting job away.

#[derive(Debug, thiserror::Error)]
pub enum QueueError {
    #[error("the queue is full: {limit} jobs may wait (limits.waiting_jobs); try again later")]
    TooManyJobs { limit: usize },
    #[error("team {team:?} may have {limit} jobs waiting (max_waiting_jobs); try again later")]
    TooManyTeamJobs { team: String, limit: usize },
    #[error(
        "the queue is full: {limit} jobs may wait (limits.waiting_jobs), and this one gave way to a \
         team that had fewer of them; try again later"
    )]
    Displaced { limit: usize },
    #[error("the queue is full: unfinished requests hold 256 MiB; try again later")]
    BodiesTooLarge,
    #[error("the queue is full: the commands and labels of its jobs fill it; try again later")]
    MemoryFull,
    #[error("sessions have yet to take 64 MiB of commands and their stdin; try again later")]
    CommandsTooLarge,
    #[error("{limit} sessions are open, and no more may be (limits.sessions); try again later")]
    TooManySessions { limit: usize },
    #[error("team {team:?} may have {limit} sessions open (max_sessions); close one")]
    TooManyTeamSessions { team: String, limit: usize },
    #[error("the runner is stopping and starts no more jobs")]
    ShuttingDown,
}
