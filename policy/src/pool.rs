//! The `[pool]` table: how many sandboxes the runner starts ahead of need, and of which shapes.
//!
//! A `[[pool.warm]]` entry passes the same checks as a request of its team. So the pool never
//! starts an image, a memory limit or an egress that the team could not ask for.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use crate::error::{PolicyError, Problem};
use crate::image::{AllowedImage, ImageRef};
use crate::quantity::{DAY, Quantity, read_count, read_duration, read_millicpus, read_size};
use crate::quote::excerpt;
use crate::size::{MIB, MemoryLimit, TIB};
use crate::source::{Source, Text};
use crate::team::Team;

const DEFAULT_SIZE: u64 = 16;
const MAX_SIZE: u64 = 1000;
const DEFAULT_MEMORY: u64 = 256 * MIB;
const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(300);

/// How much of the pool's `memory` one waiting sandbox counts for. Only init and Docker's shim run
/// for it, so its cost does not depend on the image.
const MEMORY_PER_SANDBOX: u64 = 8 * MIB;

/// How many sandboxes may wait, and which are wanted from the start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolRules {
    /// The most sandboxes that may wait, by both the `size` and `memory` keys. 0 turns the pool off.
    pub size: usize,
    /// How long the pool keeps a shape that steps have used, after the last such step.
    pub idle_timeout: Duration,
    /// Shapes to keep whether they are used or not.
    pub warm: Vec<WarmShape>,
}

/// One `[[pool.warm]]` entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WarmShape {
    /// The image of the sandboxes.
    pub image: AllowedImage,
    /// How many to keep.
    pub count: usize,
    /// Whether they are for steps with egress.
    pub egress: bool,
    /// Their memory limit.
    pub memory: MemoryLimit,
    /// Their CPU limit, in thousandths of a core.
    pub millicpus: u32,
}

/// The `[pool]` table, as written.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of the pool's settings")]
pub(crate) struct PoolTable {
    size: Quantity,
    memory: Quantity,
    idle_timeout: Quantity,
    warm: Vec<WarmTable>,
}

/// A `[[pool.warm]]` entry, as written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a team and an image")]
struct WarmTable {
    team: Text,
    image: Text,
    count: Quantity,
    network: Option<Text>,
    memory: Option<Text>,
    cpus: Quantity,
}

impl PoolRules {
    pub(crate) fn read(
        source: &Source,
        table: &PoolTable,
        teams: &BTreeMap<String, Arc<Team>>,
    ) -> Result<Self, PolicyError> {
        let max_count = read_count(source, &table.size, 0..=MAX_SIZE)?.unwrap_or(DEFAULT_SIZE);
        let memory = read_size(source, &table.memory, 0..=TIB)?.unwrap_or(DEFAULT_MEMORY);
        let size = max_count.min(memory / MEMORY_PER_SANDBOX) as usize;
        let idle_timeout = read_duration(source, &table.idle_timeout, DAY)?;

        let mut warm = Vec::new();
        let mut warm_count = 0;
        for entry in &table.warm {
            let shape = entry.read(source, teams)?;
            warm_count += shape.count;
            if warm_count > size {
                let cause = format!("the pool holds {size}; raise its size or memory");
                return Err(source.error(&entry.image, Problem::Warm(cause)));
            }
            warm.push(shape);
        }
        Ok(Self { size, idle_timeout: idle_timeout.unwrap_or(DEFAULT_IDLE_TIMEOUT), warm })
    }
}

impl WarmTable {
    fn read(
        &self,
        source: &Source,
        teams: &BTreeMap<String, Arc<Team>>,
    ) -> Result<WarmShape, PolicyError> {
        let team = source.parse(&self.team, |name| match teams.get(name) {
            Some(team) => Ok(team),
            None => Err(warm_problem(format!("there is no team {:?}", excerpt(name)))),
        })?;
        let image = source.parse(&self.image, |name| parse_image(name, team))?;
        let memory = source.parse_optional(&self.memory, |text| parse_memory(text, team))?;
        let egress = source.parse_optional(&self.network, |text| wants_egress(text, team))?;
        let millicpus = team.admit_cpus(read_millicpus(source, &self.cpus)?);
        let millicpus =
            millicpus.map_err(|refusal| source.error(&self.image, warm_problem(refusal)))?;
        let count = read_count(source, &self.count, 1..=MAX_SIZE)?;
        Ok(WarmShape {
            image,
            count: count.unwrap_or(1) as usize,
            egress: egress.unwrap_or(false),
            memory: memory.unwrap_or(team.default_memory()),
            millicpus,
        })
    }
}

fn parse_image(name: &str, team: &Team) -> Result<AllowedImage, Problem> {
    let image = ImageRef::parse(name)?;
    team.admit_image(&image).map_err(warm_problem)
}

fn parse_memory(text: &str, team: &Team) -> Result<MemoryLimit, Problem> {
    let memory = MemoryLimit::parse(text)?;
    team.admit_memory(memory).map_err(warm_problem)?;
    Ok(memory)
}

fn wants_egress(network: &str, team: &Team) -> Result<bool, Problem> {
    match network.to_ascii_lowercase().as_str() {
        "none" => Ok(false),
        "egress" if team.egress().is_some() => Ok(true),
        "egress" => Err(warm_problem("its team has no egress")),
        _ => Err(warm_problem("network is \"none\" or \"egress\"")),
    }
}

fn warm_problem(cause: impl ToString) -> Problem {
    Problem::Warm(cause.to_string())
}
