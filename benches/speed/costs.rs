//! What a trivial step waits for outside the runner, each thing timed with no runner involved.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;

use sandstep_testkit::{docker, stdout_of};

use crate::bench::{TRIVIAL, TRIVIAL_OUTPUT, image};
use crate::measure::Samples;
use crate::table::{self, milliseconds};

const ROUNDS: usize = 15;
/// The audit log's entries for a step's start and its end, and the job's outcome.
const SYNCS_IN_A_STEP: usize = 3;

pub fn run() {
    let image = image();
    let mut log = tempfile::tempfile().expect("make a file");
    let mut syncs = Samples::default();
    let mut command = Samples::default();
    let mut lookup = Samples::default();
    for _ in 0..ROUNDS {
        syncs.time_when_idle(|| append_and_sync(&mut log)).expect("write the file");
        command.time_when_idle(run_with_no_sandbox);
        let answer = lookup.time_when_idle(|| look_up(&image)).expect("ask the engine");
        assert!(answer.contains("RootFS"), "{answer}");
    }

    table::start(&["A trivial step waits for", "Alone"]);
    for (name, samples) in [
        ("Three writes that are synced to disk", syncs),
        ("The command itself, with no sandbox", command),
        ("The engine to say which image a name stands for", lookup),
    ] {
        println!("| {name} | {} |", milliseconds(samples.median()));
    }
}

fn append_and_sync(log: &mut File) -> io::Result<()> {
    for _ in 0..SYNCS_IN_A_STEP {
        log.write_all(&[b'x'; 1000])?;
        log.sync_data()?;
    }
    Ok(())
}

fn run_with_no_sandbox() {
    assert_eq!(stdout_of(Command::new("busybox").args(["sh", "-c", TRIVIAL])), TRIVIAL_OUTPUT);
}

fn look_up(image: &str) -> io::Result<String> {
    let mut engine = UnixStream::connect(docker::socket())?;
    engine.write_all(format!("GET /images/{image}/json HTTP/1.0\r\n\r\n").as_bytes())?;
    io::read_to_string(engine)
}
