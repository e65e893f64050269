//! What a deeper history, and an isolated one, add to a step that changes nothing.

use sandstep_testkit::Backend;
use serde_json::json;

use crate::bench::Bench;
use crate::measure::Samples;
use crate::repository::Repository;
use crate::table::{self, milliseconds};

const FILES: usize = 20_000;
const ROUNDS: usize = 15;

pub fn run() {
    let repository = Repository::with_files(FILES);
    let mut cases = [
        ("The default", "", None),
        ("`history: \"full\"`", "", Some("full")),
        ("`isolate_history = true`", "isolate_history = true", None),
    ]
    .map(|(case, connection, history)| {
        let bench = Bench::new(Backend::Native, &repository.url(), connection);
        let step = bench.request(json!({"branch": "main", "command": "true", "history": history}));
        bench.runner.post("/v1/shell", &step).ok();
        (case, bench, step, Samples::default())
    });
    for _ in 0..ROUNDS {
        for (_case, bench, step, samples) in &mut cases {
            let output = samples.time_when_idle(|| bench.runner.post("/v1/shell", step).ok());
            assert_eq!(output["passed"], true);
        }
    }
    table::start(&["A step on 20,000 files and 60 commits, on native", "Median"]);
    for (case, _bench, _step, samples) in &cases {
        println!("| {case} | {} |", milliseconds(samples.median()));
    }
}
