//! `sandstep jobs`.

use std::process::ExitCode;

use jiff::Timestamp;
use sandstep_policy::quote;
use sandstep_protocol::{Job, JobKind, JobQuery, JobState, ShellOutput};

use crate::failure::Failure;
use crate::records::{Records, RecordsTarget, has_ended};
use crate::table::{names, table, wire_name};
use crate::terminal::shortened;
use crate::{terminal, values};

const STATES: &[&str] = &["queued", "running", "passed", "failed", "cancelled"];
const LIST_FLAGS: [&str; 7] = ["state", "connection", "branch", "label", "key", "limit", "before"];
const COMMAND_WIDTH: usize = 40;
const RESULT_WIDTH: usize = 200;

#[derive(clap::Args)]
pub struct Args {
    /// Show this job, in place of the list; the first digits of its id are enough
    #[arg(conflicts_with_all = LIST_FLAGS)]
    id: Option<String>,
    /// Cancel the job, and wait for it to end
    #[arg(long, requires = "id")]
    cancel: bool,
    /// Cancel all of this team's jobs and sessions, and wait for them to end
    #[arg(long, value_name = "TEAM", conflicts_with_all = LIST_FLAGS, conflicts_with = "id")]
    cancel_team: Option<String>,
    /// Print JSON, in place of a table
    #[arg(long)]
    json: bool,
    /// List only jobs in this state
    #[arg(long, value_parser = values::choice::<JobState>(STATES))]
    state: Option<JobState>,
    /// List only jobs on this connection
    #[arg(long, value_name = "NAME")]
    connection: Option<String>,
    /// List only jobs on this branch
    #[arg(long)]
    branch: Option<String>,
    /// List only jobs with this label
    #[arg(long, value_name = "NAME[=VALUE]")]
    label: Option<String>,
    /// List only jobs with this idempotency key
    #[arg(long)]
    key: Option<String>,
    /// List at most this many, up to 1000 [default: 100]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// List only jobs older than this one
    #[arg(long, value_name = "ID")]
    before: Option<String>,
    #[command(flatten)]
    target: RecordsTarget,
}

pub async fn run(args: Args) -> Result<ExitCode, Failure> {
    let outcome = args.target.with(async |records| match (&args.id, &args.cancel_team) {
        (Some(id), _) => args.show(records, id).await,
        (None, Some(team)) => args.cancel_all(records, team).await,
        (None, None) => args.list(records).await,
    });
    outcome
        .await
        .or_else(|failure| if args.json { Err(failure) } else { Ok(failure.report_plain()) })
}

impl Args {
    async fn list(&self, records: &Records) -> Result<(), Failure> {
        let query = JobQuery {
            limit: self.limit,
            before: self.before.clone(),
            state: self.state,
            connection: self.connection.clone(),
            branch: self.branch.clone(),
            label: self.label.clone(),
            key: self.key.clone(),
            id_prefix: None,
        };
        let list = records.jobs(&query).await?;
        if !list.damaged.is_empty() {
            terminal::note(format_args!(
                "these jobs are left out, since their records in jobs.sqlite are damaged: {}",
                names(&list.damaged)
            ));
        } else if list.jobs.is_empty() {
            terminal::note(self.why_none(records).await?);
        }
        if self.json {
            return Ok(terminal::print_json(&list)?);
        }
        let head = ["ID", "STATE", "CREATED", "TIME", "CONNECTION", "IMAGE", "COMMAND"];
        let rows = list.jobs.iter().map(row);
        Ok(terminal::print(&table([head.map(String::from)].into_iter().chain(rows)))?)
    }

    /// A misspelt filter must not pass for a runner that has done nothing.
    async fn why_none(&self, records: &Records) -> Result<String, Failure> {
        if let Some(name) = &self.connection {
            let known = records.connections().await?;
            if !known.contains(name) {
                let name = quote(name);
                return Ok(format!(
                    "there is no connection {name:?}; there are: {}",
                    names(&known)
                ));
            }
        }
        let newest = records.jobs(&JobQuery { limit: Some(1), ..JobQuery::default() }).await?;
        Ok(match newest.jobs.first() {
            Some(job) => format!("no job matches the filters; the newest of all is {}", job.id),
            None => "no job is on record that you may see".to_owned(),
        })
    }

    async fn cancel_all(&self, records: &Records, team: &str) -> Result<(), Failure> {
        let jobs = records.cancel_team(team).await?;
        if self.json {
            return Ok(terminal::print_json(&jobs)?);
        }
        for id in &jobs.ended_otherwise {
            terminal::note(format_args!("job {id} ended before it could be cancelled"));
        }
        Ok(terminal::print(&format!("jobs cancelled: {}\n", jobs.cancelled.len()))?)
    }

    async fn show(&self, records: &Records, id: &str) -> Result<(), Failure> {
        let id = &records.whole_id(id).await?;
        let job = if self.cancel { records.cancel(id).await? } else { records.job(id).await? };
        if self.cancel && job.state != JobState::Cancelled {
            terminal::note(format_args!("job {} ended before it could be cancelled", job.id));
        }
        Ok(if self.json { terminal::print_json(&job) } else { terminal::print(&details(&job)) }?)
    }
}

fn row(job: &Job) -> [String; 7] {
    [
        job.id.clone(),
        wire_name(job.state),
        format!("{:.0}", job.created_at),
        elapsed(job),
        job.connection.clone(),
        job.image.clone(),
        match (&job.push_of, &job.commit_of) {
            (Some(step), _) => format!("(push of {step})"),
            (_, Some(session)) => format!("(commit of {session})"),
            _ if job.session => "(session)".to_owned(),
            _ => shortened(job.command.as_deref().unwrap_or_default(), COMMAND_WIDTH),
        },
    ]
}

fn details(job: &Job) -> String {
    let shell = job.result.as_ref().filter(|_| job.kind == JobKind::Shell);
    let shell: Option<ShellOutput> = shell.and_then(|result| result.read().ok());
    let result = shell.as_ref().and_then(|output| output.result.as_ref());
    let fields = [
        ("id", Some(job.id.clone())),
        ("kind", Some(if job.session { "session".to_owned() } else { wire_name(job.kind) })),
        ("state", Some(wire_name(job.state))),
        ("phase", job.phase.map(wire_name)),
        ("created", Some(format!("{:.0}", job.created_at))),
        ("time", Some(elapsed(job))),
        ("team", Some(job.team.clone())),
        ("connection", Some(job.connection.clone())),
        ("branch", job.branch.clone()),
        ("base commit", job.base_sha.clone()),
        ("cache", job.cache.clone()),
        ("backend", job.backend.clone()),
        ("image", Some(job.image.clone())),
        ("pinned to", job.pinned_image.clone()),
        ("image id", job.image_id.clone()),
        ("command", job.command.clone()),
        ("summary", shell.as_ref().map(|output| output.summary.clone())),
        ("result", result.map(|json| shortened(json.as_str(), RESULT_WIDTH))),
        ("pushes the patch of", job.push_of.clone()),
        ("commits the session", job.commit_of.clone()),
        ("started from", job.from_job.clone()),
        ("key", job.idempotency_key.clone()),
        ("cancelled by", job.cancelled_by.map(|caller| format!("uid {}", caller.uid))),
        ("approver", job.approver.clone()),
        ("approver verified", (!job.approvals.is_empty()).then(|| "by signature".to_owned())),
        ("commit", job.committed_sha.clone().or_else(|| shell.as_ref()?.committed_sha.clone())),
        ("provenance", shell.as_ref().and_then(|output| output.provenance_artifact_id.clone())),
        ("pull request", shell.and_then(|output| Some(output.pull_request?.url))),
        ("error", job.error.as_ref().map(|e| format!("{}: {e}", wire_name(e.code)))),
        ("log", job.artifact_id.clone()),
        ("patch", job.patch_artifact_id.clone()),
        ("patch sha256", job.patch_sha256.clone()),
    ];
    let labels = job.labels.iter().map(|(name, value)| ("label", Some(format!("{name}={value}"))));
    table(fields.into_iter().chain(labels).filter_map(|(name, value)| Some([name.into(), value?])))
}

fn elapsed(job: &Job) -> String {
    let end = match job.finished_at {
        Some(end) => end,
        // Its runner was killed, and none has started since.
        None if has_ended(job) => return "-".to_owned(),
        None => Timestamp::now(),
    };
    format!("{:.1}s", end.duration_since(job.created_at).as_secs_f64())
}
