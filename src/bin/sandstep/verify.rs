//! `sandstep verify`.

use std::path::PathBuf;
use std::process::ExitCode;

use sandstep_provenance::trailer;
use sandstep_provenance::verify::{
    AllowedSigners, Attested, Repository, StatedFacts, Verifier, read_statements,
};
use sandstep_workflow_cli::signing::read_approvers;
use serde::Serialize;

use crate::failure::{Failure, status};
use crate::table::table;
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// A commit, or a range such as origin/main..HEAD
    commit: String,
    /// The git repository
    #[arg(long, value_name = "DIR", default_value = ".")]
    repo: PathBuf,
    /// The keys that may sign, in the format of ssh-keygen's allowed signers
    #[arg(long, value_name = "FILE")]
    allowed_signers: PathBuf,
    /// A job's provenance artifact. Each commit must then match one [repeatable]
    #[arg(long, value_name = "FILE")]
    statement: Vec<PathBuf>,
    /// Reject a commit that an allowed key signed, but that has no provenance
    #[arg(long)]
    require_provenance: bool,
    /// Reject a commit unless its statement holds approvals, all signed by keys in this list
    #[arg(long, value_name = "FILE", requires = "statement")]
    approvers: Option<PathBuf>,
    /// Print JSON, in place of a table
    #[arg(long)]
    json: bool,
}

/// What was found of one commit.
#[derive(Serialize)]
struct Finding {
    commit: String,
    verified: bool,
    /// Why it is not verified.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(flatten)]
    attested: Option<Attested>,
}

pub fn run(args: Args) -> Result<ExitCode, Failure> {
    let mut statements = Vec::new();
    for file in &args.statement {
        statements.extend(read_statements(file)?);
    }
    let verifier = Verifier {
        repository: Repository::new(args.repo),
        signers: AllowedSigners::read(&args.allowed_signers)?,
        statements,
        requires_provenance: args.require_provenance,
        approvers: args.approvers.as_deref().map(read_approvers).transpose()?,
    };
    let mut findings = Vec::new();
    for commit in verifier.repository.commits(&args.commit)? {
        let outcome = verifier.check(&commit)?;
        let reason = outcome.as_ref().err().map(ToString::to_string);
        findings.push(Finding {
            commit,
            verified: reason.is_none(),
            reason,
            attested: outcome.ok(),
        });
    }

    let count = findings.len();
    let rejected = findings.iter().filter(|finding| !finding.verified).count();
    if args.json {
        terminal::print_json(&findings)?;
    } else {
        let tables: Vec<String> = findings.into_iter().map(Finding::table).collect();
        terminal::print(&tables.join("\n"))?;
    }
    terminal::note(format_args!("{} of {count} commits verified", count - rejected));
    Ok(status(rejected == 0))
}

impl Finding {
    fn table(self) -> String {
        let row = |name: &str, value: String| [name.to_lowercase(), value];
        let mut rows = vec![row("commit", self.commit)];
        rows.extend(self.reason.map(|reason| row("result", format!("REJECTED: {reason}"))));
        let Some(attested) = self.attested else { return table(rows.into_iter()) };

        let result = match (attested.trailers.is_empty(), &attested.statement) {
            (true, _) => "verified; it has no provenance",
            (false, None) => "verified; its statement was not given",
            (false, Some(_)) => "verified, with its statement",
        };
        rows.push(row("result", result.into()));
        rows.push(row("signer", format!("{} ({})", attested.signer, attested.key)));
        rows.push(row("subject", attested.subject));
        let approver_remark = if attested.trailers.contains_key(trailer::APPROVER_VERIFIED) {
            " (as the runner verified)"
        } else {
            " (as the pusher stated)"
        };
        if !attested.approved_by.is_empty() {
            rows.push(row("approval signed by", attested.approved_by.join(", ")));
        }
        for (name, value) in attested.trailers {
            let remark = if name == trailer::APPROVER { approver_remark } else { "" };
            let value = value + remark;
            rows.push(row(name.trim_start_matches(trailer::PREFIX), value));
        }
        let stated = attested.statement.into_iter().flat_map(stated_rows);
        rows.extend(stated.map(|(name, value)| row(name, value)));
        table(rows.into_iter())
    }
}

fn stated_rows(facts: StatedFacts) -> Vec<(&'static str, String)> {
    let list = |items: Vec<String>| if items.is_empty() { "none".into() } else { items.join(", ") };
    let mut rows = vec![
        ("pushed to", format!("{} of connection {}", facts.pushed_to, facts.connection)),
        ("base commit", facts.base.unwrap_or("none".into())),
        ("image name", facts.image),
        ("command", facts.command),
        ("exit code", facts.exit_code.map_or("none".into(), |code| code.to_string())),
        ("caller", format!("uid {}, for team {}", facts.caller.uid, facts.team)),
        ("hosts reached", list(facts.hosts_reached)),
        ("secrets", list(facts.secrets)),
        ("credentials used", list(facts.credentials_used)),
    ];
    rows.extend(facts.cache.map(|name| ("cache", name)));
    rows.extend(facts.push.map(|push| {
        (
            "pushed later",
            format!("by uid {}, under policy sha256:{}", push.caller.uid, push.policy_sha256),
        )
    }));
    rows
}
