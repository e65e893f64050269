//! How a stubbed run must end for its test to pass.

use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer, Serialize};

use crate::data::present;
use crate::{Data, Ending, Status};

/// How much of a value or a path a failure quotes.
const QUOTED_CHARS: usize = 600;

/// The `expect` of a stub file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a map with status, result, error or path")]
pub(crate) struct Expect {
    #[serde(deserialize_with = "in_any_case", skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    result: Option<Data>,
    /// A part of the error, or of the reason why a flow terminated.
    error: Option<String>,
    path: Option<Vec<String>>,
}

/// Whether a stubbed run went as its file expects.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TestResult {
    /// There are no failures.
    pub passed: bool,
    /// What went otherwise.
    pub failures: Vec<String>,
}

impl TestResult {
    /// The result of a test with these failures.
    pub fn of(failures: Vec<String>) -> Self {
        Self { passed: failures.is_empty(), failures }
    }
}

/// A flow's statuses are written in lower case.
fn in_any_case<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Status>, D::Error> {
    let text = String::deserialize(from)?.trim().to_ascii_uppercase();
    Status::deserialize(text.into_deserializer()).map(Some)
}

fn quoted(value: impl ToString) -> String {
    let mut text = value.to_string();
    if let Some((end, _)) = text.char_indices().nth(QUOTED_CHARS) {
        text.replace_range(end.., "…");
    }
    text
}

impl Expect {
    pub fn failures(&self, ending: &Ending, path: &[String]) -> Vec<String> {
        let mut failures = Vec::new();
        let status = ending.status;
        match self.status {
            Some(wanted) if wanted != status => {
                failures.push(format!("the status is {status}, not {wanted}"));
            }
            None if !status.is_success() => {
                failures.push(format!("the status is {status}; to allow that, set expect.status"));
            }
            _ => {}
        }
        if let Some(wanted) = self.result.as_ref().filter(|wanted| **wanted != ending.result) {
            let found = quoted(&ending.result);
            failures.push(format!("the result is {found}, not {}", quoted(wanted)));
        }
        let error = ending.error.as_deref().or(ending.reason.as_deref()).unwrap_or_default();
        if let Some(wanted) = self.error.as_deref().filter(|wanted| !error.contains(wanted)) {
            let found = quoted(error);
            failures.push(format!("the error is {found:?}, which lacks {:?}", quoted(wanted)));
        }
        if let Some(wanted) = self.path.as_deref().filter(|wanted| *wanted != path) {
            failures.push(path_failure(path, wanted));
        }
        failures
    }
}

fn path_failure(path: &[String], wanted: &[String]) -> String {
    let same = path.iter().zip(wanted).take_while(|(one, other)| one == other).count();
    let [found, wanted] = [path, wanted].map(|steps| match steps.get(same) {
        Some(name) => format!("{:?}", quoted(name)),
        None => "its end".to_owned(),
    });
    let whole = quoted(path.join(", "));
    format!("the path has {found} at position {}, not {wanted}; it is [{whole}]", same + 1)
}
