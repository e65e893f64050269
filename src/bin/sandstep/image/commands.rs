//! The subcommands of `sandstep image`.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use jiff::Timestamp;
use sandstep_images::{Entry, ImageError, Loaded, Name, Prune};
use sandstep_policy::{ImageRef, Limits, Policy, quote_path};
use sandstep_workflow_cli::FAILED;
use serde_json::{Value, json};

use super::store::StoreTarget;
use crate::failure::Failure;
use crate::table::{table, wire_name};
use crate::terminal;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add the images of a `docker save` or OCI archive to a store
    Load(LoadArgs),
    /// List the images in a store
    List(ListArgs),
    /// Remove the images that can be fetched again, or those that are named
    Prune(PruneArgs),
}

#[derive(clap::Args)]
pub struct LoadArgs {
    /// The archive, which may be compressed with gzip or zstd; - is stdin
    file: PathBuf,
    /// Give the archive's only image this name, in place of those in the archive
    #[arg(long, value_parser = ImageRef::parse)]
    name: Option<ImageRef>,
    /// Take the store's limit, images_bytes, from this policy [default: 50g]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    #[command(flatten)]
    store: StoreTarget,
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// Print JSON, in place of a table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    store: StoreTarget,
}

#[derive(clap::Args)]
pub struct PruneArgs {
    /// Forget these names, and remove each image that is left with none
    #[arg(value_name = "NAME", value_parser = ImageRef::parse)]
    names: Vec<ImageRef>,
    /// Remove the loaded images too
    #[arg(long, conflicts_with = "names")]
    all: bool,
    #[command(flatten)]
    store: StoreTarget,
}

pub async fn run(command: Command) -> ExitCode {
    let outcome = match command {
        Command::Load(args) => load(args).await,
        Command::List(args) => list(args).await,
        Command::Prune(args) => prune(args).await,
    };
    outcome.unwrap_or_else(Failure::report_plain)
}

async fn load(args: LoadArgs) -> Result<ExitCode, Failure> {
    let archive = open_archive(&args.file)?;
    let policy = args.policy.as_deref().map(Policy::load).transpose()?;
    let default_limit = Limits::default().images_bytes;
    let limit = policy.map_or(default_limit, |policy| policy.limits().images_bytes);
    let store = args.store.open()?;
    let loaded = store.load(archive, args.name, limit, |stage| terminal::note(stage)).await;
    let loaded = loaded.map_err(failed_to(format!("load {}", quote_path(&args.file))))?;
    for Loaded { name, id, replaced, kept_as } in loaded {
        if let Some(old) = replaced {
            terminal::note(format_args!("{name} stood for {old} until now"));
        }
        if let Some(pinned) = kept_as {
            terminal::note(format_args!(
                "to remove that image, run: sandstep image prune {pinned}"
            ));
        }
        terminal::print(&format!("{name} {id}\n"))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn open_archive(path: &Path) -> Result<Box<dyn Read + Send>, Failure> {
    if path != Path::new("-") {
        let bad_path = |cause| Failure::BadPath { flag: "archive", path: path.to_owned(), cause };
        let file = File::open(path).map_err(bad_path)?;
        if file.metadata().map_err(bad_path)?.is_dir() {
            return Err(Failure::Usage(
                "give an archive; for a directory, pipe `tar -C DIR -c .` in",
            ));
        }
        return Ok(Box::new(file));
    }
    if io::stdin().is_terminal() {
        return Err(Failure::Usage("stdin is a terminal; pipe an archive in, or name a file"));
    }
    Ok(Box::new(io::stdin()))
}

async fn list(args: ListArgs) -> Result<ExitCode, Failure> {
    let mut entries = args.store.open()?.list().await.map_err(failed_to("list images"))?;
    // The runner's own empty image is no concern of the user's.
    entries.retain(|entry| entry.bytes > 0 || !entry.names.is_empty());
    entries.reverse();
    if args.json {
        let images: Vec<Value> = entries.iter().map(as_json).collect();
        terminal::print_json(&json!({"images": images}))?;
    } else {
        let head = ["NAME", "FROM", "ID", "SIZE", "USED"].map(String::from);
        terminal::print(&table([head].into_iter().chain(entries.iter().flat_map(rows))))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn as_json(entry: &Entry) -> Value {
    let names = entry.names.iter().map(|name| json!({"name": short(name), "from": name.origin}));
    json!({
        "id": entry.id,
        "names": names.collect::<Vec<_>>(),
        "bytes": entry.bytes,
        "usedAt": used_at(entry),
        "inUse": entry.in_use,
    })
}

/// One row for each of the image's names.
fn rows(entry: &Entry) -> Vec<[String; 5]> {
    let row = |name: String, origin: String| {
        let used = if entry.in_use { "in use".to_owned() } else { used_at(entry) };
        [name, origin, short_id(entry), mebibytes(entry.bytes), used]
    };
    if entry.names.is_empty() {
        return vec![row("-".to_owned(), "-".to_owned())];
    }
    entry.names.iter().map(|name| row(short(name), wire_name(name.origin))).collect()
}

async fn prune(args: PruneArgs) -> Result<ExitCode, Failure> {
    let which = match args.names {
        names if !names.is_empty() => Prune::Named(names),
        _ if args.all => Prune::All,
        _ => Prune::Fetchable,
    };
    let pruned = args.store.open()?.prune(which).await.map_err(failed_to("prune images"))?;
    for entry in &pruned.in_use {
        terminal::note(format_args!("{} stays, since a sandbox uses it", short_id(entry)));
    }
    for name in &pruned.unknown {
        terminal::note(format_args!(
            "the store has no image \"{name}\"; see `sandstep image list`"
        ));
    }
    let sizes: Vec<u64> =
        pruned.removed.iter().map(|entry| entry.bytes).filter(|&n| n > 0).collect();
    let freed = mebibytes(sizes.iter().sum());
    terminal::print(&format!("images removed: {} ({freed})\n", sizes.len()))?;
    Ok(if pruned.unknown.is_empty() { ExitCode::SUCCESS } else { ExitCode::from(FAILED) })
}

fn failed_to(action: impl Into<String>) -> impl FnOnce(ImageError) -> Failure {
    |cause| Failure::Image { action: action.into(), cause }
}

fn short(name: &Name) -> String {
    ImageRef::parse(&name.name).map_or_else(|_| name.name.clone(), |name| name.to_string())
}

/// The digits that `docker images` shows.
fn short_id(entry: &Entry) -> String {
    entry.id.to_string().trim_start_matches("sha256:").chars().take(12).collect()
}

fn used_at(entry: &Entry) -> String {
    format!("{:.0}", Timestamp::try_from(entry.last_used).unwrap_or_default())
}

fn mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}
