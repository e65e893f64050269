//! Timing, and waiting for the machine to be quiet between samples.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

/// Times, in milliseconds.
#[derive(Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    /// Times `work` on a quiet machine, so that no sample pays for the clean-up of another.
    pub fn time_when_idle<T>(&mut self, work: impl FnOnce() -> T) -> T {
        wait_until_idle();
        self.time(work)
    }

    pub fn time<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let outcome = work();
        self.add_time_since(began);
        outcome
    }

    pub fn add_time_since(&mut self, began: Instant) {
        self.add(began.elapsed().as_secs_f64() * 1000.0);
    }

    pub fn add(&mut self, milliseconds: f64) {
        self.0.push(milliseconds);
    }

    pub fn median(&self) -> f64 {
        self.percentile(50)
    }

    /// By nearest rank.
    pub fn percentile(&self, percent: usize) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[(sorted.len() * percent).div_ceil(100) - 1]
    }
}

/// Does `work` `count` times, eight at a time, and gives the time of each.
pub fn eight_at_a_time(count: usize, work: impl Fn() + Sync) -> Samples {
    let next = AtomicUsize::new(0);
    let worker = || {
        let mut samples = Samples::default();
        while next.fetch_add(1, Ordering::Relaxed) < count {
            samples.time(&work);
        }
        samples.0
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..8).map(|_| scope.spawn(worker)).collect();
        Samples(workers.into_iter().flat_map(|worker| worker.join().expect("a worker")).collect())
    })
}

/// Returns once the processors have been nearly idle for a moment, or after a minute with a warning.
pub fn wait_until_idle() {
    let ticks = || -> (u64, u64) {
        let stat = fs::read_to_string("/proc/stat").expect("read /proc/stat");
        let fields = stat.split_whitespace().skip(1).take(7).filter_map(|f| f.parse().ok());
        let fields: Vec<u64> = fields.collect();
        (fields[3], fields.iter().sum())
    };
    for _ in 0..300 {
        let before = ticks();
        thread::sleep(Duration::from_millis(200));
        let after = ticks();
        if (after.0 - before.0) * 100 >= (after.1 - before.1) * 90 {
            return;
        }
    }
    eprintln!("The machine is busy, so the figures will be too high.");
}

/// A field of a `/proc` file that counts in KiB, in MB.
pub fn megabytes(file: &str, field: &str) -> f64 {
    let text = fs::read_to_string(file).expect("read a /proc file");
    let line = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    let kib = line.and_then(|line| line.split_whitespace().next()?.parse::<f64>().ok());
    kib.expect("the field is there") * 1024.0 / 1e6
}
