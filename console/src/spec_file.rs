//! Reading a spec and its catalog.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use sandstep_interpreter::{Catalog, Survey, load_catalog};
use sandstep_workflow::{Code, Finding, Report, Spec};

use crate::{ConsoleError, terminal};

// A doc comment here would become the command's description.
#[expect(missing_docs)]
#[derive(clap::Args)]
pub struct SpecFile {
    /// The workflow, in JSON
    pub spec: PathBuf,
    /// The steps, agents, MCP servers, risk classes and rubrics that it may name
    #[arg(long, value_name = "FILE")]
    pub catalog: Option<PathBuf>,
}

/// A spec file, read and checked.
pub struct Checked {
    /// The file.
    pub text: Vec<u8>,
    /// What is wrong with it.
    pub report: Report,
    /// What it may name.
    pub catalog: Catalog,
    /// What it would use.
    pub survey: Survey,
}

/// The catalog in a file, or an empty one.
pub fn catalog_at(path: Option<&Path>) -> Result<Catalog, ConsoleError> {
    Ok(path.map(load_catalog).transpose()?.unwrap_or_default())
}

impl SpecFile {
    /// Reads both files.
    pub fn read(&self) -> Result<Checked, ConsoleError> {
        let catalog = catalog_at(self.catalog.as_deref())?;
        let mut text = Vec::new();
        File::open(&self.spec)
            .and_then(|file| file.take(Spec::MAX_BYTES as u64 + 1).read_to_end(&mut text))
            .map_err(|cause| ConsoleError::UnreadableSpec { path: self.spec.clone(), cause })?;
        let report = Report::new(&text, &catalog);
        let survey = report.spec().map(|spec| Survey::of(spec, &catalog)).unwrap_or_default();
        Ok(Checked { text, report, catalog, survey })
    }

    /// The survey's findings, for a spec that may run with a catalog that is not at hand.
    pub fn warnings(&self, survey: &Survey) -> Vec<Finding> {
        let holds = |found: &&Finding| found.code != Code::UnknownName || self.catalog.is_some();
        survey.findings.iter().filter(holds).cloned().collect()
    }

    /// A line for each finding.
    pub fn findings(&self, report: &Report) -> String {
        let lines =
            report.findings().iter().map(|finding| format!("{}:{finding}", self.spec.display()));
        lines.map(|line| terminal::spelt_out(&line) + "\n").collect()
    }

    /// The error for a spec that may not run.
    pub fn invalid(&self) -> ConsoleError {
        ConsoleError::InvalidSpec(self.spec.clone())
    }
}
