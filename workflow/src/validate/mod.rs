//! Everything that can be known about a spec before it runs.

mod catalog;
mod fields;
mod finding;
mod graph;

use std::sync::Arc;

pub use catalog::{BuiltIn, Catalog, StepEntry};
pub use finding::{Code, Finding, Place, Severity};

use crate::Spec;
use crate::spec::read;
use crate::spec::source::Source;

/// A spec's text, read and checked.
#[derive(Debug)]
pub struct Report {
    spec: Option<Arc<Spec>>,
    findings: Vec<Finding>,
    source: Source,
}

impl Report {
    /// The most findings that are listed. Errors come first, so none hides behind warnings.
    pub const MAX_FINDINGS: usize = 500;

    /// Reads JSON in UTF-8, with or without a byte order mark, and makes every check.
    pub fn new(text: &[u8], catalog: &Catalog) -> Self {
        let mut findings = Vec::new();
        let (source, document) = Source::read(text, &mut findings);
        let spec = document.and_then(|document| read::spec(&document, &mut findings));
        let spec = spec.filter(|_| findings.iter().all(|found| found.code != Code::InvalidSpec));
        if let Some(spec) = &spec {
            fields::check(spec, &mut findings);
            catalog.check(spec, &mut findings);
            graph::check(spec, &mut findings);
        }
        let mut report = Self { spec: spec.map(Arc::new), findings: Vec::new(), source };
        report.add(findings);
        report
    }

    /// Adds the findings of other checks.
    pub fn add(&mut self, findings: Vec<Finding>) {
        self.findings.extend(findings);
        self.findings.sort_by_key(|finding| finding.severity);
        self.findings.truncate(Self::MAX_FINDINGS);
        for finding in self.findings.iter_mut().filter(|finding| finding.line == 0) {
            (finding.line, finding.column) = self.source.position(&finding.path);
        }
        self.findings.sort_by_key(|finding| (finding.severity, finding.line, finding.column));
    }

    /// Errors and then warnings, each in the file's order.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// The spec, if it fits the schema. It may have other errors.
    pub fn spec(&self) -> Option<&Arc<Spec>> {
        self.spec.as_ref()
    }

    /// The spec, if it has no error.
    pub fn runnable(&self) -> Option<&Arc<Spec>> {
        self.spec().filter(|_| self.findings.iter().all(|found| found.severity != Severity::Error))
    }
}
