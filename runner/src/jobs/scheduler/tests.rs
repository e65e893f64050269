use std::iter::from_fn;
use std::path::Path;

use sandstep_policy::Policy;

use super::*;

const MIB: u64 = 1 << 20;

fn scheduler(slots: usize) -> Scheduler {
    Scheduler::new(Capacity { slots, waiting_jobs: 4, memory_bytes: 100 * MIB, input_bytes: 10 })
}

fn share(keys: &str) -> Share {
    let policy = Policy::parse(&format!("version = 1\n[teams.a]\n{keys}"), Path::new("/"));
    policy.expect("a valid policy").team("a").expect("the team").share()
}

fn job(team: &str) -> Demand {
    Demand {
        team: team.into(),
        memory_bytes: 0,
        input_bytes: 0,
        git_server: None,
        is_session: false,
    }
}

fn with_memory(team: &str, mib: u64) -> Demand {
    Demand { memory_bytes: mib * MIB, ..job(team) }
}

fn on_server(team: &str, server: &str) -> Demand {
    Demand { git_server: Some(server.into()), ..job(team) }
}

impl Scheduler {
    fn add_all(&mut self, tickets: impl IntoIterator<Item = Ticket>, demand: &Demand) {
        for ticket in tickets {
            self.add(ticket, demand.clone(), Share::default());
        }
    }

    fn start_all(&mut self) -> Vec<Ticket> {
        from_fn(|| self.start_next()).collect()
    }
}

#[test]
fn a_free_slot_goes_to_the_team_that_runs_least() {
    let mut jobs = scheduler(3);
    jobs.add_all(0..500, &job("a"));
    assert_eq!(jobs.start_all(), [0, 1, 2]);
    jobs.add_all(500..510, &job("b"));
    jobs.remove("a", 0);
    assert_eq!(jobs.start_all(), [500]);
    jobs.remove("b", 500);
    assert_eq!(jobs.start_all(), [501]);
    jobs.remove("a", 1);
    assert_eq!(jobs.start_all(), [3]);
}

#[test]
fn teams_that_send_one_job_at_a_time_do_not_starve_one_that_has_many() {
    let mut jobs = scheduler(1);
    jobs.add_all(0..9, &job("a"));
    assert_eq!(jobs.start_all(), [0]);
    jobs.add_all([100], &job("b"));
    jobs.add_all([200], &job("c"));
    jobs.remove("a", 0);
    assert_eq!(jobs.start_all(), [100]);
    jobs.remove("b", 100);
    assert_eq!(jobs.start_all(), [200]);
    jobs.add_all([101], &job("b"));
    jobs.remove("c", 200);
    assert_eq!(jobs.start_all(), [1]);
}

#[test]
fn a_large_job_keeps_its_turn_for_memory_and_one_that_needs_none_passes() {
    let mut jobs = scheduler(9);
    jobs.add_all([0], &with_memory("a", 60));
    assert_eq!(jobs.start_all(), [0]);
    jobs.add_all([1], &with_memory("b", 500));
    jobs.add_all([2], &with_memory("a", 10));
    jobs.add_all([3], &job("a"));
    assert_eq!(jobs.start_all(), [3]);
    jobs.remove("a", 0);
    assert_eq!(jobs.start_all(), [1]);
}

#[test]
fn an_open_session_holds_its_teams_memory_and_nothing_of_other_teams() {
    let mut jobs = scheduler(1);
    let capped = share("max_total_memory = '100m'");
    jobs.add(0, Demand { is_session: true, ..with_memory("a", 90) }, capped);
    assert_eq!(jobs.start_all(), [0]);
    jobs.advance(0, Stage::Open);
    jobs.add(1, with_memory("a", 20), capped);
    jobs.add_all([2], &with_memory("b", 100));
    assert_eq!(jobs.start_all(), [2]);
    jobs.remove("b", 2);
    assert!(jobs.start_all().is_empty());
    jobs.remove("a", 0);
    assert_eq!(jobs.start_all(), [1]);
}

#[test]
fn jobs_that_wait_for_one_git_server_leave_slots_free() {
    let mut jobs = scheduler(8);
    jobs.add_all(0..9, &on_server("a", "hung"));
    assert_eq!(jobs.start_all(), [0, 1, 2, 3]);
    jobs.add_all(10..19, &on_server("b", "hung"));
    assert_eq!(jobs.start_all(), [10, 11]);
    jobs.add_all([20], &on_server("a", "well"));
    assert_eq!(jobs.start_all(), [20]);
    jobs.advance(10, Stage::Running);
    assert_eq!(jobs.start_all(), [12]);
}

#[test]
fn a_push_frees_its_slot_but_not_for_a_job_on_the_same_server() {
    let mut jobs = scheduler(1);
    jobs.add_all(0..2, &on_server("a", "hung"));
    jobs.add_all([2], &job("a"));
    assert_eq!(jobs.start_all(), [0]);
    jobs.advance(0, Stage::Pushing);
    assert_eq!(jobs.start_all(), [2]);
}

#[test]
fn slow_pushes_of_one_team_do_not_close_their_server_to_another() {
    let mut jobs = scheduler(8);
    for ticket in 0..8 {
        jobs.add_all([ticket], &on_server("a", "shared"));
        assert_eq!(jobs.start_all(), [ticket]);
        jobs.advance(ticket, Stage::Running);
    }
    (0..8).for_each(|ticket| jobs.advance(ticket, Stage::Pushing));
    jobs.add_all([8], &on_server("a", "shared"));
    jobs.add_all([9], &on_server("b", "shared"));
    assert_eq!(jobs.start_all(), [9]);
}

#[test]
fn a_full_queue_gives_way_to_a_team_with_fewer_jobs() {
    let mut jobs = scheduler(0);
    jobs.add_all(0..4, &job("a"));
    let mut join = |team, ticket| {
        jobs.add_all([ticket], &job(team));
        jobs.make_room(team, ticket).inspect_err(|_| jobs.remove(team, ticket))
    };
    assert_eq!(join("a", 4), Err(NoRoom::InQueue));
    assert_eq!(join("b", 5), Ok(Some(3)));
    assert_eq!(join("b", 6), Ok(Some(2)));
    assert_eq!(join("b", 7), Err(NoRoom::InQueue));
}

#[test]
fn no_order_of_events_passes_a_limit_or_leaves_anything_counted() {
    let capped = share("max_running_jobs = 2\nmax_total_memory = '50m'");
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut jobs = scheduler(rng.usize(1..6));
        let mut present: Vec<(Ticket, &str)> = Vec::new();
        for ticket in 0..100 {
            let team = ["a", "b", "c"][rng.usize(..3)];
            let git_server = rng.bool().then(|| rng.u8(..2).to_string());
            let demand = Demand { git_server, ..with_memory(team, rng.u64(1..50)) };
            jobs.add(ticket, demand, if team == "a" { capped } else { Share::default() });
            present.push((ticket, team));

            let (other, _) = present[rng.usize(..present.len())];
            jobs.advance(other, [Stage::Running, Stage::Pushing, Stage::Open][rng.usize(..3)]);
            if rng.bool() {
                let (gone, team) = present.swap_remove(rng.usize(..present.len()));
                jobs.remove(team, gone);
            }
            jobs.start_all();
            let of_a = jobs.teams.get("a").map(|team| team.usage).unwrap_or_default();
            assert!(of_a.jobs <= 2 && of_a.memory_bytes <= 50 * MIB, "seed {seed}");
            assert!(jobs.usage.jobs <= jobs.capacity.slots, "seed {seed}");
            assert!(jobs.usage.memory_bytes <= 100 * MIB, "seed {seed}");
        }
        // Whenever nothing has started, a waiting job must be able to.
        while !present.is_empty() {
            jobs.start_all();
            let started = present.iter().position(|(ticket, _)| jobs.started.contains_key(ticket));
            let (ticket, team) = present.swap_remove(started.expect("a job that has started"));
            jobs.remove(team, ticket);
        }
        assert!(jobs.teams.is_empty() && jobs.at_git_server.is_empty(), "seed {seed}");
        assert_eq!((jobs.usage.jobs, jobs.usage.memory_bytes), (0, 0), "seed {seed}");
    }
}
