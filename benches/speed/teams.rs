//! How long a job waits for a slot while another team floods the runner.

use sandstep_testkit::{Backend, Call, wait_for};
use serde_json::{Value, json};

use crate::bench::{Bench, TRIVIAL};

const FLOOD_JOBS: u64 = 500;
/// Each job of the flood takes from 0.25 to 0.75 s, so that slots become free at odd moments.
const FLOOD_MS: std::ops::Range<u64> = 250..750;
const SLOTS: u64 = 8;
const SAMPLES: usize = 15;

pub fn run() {
    let tables = format!(
        "[teams.other]\nimages = ['sandstep-test/*']\n\
         [connections.other]\nteam = 'other'\nurl = '/dev/null'\n\
         [limits]\nrunning_jobs = {SLOTS}"
    );
    let bench = Bench::without_repository(Backend::Native, &tables);
    bench.trivial();

    let mut flood = Flood { bench: &bench, calls: Vec::new(), rng: fastrand::Rng::with_seed(1) };
    let mut of_another_team = Vec::new();
    for _ in 0..SAMPLES {
        flood.top_up();
        of_another_team.push(queue_ms(&bench, "other"));
    }
    of_another_team.sort_by(f64::total_cmp);
    flood.top_up();
    let in_order_of_arrival = queue_ms(&bench, "bench");

    let mean_job_ms = (FLOOD_MS.start + FLOOD_MS.end) / 2;
    println!(
        "\n{FLOOD_JOBS} jobs wait for {SLOTS} slots. One is free every {} ms.\n",
        mean_job_ms / SLOTS
    );
    println!("| A further job | Waits for |\n|---|--:|");
    println!("| Of another team: median of {SAMPLES} | {:.0} ms |", of_another_team[SAMPLES / 2]);
    println!("| Of another team: longest of {SAMPLES} | {:.0} ms |", of_another_team[SAMPLES - 1]);
    println!("| Of the same team, in order of arrival | {in_order_of_arrival:.0} ms |");
}

struct Flood<'a> {
    bench: &'a Bench,
    /// A job whose caller hangs up is cancelled.
    calls: Vec<Call>,
    rng: fastrand::Rng,
}

impl Flood<'_> {
    /// Submits jobs until enough are waiting.
    fn top_up(&mut self) {
        wait_for(|| {
            let waiting = self.bench.runner.get("/v1/health").ok()["waiting"].as_u64();
            let missing = FLOOD_JOBS.saturating_sub(waiting.expect("a count"));
            for _ in 0..missing.min(FLOOD_JOBS / 10) {
                let command = format!("sleep 0.{}", self.rng.u64(FLOOD_MS));
                let request = self.bench.request(json!({"command": command}));
                self.calls.push(self.bench.runner.submit("/v1/container-step", &request));
            }
            if missing == 0 { Ok(()) } else { Err(format!("{missing} jobs are missing")) }
        });
    }
}

fn queue_ms(bench: &Bench, connection: &str) -> f64 {
    let request = json!({"connection": connection, "image": bench.image, "command": TRIVIAL});
    let output: Value = bench.runner.post("/v1/container-step", &request).ok();
    output["usage"]["phases"]["queueMs"].as_f64().expect("the time in the queue")
}
