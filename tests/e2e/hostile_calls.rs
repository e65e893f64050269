//! Steps that go for what they share with the runner, or with other steps, in the kernel.

use sandstep_testkit::{HOLD, Image, Signal, WAIT_TIMEOUT, wait_for, with_growing_limit};

use crate::pool::wait_for_pool;
use crate::site::{Setup, Site};
use crate::step::Step;

fn image() -> String {
    let image = Image::busybox().file("/seven", "7").entrypoint(&["hostile", "lock"]);
    image.musl_program("/bin/hostile", include_str!("hostile_calls.c")).build("hostile-calls")
}

fn step(command: &str) -> Step {
    Step::container(command).image(&image())
}

/// Locks both outputs, and stands at [`HOLD`] once both processes wait with their lock held.
fn locking_step() -> Step {
    step(&format!(
        "hostile lock 1 & first=$!; hostile lock 2 & second=$!
         for pid in $first $second; do
           until grep -q unix_stream /proc/$pid/wchan; do kill -0 $pid || exit 1; sleep 0.05; done
         done
         {HOLD}"
    ))
    // Longer than any wait of a test, so that the timeout is never what ends the step.
    .with("timeoutMs", 2 * WAIT_TIMEOUT.as_secs() * 1000)
}

#[test]
fn step_cannot_lock_its_output_against_the_runner() {
    // With one thread, a runner that ran into the lock could do nothing else.
    let site = Setup::new().start_with(|launch| launch.env("TOKIO_WORKER_THREADS", "1"));
    let call = site.submit(&locking_step());
    let held = site.runner.held();
    assert_eq!(site.result(&step("cat /seven")), 7);
    held.release();
    call.answer().ok();
    site.runner.assert_nothing_left();
}

#[test]
fn step_that_has_locked_its_output_ends_with_a_killed_runner() {
    let mut site = Site::start();
    let _call = site.submit(&locking_step());
    site.runner.held();
    // A container that Docker has created but not yet started has no init to end it, and is left
    // to the next start. Once the pool is full there is none.
    wait_for_pool(&site, 2);
    site.runner.stop(Signal::SIGKILL);
    wait_for(|| match site.runner.containers() {
        none if none.is_empty() => Ok(()),
        left => Err(format!("still there: {left:?}")),
    });
}

#[test]
fn entrypoint_that_locks_its_output_at_once_is_still_ended() {
    let site = Site::start();
    site.run(&Step::entrypoint_of(&image()).with("timeoutMs", 1000)).error("STEP_TIMED_OUT");
    site.runner.assert_nothing_left();
}

#[test]
fn step_ends_soon_after_its_time_even_if_the_runner_hangs() {
    let mut site = Site::start();
    // Init takes no notice of an alarm that the step sends.
    let step = step(&format!("kill -ALRM 1; {HOLD}"));
    let (call, container) = with_growing_limit(3, |seconds| {
        let mut call = site.submit(&step.clone().with("timeoutMs", seconds * 1000));
        let held = site.runner.held_unless_answered(&mut call)?;
        let container = held.container;
        site.runner.signal(Signal::SIGSTOP);
        if container.processes().len() > 1 {
            return Ok((call, container));
        }
        site.runner.signal(Signal::SIGCONT);
        call.answer();
        site.runner.assert_nothing_left();
        Err("the step ended before the runner hung".into())
    });
    let ended = std::panic::catch_unwind(|| {
        wait_for(|| match container.processes().len() {
            1 => Ok(()),
            count => Err(format!("{count} processes, not init alone")),
        });
    });
    site.runner.signal(Signal::SIGCONT);
    assert!(ended.is_ok());
    assert_eq!(call.answer().status, 422);
}

#[test]
fn sendfile_with_no_offset_copies_to_a_file_and_to_the_output() {
    let site = Site::start();
    assert_eq!(site.result(&step("hostile copy /seven copied && cat copied")), 7);
    assert_eq!(site.result(&step("hostile copy /seven /dev/stdout")), 7);
}

#[test]
fn descriptors_that_a_step_parks_do_not_stop_other_sandboxes() {
    let site = Site::start();
    let mut parker = site.stream(&step("hostile park"));
    assert!(parker.any(|event| event["data"] == "parked\n"));
    // Its sandbox must start while they are parked, so it has a shape of which none is waiting.
    assert_eq!(site.result(&step("echo 1").with("memory", "64m")), 1);
}
