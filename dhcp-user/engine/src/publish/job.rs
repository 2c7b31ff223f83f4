//! The work that is too slow for the thread that forwards. A driver only gives it a place to run.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use dhcp_config::running::RunningConfig;
use dhcp_config::site::{self, Site, Tables};

use super::{Draft, Ingredients};

/// The config maps.
pub trait ConfigStore {
    /// Writes `tables` beside the generation in force.
    fn write(&mut self, tables: &Tables, generation: u32) -> Result<()>;
    /// Deletes every generation but `keep`. They start at 1.
    fn delete_others(&mut self, keep: u32);
}

/// The same maps without a kernel, by generation.
impl ConfigStore for BTreeMap<u32, Tables> {
    fn write(&mut self, tables: &Tables, generation: u32) -> Result<()> {
        self.insert(generation, tables.clone());
        Ok(())
    }

    fn delete_others(&mut self, keep: u32) {
        self.retain(|&generation, _| generation == keep);
    }
}

pub enum Job {
    /// `text` is Kea's answer, and `known` the last config that was compiled.
    Compile {
        text: String,
        known: Option<Arc<Site>>,
    },
    Draft(Ingredients),
    Write {
        site: Arc<Site>,
        generation: u32,
    },
    Delete {
        keep: u32,
    },
    /// Even freeing a large site takes tens of milliseconds.
    Discard(Box<dyn Send>),
}

pub enum Done {
    Compiled(Compiled),
    Publishing(Step),
}

pub struct Compiled {
    /// The known one, if nothing that matters has changed.
    pub(crate) site: Result<Arc<Site>, String>,
    pub(crate) can_change_unseen: bool,
}

pub enum Step {
    Drafted(Draft),
    Written(Result<(), String>),
}

impl Job {
    pub(super) fn discard(garbage: impl Send + 'static) -> Self {
        Self::Discard(Box::new(garbage))
    }

    /// Gives what the engine must be told, if anything.
    pub fn run(self, store: &mut impl ConfigStore) -> Option<Done> {
        let step = match self {
            Self::Compile { text, known } => return Some(Done::Compiled(compile(text, known))),
            Self::Draft(ingredients) => Step::Drafted(ingredients.draft()),
            Self::Write { site, generation } => {
                Step::Written(store.write(&site.tables, generation).map_err(explain))
            }
            Self::Delete { keep } => {
                store.delete_others(keep);
                return None;
            }
            Self::Discard(_) => return None,
        };
        Some(Done::Publishing(step))
    }
}

fn compile(text: String, known: Option<Arc<Site>>) -> Compiled {
    // Of a config that cannot be read, nothing is certain.
    let mut can_change_unseen = true;
    let compile = || {
        let running = RunningConfig::new(&text)?;
        let digest = running.digest()?;
        if let Some(known) = known.filter(|known| known.tables.settings.kea_config_digest == digest)
        {
            can_change_unseen = known.can_change_unseen;
            return Ok(known);
        }
        let model = running.model()?;
        drop(text);
        can_change_unseen = site::can_change_unseen(&model);
        let mut site = site::compile(&model)?;
        site.tables.settings.kea_config_digest = digest;
        Ok(Arc::new(site))
    };
    Compiled { site: compile().map_err(explain), can_change_unseen }
}

fn explain(error: anyhow::Error) -> String {
    format!("{error:#}")
}
