//! The flags that describe a new session.

use sandstep_policy::{Branch, CacheName};
use sandstep_protocol::{Client, CommonFields, SessionRequest};

use crate::failure::Failure;
use crate::records::Records;
use crate::{sandbox_flags, values};

#[derive(clap::Args)]
#[group(id = "new_session")]
#[command(next_help_heading = "New session")]
pub struct Args {
    /// The image to run
    #[arg(long)]
    image: Option<String>,
    /// The branch to check out and push to
    #[arg(long, value_parser = Branch::parse)]
    pub branch: Option<Branch>,
    /// Push only while the branch is at this commit, and later at the session's own last one
    #[arg(long, value_name = "HEX", value_parser = values::hexadecimal(40..=40))]
    expected_sha: Option<String>,
    /// Start where this job ended: with its image, commit, patch, limits and network
    #[arg(long, value_name = "ID")]
    pub from_job: Option<String>,
    /// Leave that job's patch out
    #[arg(long, requires = "from_job")]
    no_patch: bool,
    /// End the session when it has not been used for this long [default: the team's limit]
    #[arg(long, value_name = "DURATION", value_parser = values::millis)]
    idle_timeout: Option<u64>,
    /// End the session after this long [default: the team's limit]
    #[arg(long, value_name = "DURATION", value_parser = values::millis)]
    lifetime: Option<u64>,
    /// Keep HOME under this name for later sessions and steps
    #[arg(long, value_name = "NAME", value_parser = CacheName::parse)]
    cache: Option<CacheName>,
    /// Commit only the changes that match, from the repository's root [repeatable]
    #[arg(long, value_name = "GLOB")]
    path: Vec<String>,
    /// Commit only changes to files that git already knows
    #[arg(long)]
    tracked_only: bool,
    /// Store each commit as a patch, and push nothing
    #[arg(long)]
    no_push: bool,
    #[command(flatten)]
    pub sandbox: sandbox_flags::Args,
}

impl Args {
    pub fn check(&self) -> Result<(), Failure> {
        if self.image.is_none() && self.from_job.is_none() {
            return Err(Failure::Usage("a new session needs --image or --from-job"));
        }
        self.sandbox.services.check()
    }

    /// `connection` may be empty if there is a job to start from.
    pub async fn request(
        &self,
        client: &Client,
        connection: String,
    ) -> Result<SessionRequest, Failure> {
        let mut from_job = None;
        if let Some(id) = &self.from_job {
            from_job = Some(Records::Runner(client.clone()).whole_id(id).await?);
        }
        let image = self.image.clone().unwrap_or_default();
        Ok(SessionRequest {
            branch: self.branch.as_ref().map(Branch::to_string),
            expected_sha: self.expected_sha.clone(),
            from_job,
            with_patch: self.no_patch.then_some(false),
            idle_timeout_ms: self.idle_timeout,
            lifetime_ms: self.lifetime,
            cache: self.cache.as_ref().map(CacheName::to_string),
            paths: (!self.path.is_empty()).then(|| self.path.clone()),
            tracked_only: self.tracked_only.then_some(true),
            push: self.no_push.then_some(false),
            ..SessionRequest::from_common(CommonFields {
                connection,
                image,
                ..self.sandbox.common_fields()
            })
        })
    }
}
