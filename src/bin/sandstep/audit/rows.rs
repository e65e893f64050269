//! Entries as rows of a table.

use sandstep_audit::{Entry, Event, Filter, HttpRequest, Kind};
use sandstep_protocol::Network;

use crate::table::{self, wire_name};
use crate::terminal::shortened;

const HEAD: [&str; 8] = ["SEQ", "TIME", "EVENT", "UID", "TEAM", "JOB", "IMAGE", "DETAIL"];
const WIDTHS: [usize; 8] = [6, 20, 7, 5, 10, 36, 24, 0];
const TEXT_WIDTH: usize = 120;
const SHOWN_ITEMS: usize = 5;

pub fn head() -> String {
    table::row(HEAD.map(String::from), WIDTHS)
}

pub fn row(Entry { seq, time, event, .. }: &Entry, filter: &Filter) -> String {
    let cells = [
        Some(seq.to_string()),
        Some(format!("{time:.0}")),
        Some(wire_name(event.event)),
        event.caller.map(|caller| caller.uid.to_string()),
        event.team.clone(),
        event.job_id.clone(),
        event.image.as_deref().map(|image| shortened(image, TEXT_WIDTH)),
        Some(detail(event, filter)),
    ];
    table::row(cells.map(|cell| cell.unwrap_or_else(|| "-".into())), WIDTHS)
}

fn detail(event: &Event, filter: &Filter) -> String {
    let when = |kinds: &[Kind], text: &Option<String>| {
        text.clone().filter(|_| kinds.contains(&event.event))
    };
    let reached = filter.reached_in(event).map(|row| place(&row.host, Some(row.port)));
    let refused = filter.refused_in(event);
    let refused = refused.map(|row| format!("{} ({})", place(&row.host, row.port), row.reason));
    let is_start = matches!(event.event, Kind::Started | Kind::Push | Kind::Commit);
    let parts = [
        when(&[Kind::Policy, Kind::PolicyRefused], &event.policy).map(|h| format!("policy {h}")),
        (event.session && event.event == Kind::Started).then(|| "session".to_owned()),
        event.from_job.as_ref().map(|job| format!("from job {job}")),
        event.commit_of.as_ref().map(|session| format!("changes of session {session}")),
        event.command_id.map(|number| format!("command {number}")),
        event.terminal.then(|| "terminal".to_owned()),
        when(&[Kind::Started, Kind::Command], &event.command)
            .map(|command| shortened(&command, TEXT_WIDTH)),
        when(&[Kind::Command], &event.path)
            .map(|path| format!("in {}", shortened(&path, TEXT_WIDTH))),
        when(&[Kind::Write], &event.path).map(|path| shortened(&path, TEXT_WIDTH)),
        event.input.as_deref().map(|input| format!("input {}", shortened(input, TEXT_WIDTH))),
        when(&[Kind::Started, Kind::CacheCleared], &event.cache)
            .map(|name| format!("cache {name}")),
        when(&[Kind::Started], &event.pinned_image).map(|image| format!("pinned to {image}")),
        is_start.then(|| settings(event)).flatten(),
        event.signature.as_ref().map(|signature| {
            if signature.closing { "closes the log" } else { "signs the log" }.to_owned()
        }),
        event.request.as_ref().map(request),
        credentials(&event.credentials).filter(|_| event.event != Kind::Ended),
        event.base_sha.as_ref().map(|commit| format!("base {commit}")),
        event.state.map(wire_name),
        event.exit_code.map(|code| format!("exit {code}")),
        event.code.map(wire_name),
        event.cancelled_by.map(|caller| format!("cancelled by uid {}", caller.uid)),
        changed_paths(event),
        event.commit.as_ref().map(|commit| format!("commit {commit}")),
        event.pull_request.as_deref().map(|url| shortened(url, TEXT_WIDTH)),
        event.push_of.as_ref().map(|job| format!("patch of {job}")),
        event.approver.as_ref().map(|name| format!("approved by {}", shortened(name, TEXT_WIDTH))),
        (!event.approvals.is_empty()).then(|| "approver verified".to_owned()),
        listed("reached", reached.collect()),
        listed("refused", refused.collect()),
        event.reason.as_deref().map(|reason| shortened(reason, TEXT_WIDTH)),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

/// What a request asked for besides its command, where that is not the default.
fn settings(event: &Event) -> Option<String> {
    let labels = event.labels.iter().map(|(name, value)| format!("{name}={value}"));
    let parts = [
        (event.network == Some(Network::Egress)).then(|| "egress".to_owned()),
        (event.push == Some(false)).then(|| "no push".to_owned()),
        listed("variables", event.variables.clone()),
        listed("labels", labels.collect()),
    ];
    let parts: Vec<String> =
        parts.iter().flatten().map(|part| shortened(part, TEXT_WIDTH)).collect();
    (!parts.is_empty()).then(|| parts.join("; "))
}

fn changed_paths(event: &Event) -> Option<String> {
    let count = event.files_changed_count?;
    Some(format!("changed {count}: {}", shortened(&event.files_changed.join(", "), TEXT_WIDTH)))
}

fn request(request: &HttpRequest) -> String {
    let HttpRequest { method, host, port, path, bytes_sent, bytes_received, .. } = request;
    let scheme = if request.plain_text { "http" } else { "https" };
    let outcome = match (&request.refused, request.status) {
        (Some(reason), _) => format!("refused ({reason})"),
        (None, Some(status)) => {
            format!("{status}, {bytes_sent} bytes up and {bytes_received} down")
        }
        (None, None) => "no answer".to_owned(),
    };
    format!("{method} {scheme}://{host}:{port}{} {outcome}", shortened(path, TEXT_WIDTH))
}

fn credentials(names: &[String]) -> Option<String> {
    (!names.is_empty()).then(|| format!("with {}", names.join(", ")))
}

fn place(host: &str, port: Option<u16>) -> String {
    match port {
        Some(port) if host.contains(':') => format!("[{host}]:{port}"),
        Some(port) => format!("{host}:{port}"),
        None => host.to_owned(),
    }
}

fn listed(verb: &str, all: Vec<String>) -> Option<String> {
    match all.len() {
        0 => None,
        1..=SHOWN_ITEMS => Some(format!("{verb} {}", all.join(", "))),
        count => {
            let shown = all[..SHOWN_ITEMS].join(", ");
            Some(format!("{verb} {shown} and {} more", count - SHOWN_ITEMS))
        }
    }
}
