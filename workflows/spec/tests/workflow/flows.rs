//! YAML flows, on the same machine.

mod archiving;
mod calls;
mod checks;
mod conditions;
mod contracts;
mod debugging;
mod differences;
mod failures;
mod literals;
mod reading;
mod sequence;
mod stored;
mod waits;
mod warnings;

use sandstep_workflow::flow::File;
use sandstep_workflow::*;
use serde_json::{Value, json};

use crate::host::{Host, output};

const SERVICES: &str = "
box: {transport: container, transport_config: {image: tools}}
web: {transport: http, transport_config: {base_url: 'https://example.com/hidden'}}
";

fn file(name: &str, text: &str) -> File {
    File { name: name.into(), bytes: text.into() }
}

/// A flow with the step `work`, these items, and then the terminal `done`. `more` has further keys.
fn flow(items: &[&str], more: &str) -> String {
    let items: String = items.iter().map(|item| format!("  - {{{item}}}\n")).collect();
    let steps =
        if more.contains("steps:") { "" } else { "steps: {work: {service: box, action: do}}\n" };
    format!("workflow: main\nflow:\n{items}  - {{name: done, terminal: true}}\n{steps}{more}\n")
}

fn named(name: &str, flow: String) -> String {
    flow.replace("workflow: main\n", &format!("workflow: {name}\n"))
}

fn report_with(flow: &str, services: &str, children: &[&str]) -> Report {
    let others =
        || children.iter().zip(0..).map(|(text, n)| file(&format!("{n}.yaml"), text)).collect();
    Report::of_flow(&file("main.yaml", flow), Some(&file("services.yaml", services)), others)
}

fn findings(report: &Report) -> String {
    report
        .findings()
        .iter()
        .map(|found| format!("{}:{found}\n", found.file.as_deref().unwrap_or("?")))
        .collect()
}

/// It has an error, whose line has each of these parts.
#[track_caller]
fn assert_refused(report: &Report, parts: &[&str]) {
    let all = findings(report);
    let is_it = |line: &str| parts.iter().all(|part| line.contains(part));
    assert!(report.runnable().is_none() && all.lines().any(is_it), "{parts:?} is not in:\n{all}");
}

/// It may run, and has one warning, whose line has each of these parts.
#[track_caller]
fn assert_warned(report: &Report, parts: &[&str]) {
    let all = findings(report);
    let is_it = report.findings().len() == 1 && parts.iter().all(|part| all.contains(part));
    assert!(report.runnable().is_some() && is_it, "{parts:?} is not all of:\n{all}");
}

fn checked(items: &[&str], more: &str) -> Report {
    report_with(&flow(items, more), SERVICES, &[])
}

#[track_caller]
fn start_with(flow: &str, services: &str, children: &[&str], trigger: Value) -> Host {
    let read = report_with(flow, services, children);
    assert_eq!(findings(&read), "", "{flow}");
    start_despite_warnings(&read, trigger)
}

/// From the bundle, as a host would.
#[track_caller]
fn start_despite_warnings(read: &Report, trigger: Value) -> Host {
    let stored = Report::new(read.bundle().expect("a bundle"), &Catalog::default());
    let spec = stored.runnable().unwrap_or_else(|| panic!("{}", findings(&stored))).clone();
    let max_transitions = spec.default_max_transitions();
    Host::of(spec, Start { max_transitions, ..Start::new("r1", trigger.into()) })
}

#[track_caller]
fn start(flow: &str, trigger: Value) -> Host {
    start_with(flow, SERVICES, &[], trigger)
}

impl Host {
    /// Through JSON and back, as between two histories.
    fn reload(&mut self) {
        let state = serde_json::from_value(json!(self.machine.state())).expect("a state");
        assert_eq!(&state, self.machine.state());
        self.machine = Machine::restore(self.machine.spec().clone(), state);
    }

    /// Ends an action with this result, and gives what it was sent.
    #[track_caller]
    fn give(&mut self, name: &str, result: Value) -> Value {
        self.reload();
        json!(self.finish(name, output(json!({"result": result}))).inputs)
    }

    #[track_caller]
    fn throw(&mut self, name: &str, code: &str) {
        self.reload();
        let thrown =
            Thrown { code: Some(code.into()), permanent: false, ..Thrown::permanent("no luck") };
        self.finish(name, Outcome::Thrown(thrown));
    }

    fn signal(&mut self, name: &str, payload: Value) -> Result<(), Refusal> {
        self.reload();
        self.send(Event::Signal(name.into(), payload.into()))
    }

    /// Its status and its result.
    #[track_caller]
    fn end(&self) -> Value {
        json!([self.ending()["status"], self.ending()["result"]])
    }

    /// The step, the code and the cause code of a run that has failed.
    #[track_caller]
    fn failure(&self) -> Value {
        assert_eq!(self.ending()["status"], "FAILED", "{}", self.ending());
        json!(["step", "code", "cause_code"].map(|key| self.ending()["failure"][key].take()))
    }
}
