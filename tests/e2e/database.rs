//! Changing a stopped runner's job records behind its back, to fill or to damage them.

use rusqlite::Connection;
use sandstep_testkit::Signal;

use crate::site::Site;

/// Stops the runner, runs these statements on its records, and starts it again.
pub fn run_sql_on_records(site: &mut Site, statements: &str) {
    site.runner.stop(Signal::SIGTERM);
    let file = site.runner.state_dir().join("jobs.sqlite");
    let database = Connection::open(file).expect("open the records");
    database.execute_batch(statements).expect("change the records");
    drop(database);
    site.runner.restart();
}

/// Adds `count` older copies of the only job.
pub fn add_copies_of_job(site: &mut Site, count: usize) {
    let statement = format!(
        "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count}),
              twins(twin) AS (SELECT printf('00000000-0000-7000-8000-%012d', n) FROM numbers)
         INSERT INTO jobs (id, team, connection, state, ended, brief, whole)
         SELECT twin, team, connection, state, ended, replace(brief, id, twin), replace(brief, id, twin)
         FROM twins, jobs"
    );
    run_sql_on_records(site, &statement);
}
