//! Reading a spec and its catalog.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use sandstep_interpreter::{Catalog, Folder, Survey, load_catalog, read_file};
use sandstep_workflow::{Code, Finding, Report, Spec, flow};

use crate::{CliError, terminal};

// A doc comment here would become the command's description.
#[expect(missing_docs)]
#[derive(clap::Args)]
pub struct SpecFile {
    /// The workflow: JSON, or a flow in a .yaml file
    pub spec: PathBuf,
    /// The steps, agents, MCP servers, risk classes and rubrics that it may name
    #[arg(long, value_name = "FILE")]
    pub catalog: Option<PathBuf>,
    /// The folder of a flow's services.yaml and resources.yaml [default: the flow's, or the one above]
    #[arg(long, value_name = "DIR")]
    pub services: Option<PathBuf>,
}

/// A spec file, read and checked.
pub struct Checked {
    /// The file, or a flow's bundle.
    pub text: Vec<u8>,
    /// What is wrong with it.
    pub report: Report,
    /// What it may name.
    pub catalog: Catalog,
    /// What it would use.
    pub survey: Survey,
}

/// How many files beside a flow are searched for its children.
const MAX_SIBLINGS: usize = 1000;

/// The catalog in a file, or an empty one, with the services of a folder.
pub fn load_catalog_and_services(
    path: Option<&Path>,
    services: Option<&Path>,
) -> Result<Catalog, CliError> {
    let mut catalog = path.map(load_catalog).transpose()?.unwrap_or_default();
    catalog.folder = services.map(Folder::load).transpose()?.unwrap_or_default();
    Ok(catalog)
}

fn is_yaml(path: &Path) -> bool {
    path.extension()
        .is_some_and(|own| ["yaml", "yml"].iter().any(|other| own.eq_ignore_ascii_case(other)))
}

/// A directory that cannot be read counts as empty.
fn yaml_files_in(directory: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(directory) else { return Vec::new() };
    let paths = entries.filter_map(Result::ok).map(|entry| entry.path());
    paths.filter(|path| is_yaml(path) && path.is_file()).collect()
}

impl SpecFile {
    /// Reads the spec, and all that it may name.
    pub fn read(&self) -> Result<Checked, CliError> {
        let services = match &self.services {
            Some(folder) => Some(folder.clone()),
            None if is_yaml(&self.spec) => Folder::of_flow(&self.spec),
            None => None,
        };
        let catalog = load_catalog_and_services(self.catalog.as_deref(), services.as_deref())?;
        let unreadable = |cause| CliError::UnreadableSpec { path: self.spec.clone(), cause };
        let mut text;
        let report;
        if is_yaml(&self.spec) {
            let flow = read_file(&self.spec).map_err(unreadable)?;
            let folder = &catalog.folder;
            report =
                Report::of_flow(&flow, folder.services.as_ref(), || self.siblings(folder.path()));
            text = report.bundle().unwrap_or_default().to_vec();
        } else {
            text = Vec::new();
            File::open(&self.spec)
                .and_then(|file| file.take(Spec::MAX_BYTES as u64 + 1).read_to_end(&mut text))
                .map_err(unreadable)?;
            report = Report::new(&text, &catalog);
        }
        let survey = report.spec().map(|spec| Survey::of(spec, &catalog)).unwrap_or_default();
        Ok(Checked { text, report, catalog, survey })
    }

    /// The other YAML files beside a flow, and in `workflows` beside its services.
    fn siblings(&self, folder: Option<&Path>) -> Vec<flow::File> {
        let own_directory = match self.spec.parent() {
            Some(parent) if !parent.as_os_str().is_empty() => parent,
            _ => Path::new("."),
        };
        let mut paths = yaml_files_in(own_directory);
        if let Some(folder) = folder {
            paths.extend(yaml_files_in(&folder.join("workflows")));
        }
        paths.sort();

        // The two directories may be one, and the flow itself is not its own sibling.
        let mut seen = HashSet::from([self.spec.canonicalize().ok()]);
        let others = paths.iter().filter(|path| seen.insert(path.canonicalize().ok()));
        let mut files = Vec::new();
        for path in others.take(MAX_SIBLINGS) {
            if let Ok(file) = read_file(path.strip_prefix(".").unwrap_or(path)) {
                files.push(file);
            }
        }
        files
    }

    /// The survey's findings. Without `--catalog`, an unknown name is not reported, since the spec
    /// may be run with a catalog that has it.
    pub fn warnings(&self, survey: &Survey) -> Vec<Finding> {
        let holds = |found: &&Finding| found.code != Code::UnknownName || self.catalog.is_some();
        survey.findings.iter().filter(holds).cloned().collect()
    }

    /// A line for each finding.
    pub fn findings(&self, report: &Report) -> String {
        self.lines(report.findings().iter())
    }

    /// A line for each of these findings.
    pub fn lines<'a>(&self, findings: impl Iterator<Item = &'a Finding>) -> String {
        let own = self.spec.display().to_string();
        let lines =
            findings.map(|found| format!("{}:{found}", found.file.as_ref().unwrap_or(&own)));
        lines.map(|line| terminal::escape_all(&line) + "\n").collect()
    }

    /// With `strict`, refuses a run for any finding.
    pub fn check_strictly(&self, report: &Report, strict: bool) -> Result<(), CliError> {
        if strict && !report.findings().is_empty() {
            return Err(CliError::Strict(self.spec.clone()));
        }
        Ok(())
    }

    /// The error for a spec that may not run.
    pub fn invalid(&self) -> CliError {
        CliError::InvalidSpec(self.spec.clone())
    }
}
