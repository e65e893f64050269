//! Everything that can be known about a spec before it runs.

mod catalog;
mod fields;
mod finding;
mod graph;
mod guards;
mod outputs;
mod references;
pub(crate) mod shape;

use std::collections::HashSet;
use std::sync::Arc;

pub use catalog::{BuiltIn, Catalog, StepEntry, StepOutput};
pub use finding::{Code, Finding, Place, Severity};
pub use guards::misspelt_shell_input;

use crate::Spec;
use crate::flow::{self, Document, File};
use crate::spec::read;
use crate::spec::source::Source;

/// A spec's text, read and checked.
#[derive(Debug, Default)]
pub struct Report {
    spec: Option<Arc<Spec>>,
    findings: Vec<Finding>,
    source: Source,
    documents: Vec<Document>,
    bundle: Option<Vec<u8>>,
}

impl Report {
    /// The most findings that are listed. Errors come first, so none hides behind warnings.
    pub const MAX_FINDINGS: usize = 500;

    /// Reads JSON in UTF-8, with or without a byte order mark, and makes every check. It is a spec, or
    /// a flow's [`bundle`](Self::bundle).
    pub fn new(text: &[u8], catalog: &Catalog) -> Self {
        let mut findings = Vec::new();
        let (source, document) = Source::read(text, &mut findings);
        if let Some(bundle) = document.as_ref().filter(|document| flow::is_bundle(document)) {
            let spec = flow::from_bundle(bundle, &mut findings);
            return Self { source, ..Self::default() }.with(spec, findings);
        }
        let spec = document.as_ref().and_then(|document| read::spec(document, &mut findings));
        let spec = spec.filter(|_| findings.iter().all(|found| found.code != Code::InvalidSpec));
        if let Some(spec) = &spec {
            fields::check(spec, catalog, &mut findings);
            catalog.check(spec, &mut findings);
            graph::check(spec, &mut findings);
        }
        if let Some(document) = &document {
            guards::check(document, catalog, &mut findings);
        }
        Self { source, ..Self::default() }.with(spec, findings)
    }

    /// Reads a YAML flow, and makes every check. `others` gives the files in which its children may
    /// be, and is called only if it has any.
    pub fn of_flow(
        flow: &File,
        services: Option<&File>,
        others: impl FnOnce() -> Vec<File>,
    ) -> Self {
        let mut documents = Vec::new();
        let mut findings = Vec::new();
        let (spec, bundle) =
            flow::from_files(flow, services, others, &mut documents, &mut findings).unzip();
        Self { documents, bundle, ..Self::default() }.with(spec, findings)
    }

    fn with(mut self, spec: Option<Spec>, findings: Vec<Finding>) -> Self {
        self.spec = spec.map(Arc::new);
        self.add(findings);
        self
    }

    /// A flow, its children and its services as one text, which a host keeps in place of the files.
    /// It has no service's address.
    pub fn bundle(&self) -> Option<&[u8]> {
        self.bundle.as_deref()
    }

    /// Adds the findings of other checks.
    pub fn add(&mut self, findings: Vec<Finding>) {
        self.findings.extend(findings);
        // Many items of a flow can share one faulty step or service.
        let mut seen = HashSet::new();
        self.findings.retain(|found| seen.insert((found.path.clone(), found.message.clone())));
        // `resumable` passes over misspelt guards, so they must not crowd out another error.
        self.findings.sort_by_key(|found| (found.severity, found.code == Code::MisspeltGuard));
        self.findings.truncate(Self::MAX_FINDINGS);
        for finding in self.findings.iter_mut().filter(|finding| finding.line == 0) {
            (finding.line, finding.column) = self
                .documents
                .iter()
                .find_map(|document| document.position(&finding.path))
                .unwrap_or_else(|| self.source.position(&finding.path));
        }
        self.findings.sort_by_cached_key(|found| {
            (found.severity, found.file.clone(), found.line, found.column)
        });
    }

    /// Errors and then warnings, each in the file's order.
    pub fn findings(&self) -> &[Finding] {
        &self.findings[..self.findings.partition_point(|found| found.severity < Severity::Note)]
    }

    /// Where a flow depends on a difference from the other engine. These never fail a check.
    pub fn notes(&self) -> &[Finding] {
        &self.findings[self.findings().len()..]
    }

    /// The spec, if it fits the schema. It may have other errors.
    pub fn spec(&self) -> Option<&Arc<Spec>> {
        self.spec.as_ref()
    }

    /// The spec, if a run that has begun may go on with it. Release 0.1.0 began runs of specs with a
    /// misspelt guard.
    pub fn resumable(&self) -> Option<&Arc<Spec>> {
        let is_tolerated = |found: &Finding| {
            found.severity != Severity::Error || found.code == Code::MisspeltGuard
        };
        self.spec().filter(|_| self.findings.iter().all(is_tolerated))
    }

    /// The spec, if it has no error, so that a new run may begin.
    pub fn runnable(&self) -> Option<&Arc<Spec>> {
        self.spec().filter(|_| self.findings.iter().all(|found| found.severity != Severity::Error))
    }
}
