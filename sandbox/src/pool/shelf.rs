//! The waiting sandboxes of one shape.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use tokio::sync::oneshot::Receiver;
use tokio::sync::oneshot::error::TryRecvError;

use crate::{Sandbox, SandboxError, Shape};

/// A start takes more processor time than most short steps, so a shelf that can spare the time
/// lets the step have it first.
const COURTESY: Duration = Duration::from_millis(300);
const SHORT_COURTESY: Duration = Duration::from_millis(20);
const AFTER_FAILURE: Duration = Duration::from_secs(10);

pub type Start = Receiver<Result<Sandbox, SandboxError>>;

pub enum Stock {
    Ready(Box<Sandbox>),
    Starting(Start),
    Empty,
}

pub struct Shelf {
    pub name: String,
    pub shape: Shape,
    /// How many the policy asks for.
    pub standing: usize,
    /// How many recent steps have shown a need for.
    pub learnt: usize,
    /// How many of those the pool has room for.
    allowed: usize,
    ready: VecDeque<Sandbox>,
    starting: VecDeque<Start>,
    last_used: Instant,
    no_start_before: Instant,
}

impl Shelf {
    pub fn new(name: &str, shape: &Shape) -> Self {
        Self {
            name: name.to_owned(),
            shape: shape.clone(),
            standing: 0,
            learnt: 0,
            allowed: 0,
            ready: VecDeque::new(),
            starting: VecDeque::new(),
            last_used: Instant::now(),
            no_start_before: Instant::now(),
        }
    }

    pub fn ready(&self) -> usize {
        self.ready.len()
    }

    pub fn starting(&self) -> usize {
        self.starting.len()
    }

    pub fn is_wanted(&self) -> bool {
        self.allowed > 0
    }

    pub fn is_short(&self) -> bool {
        self.ready() + self.starting() < self.allowed
    }

    pub fn is_due(&self) -> bool {
        self.is_short() && self.no_start_before <= Instant::now()
    }

    pub fn expect(&mut self, start: Start) {
        self.starting.push_back(start);
    }

    pub fn take(&mut self) -> Stock {
        self.take_in();
        self.last_used = Instant::now();
        let was_full = self.ready() >= self.allowed;
        let stock = match self.ready.pop_front() {
            Some(sandbox) => Stock::Ready(sandbox.into()),
            None => self.starting.pop_front().map_or(Stock::Empty, Stock::Starting),
        };
        let pause = if was_full && self.ready() > 0 { COURTESY } else { SHORT_COURTESY };
        self.no_start_before = self.last_used + pause;
        stock
    }

    /// A step found none ready.
    pub fn grow(&mut self, most: usize) {
        self.learnt = (self.learnt.max(self.standing) + 1).max(2).min(most);
        self.last_used = Instant::now();
        self.no_start_before = self.last_used + SHORT_COURTESY;
    }

    pub fn tidy(&mut self, idle_timeout: Duration) {
        self.take_in();
        if self.last_used.elapsed() >= idle_timeout {
            self.learnt = 0;
        }
    }

    pub fn allow(&mut self, count: usize) {
        self.allowed = count;
        self.ready.truncate(count);
        self.starting.truncate(count - self.ready());
    }

    /// Shelves the sandboxes that have started, and throws out those that have died.
    pub fn take_in(&mut self) {
        self.starting.retain_mut(|start| {
            match start.try_recv() {
                Err(TryRecvError::Empty) => return true,
                Err(TryRecvError::Closed) => {}
                Ok(Ok(sandbox)) => self.ready.push_back(sandbox),
                Ok(Err(error)) => {
                    tracing::warn!(image = self.name, %error, "cannot start a sandbox ahead of need");
                    self.no_start_before = Instant::now() + AFTER_FAILURE;
                }
            }
            false
        });
        self.ready.retain(Sandbox::is_alive);
    }
}
