//! The `[pool]` table: sandboxes that are started ahead of need.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

use crate::error::{PolicyError, Problem, excerpt};
use crate::limits::{Setting, Unit};
use crate::size::{MIB, TIB};
use crate::source::{Source, Text};
use crate::{AllowedImage, ImageRef, MemoryLimit, Team};

/// What one waiting sandbox is charged against `memory`. Only init and Docker's shim run for it,
/// so its cost does not depend on the image.
const CHARGE: u64 = 8 * MIB;

/// How many sandboxes may wait, and which are wanted from the start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolRules {
    /// Sandboxes of all shapes together, within both `size` and `memory`. 0 is no pool.
    pub size: usize,
    /// How long a learnt shape is kept after its last step.
    pub idle_timeout: Duration,
    /// Shapes to keep whether they are used or not.
    pub warm: Vec<WarmShape>,
}

/// One `[[pool.warm]]` entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WarmShape {
    /// What runs.
    pub image: AllowedImage,
    /// How many to keep.
    pub count: usize,
    /// Whether they have a way out.
    pub egress: bool,
    /// Their memory limit.
    pub memory: MemoryLimit,
    /// Their CPU limit, in thousandths of a core.
    pub millicpus: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of the pool's settings")]
pub(crate) struct PoolTable {
    size: Setting,
    memory: Setting,
    idle_timeout: Setting,
    warm: Vec<WarmTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a team and an image")]
struct WarmTable {
    team: Text,
    image: Text,
    count: Setting,
    network: Option<Text>,
    memory: Option<Text>,
    cpus: Option<Spanned<f64>>,
}

impl PoolRules {
    pub(crate) fn read(
        source: &Source,
        table: &PoolTable,
        teams: &BTreeMap<String, Arc<Team>>,
    ) -> Result<Self, PolicyError> {
        let count = Unit::Count.read(source, &table.size, 0..=1000)?.unwrap_or(16);
        let memory = Unit::Bytes.read(source, &table.memory, 0..=TIB)?.unwrap_or(256 * MIB);
        let idle = Unit::Millis.read(source, &table.idle_timeout, 1000..=86_400_000)?;
        let mut rules = Self {
            size: count.min(memory / CHARGE) as usize,
            idle_timeout: Duration::from_millis(idle.unwrap_or(300_000)),
            warm: Vec::new(),
        };
        for entry in &table.warm {
            rules.warm.push(entry.read(source, teams)?);
            if rules.warm.iter().map(|shape| shape.count).sum::<usize>() > rules.size {
                let cause = format!("the pool holds {}; raise its size or memory", rules.size);
                return Err(source.error(&entry.image, Problem::Warm(cause)));
            }
        }
        Ok(rules)
    }
}

impl WarmTable {
    fn read(
        &self,
        source: &Source,
        teams: &BTreeMap<String, Arc<Team>>,
    ) -> Result<WarmShape, PolicyError> {
        let team = source.value(&self.team, |name| {
            teams.get(name).ok_or_else(|| refused(format!("there is no team {:?}", excerpt(name))))
        })?;
        let image = source.value(&self.image, |name| {
            team.admit_image(&ImageRef::parse(name)?).map_err(refused)
        })?;
        let memory = source.optional(&self.memory, |text| {
            let memory = MemoryLimit::parse(text)?;
            team.admit_memory(memory).map(|()| memory).map_err(refused)
        })?;
        let egress = source.optional(&self.network, |text| match &*text.to_ascii_lowercase() {
            "none" => Ok(false),
            "egress" if team.egress().is_some() => Ok(true),
            "egress" => Err(refused("its team has no egress")),
            _ => Err(refused("network is \"none\" or \"egress\"")),
        })?;
        let cpus = match &self.cpus {
            Some(cpus) if !(0.1..=8.0).contains(cpus.get_ref()) => {
                return Err(source.error(cpus, refused("cpus is from 0.1 to 8")));
            }
            cpus => cpus.as_ref().map_or(1.0, |cpus| *cpus.get_ref()),
        };
        Ok(WarmShape {
            image,
            count: Unit::Count.read(source, &self.count, 1..=1000)?.unwrap_or(1) as usize,
            egress: egress.unwrap_or(false),
            memory: memory.unwrap_or(team.default_memory()),
            millicpus: (cpus * 1000.0).round() as u32,
        })
    }
}

fn refused(cause: impl ToString) -> Problem {
    Problem::Warm(cause.to_string())
}
