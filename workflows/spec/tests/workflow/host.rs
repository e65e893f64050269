//! A host whose work ends when, and as, a test says.

use std::collections::BTreeMap;
use std::sync::Arc;

use sandstep_workflow::*;
use serde_json::{Value, json};

/// A whole spec, whose entry is its first node.
pub fn document(nodes: Value) -> Value {
    let entry = nodes.as_object().and_then(|nodes| nodes.keys().next()).cloned();
    json!({"schemaVersion": 1, "name": "test", "entry": entry, "nodes": nodes})
}

pub fn report(nodes: Value) -> Report {
    Report::new(document(nodes).to_string().as_bytes(), &Catalog::default())
}

pub fn with(mut node: Value, fields: Value) -> Value {
    node.as_object_mut().expect("a node").extend(fields.as_object().expect("fields").clone());
    node
}

pub fn work(fields: Value) -> Value {
    with(json!({"type": "shell", "image": "tools", "command": "make", "next": "end"}), fields)
}

/// Ends with these roots, or paths, as its result.
pub fn end(paths: &[&str]) -> Value {
    let result: Value = paths.iter().map(|path| (*path, json!({"from": path}))).collect();
    json!({"type": "terminate", "status": "SUCCESS", "result": result})
}

pub fn output(value: Value) -> Outcome {
    Outcome::Output(value.into())
}

pub fn gate_failure() -> Outcome {
    output(json!({"passed": false, "summary": "two tests failed"}))
}

pub fn thrown() -> Outcome {
    Outcome::Thrown(Thrown { permanent: false, ..Thrown::permanent("no disk") })
}

pub struct Host {
    pub machine: Machine,
    pub tasks: Vec<Task>,
    pub stops: Vec<u64>,
    pub steps: BTreeMap<u64, Step>,
    pub now: i64,
}

impl Host {
    #[track_caller]
    pub fn start(nodes: Value) -> Self {
        Self::start_with(nodes, Start::new("r1", Data::empty()))
    }

    #[track_caller]
    pub fn on(payload: Value, nodes: Value) -> Self {
        Self::start_with(nodes, Start::new("r1", payload.into()))
    }

    #[track_caller]
    pub fn start_with(nodes: Value, start: Start) -> Self {
        let report = report(nodes);
        let spec = report.spec().unwrap_or_else(|| panic!("{:?}", report.findings())).clone();
        Self::of(spec, start)
    }

    pub fn of(spec: Arc<Spec>, start: Start) -> Self {
        let (machine, commands) = Machine::start(spec, start, 0).expect("a small input");
        let mut host =
            Self { machine, tasks: vec![], stops: vec![], steps: BTreeMap::new(), now: 0 };
        host.obey(commands);
        host
    }

    fn obey(&mut self, commands: Vec<Command>) {
        for command in commands {
            match command {
                Command::Dispatch(task) => self.tasks.push(task),
                Command::Stop(step) => self.stops.push(step),
                Command::Record(step) => _ = self.steps.insert(step.visit.number, *step),
                Command::Finish(_) => assert_eq!(self.tasks, [], "it ended with work under way"),
                Command::StartTimer(..) | Command::CancelTimer(_) => {}
            }
        }
    }

    pub fn send(&mut self, event: Event) -> Result<(), Refusal> {
        self.machine.apply(event, self.now).map(|commands| self.obey(commands))
    }

    #[track_caller]
    pub fn finish(&mut self, name: &str, outcome: Outcome) -> Task {
        let position = self.tasks.iter().position(|task| task.visit.name() == name);
        let task = self.tasks.remove(position.expect("the node is at work"));
        self.send(Event::Finished(task.visit.number, outcome)).expect("the outcome is taken");
        task
    }

    pub fn working(&self) -> Vec<String> {
        self.tasks.iter().map(|task| task.visit.name()).collect()
    }

    #[track_caller]
    pub fn wait(&self, name: &str) -> Step {
        self.machine.waits().find(|step| step.visit.name() == name).expect("the node waits").clone()
    }

    #[track_caller]
    pub fn answer(
        &mut self,
        name: &str,
        by: &str,
        reply: Reply,
        comment: Option<&str>,
    ) -> Result<(), Refusal> {
        let answer = Answer::new(by, reply, comment.map(String::from));
        self.send(Event::Answer(self.wait(name).visit.number, answer))
    }

    #[track_caller]
    pub fn time_out(&mut self) {
        let (deadline, step) = self.machine.next_timer().expect("a timer");
        self.now = deadline;
        self.send(Event::TimerFired(step)).expect("the timer is taken");
    }

    pub fn statuses(&self, name: &str) -> Vec<Status> {
        self.steps
            .values()
            .filter(|step| step.visit.name() == name)
            .map(|step| step.status)
            .collect()
    }

    #[track_caller]
    pub fn ending(&self) -> Value {
        json!(self.machine.ending().expect("the run has ended"))
    }

    /// The result of a run that must have succeeded.
    #[track_caller]
    pub fn result(&self) -> Value {
        assert_eq!(self.ending()["status"], "SUCCESS", "{}", self.ending());
        self.ending()["result"].take()
    }

    #[track_caller]
    pub fn assert_failed(&self, cause: &str) {
        let ending = self.ending();
        assert_eq!(ending["status"], "FAILED", "{ending}");
        assert!(ending["error"].as_str().is_some_and(|error| error.contains(cause)), "{ending}");
    }
}
