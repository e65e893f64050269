//! Whom a `pushPatch` step names as the approvers of its patch.

use sandstep_interpreter::{FactTracker, JobPatch};
use sandstep_workflow::{
    Answer, Catalog, Command, Data, Event, Machine, Outcome, Reply, Report, Start,
};
use serde_json::{Value, json};

/// One node of a run that goes straight from each to the next.
enum Stage {
    /// A shell node that stores a patch. Its job has the node's id.
    Edit(&'static str),
    /// An approval with this `patchFrom`, which these people approve.
    Approved(Option<&'static str>, &'static [&'static str]),
    /// One that is rejected.
    Rejected(Option<&'static str>),
}
use Stage::*;

fn spec(stages: &[Stage]) -> Value {
    let id_at = |position: usize| match stages.get(position) {
        Some(Edit(id)) => id.to_string(),
        Some(_) => format!("ask{position}"),
        None => "push".to_owned(),
    };
    let mut nodes = json!({
        "push": {"type": "step", "step": "pushPatch", "config": {"jobId": "edit"}, "next": "end"},
        "end": {"type": "terminate", "status": "SUCCESS"},
    });
    for (position, stage) in stages.iter().enumerate() {
        let next = id_at(position + 1);
        let approval = |shown, count: usize| {
            json!({
                "type": "humanApproval", "title": "?", "timeout": "1h", "patchFrom": shown,
                "approverCount": {"literal": count},
                "onApprove": next, "onReject": next, "onTimeout": next,
            })
        };
        nodes[id_at(position)] = match stage {
            Edit(_) => json!({"type": "shell", "image": "i", "command": "c", "next": next}),
            Approved(shown, names) => approval(shown, names.len()),
            Rejected(shown) => approval(shown, 1),
        };
    }
    json!({"schemaVersion": 1, "name": "test", "entry": id_at(0), "nodes": nodes})
}

fn events(stage: &Stage, step: u64) -> Vec<Event> {
    let answer = |by: &str, reply| Event::Answer(step, Answer::new(by, reply, Some("why".into())));
    match stage {
        Edit(id) => {
            let preview = json!({"jobId": id, "sha256": "ab", "bytes": 1, "files": []});
            let output = json!({"jobId": id, "patchArtifactId": "p", "patchPreview": preview});
            vec![Event::Finished(step, Outcome::Output(output.into()))]
        }
        Approved(_, names) => names.iter().map(|name| answer(name, Reply::Approve)).collect(),
        Rejected(_) => vec![answer("cy", Reply::Reject)],
    }
}

/// What a push of the job `edit` is told after these stages.
fn patch_after(stages: &[Stage]) -> Option<JobPatch> {
    let report = Report::new(spec(stages).to_string().as_bytes(), &Catalog::default());
    let spec = report.runnable().expect("a valid spec");
    let start = Start::new("run", Data::empty());
    let (mut machine, mut commands) = Machine::start(spec.clone(), start, 0).expect("a run");
    for event in stages.iter().zip(1..).flat_map(|(stage, step)| events(stage, step)) {
        commands.extend(machine.apply(event, 0).expect("the event is taken"));
    }
    let mut tracker = FactTracker::default();
    commands.iter().for_each(|command| tracker.observe(spec, command));
    let Some(Command::Dispatch(push)) = commands.pop() else { panic!("no push began") };
    tracker.call(spec, push).facts.patch
}

#[track_caller]
fn assert_approvers(stages: &[Stage], names: &[&str]) {
    let approvers = names.iter().map(ToString::to_string).collect();
    assert_eq!(
        patch_after(stages),
        Some(JobPatch::Stored { approvers, signatures: Default::default() })
    );
}

const THIS: Option<&str> = Some("edit");
const OTHER: Option<&str> = Some("other");

#[test]
fn everyone_who_approved_this_patch_is_named_ahead_of_any_later_approval() {
    let stages = [
        Edit("edit"),
        Approved(THIS, &["ana", "bo"]),
        Approved(THIS, &["bo", "di"]),
        Approved(None, &["ed"]),
    ];
    assert_approvers(&stages, &["ana", "bo", "di"]);
}

#[test]
fn approval_that_shows_no_patch_counts_only_after_the_patch_was_made() {
    assert_approvers(&[Edit("edit"), Approved(None, &["ana"]), Approved(None, &["bo"])], &["bo"]);
    assert_approvers(&[Edit("other"), Approved(None, &["ana"]), Edit("edit")], &[]);
}

#[test]
fn approval_of_another_patch_does_not_count() {
    assert_approvers(&[Edit("edit"), Edit("other"), Approved(THIS, &["ana"])], &["ana"]);
    assert_approvers(&[Edit("edit"), Edit("other"), Approved(OTHER, &["ana"])], &[]);
}

#[test]
fn rejection_voids_the_approvals_before_it() {
    assert_approvers(&[Edit("edit"), Approved(THIS, &["ana"]), Rejected(THIS)], &[]);
    assert_approvers(&[Edit("edit"), Approved(None, &["ana"]), Rejected(None)], &[]);
    assert_approvers(&[Edit("edit"), Rejected(THIS), Approved(None, &["ana"])], &[]);
    assert_approvers(&[Edit("edit"), Rejected(THIS), Approved(THIS, &["ana"])], &["ana"]);
}

#[test]
fn job_of_another_run_is_unknown() {
    assert_approvers(&[Edit("edit")], &[]);
    assert_eq!(patch_after(&[Edit("other")]), None);
}
