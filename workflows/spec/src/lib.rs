//! Workflow specs, their validation, and a state machine that runs them.
//!
//! Nothing here does I/O, reads a clock or draws a random number. A [`Report`] reads and checks a
//! spec, or lowers a YAML [`flow`] to one. A [`Machine`] runs it, and leaves the work, the timers and
//! the storage to its host.

#![forbid(unsafe_code)]

mod contract;
mod cursor;
mod data;
mod expr;
pub mod flow;
mod machine;
mod mermaid;
mod patch_preview;
mod path;
mod question;
mod rounding;
mod rules;
mod signed_answers;
pub mod spec;
mod stubs;
mod trace;
mod validate;

pub use contract::{Contract, Violation};
pub use cursor::SyntaxError;
pub use data::{Data, Fields, Measured, Number, Oversized, Strict};
pub use expr::{ExprError, Expression};
pub use machine::{
    Command, Ending, Event, Failure, FailureCode, Machine, NoRetry, Outcome, Refusal, Rerun, Start,
    State, Status, Step, Task, Thrown, Visit,
};
pub use mermaid::{mermaid, mermaid_with_path};
pub use patch_preview::{FileChange, PatchPreview, PushTarget};
pub use path::{ReadPath, WritePath};
pub use question::{Answer, AnswerError, Ask, Question, Reply};
pub use rules::Rules;
pub use signed_answers::SignedAnswers;
pub use spec::Spec;
pub use stubs::{Stubs, TestResult};
pub use trace::{Condition, TimedStep, Trace, Tracer, Values};
pub use validate::{BuiltIn, Catalog, Code, Finding, Place, Report, Severity, StepEntry};
pub use validate::{StepOutput, misspelt_shell_input};
