//! The work that is too slow for the thread that forwards. A driver only gives it a place to run.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use dhcp_config::site::{Origin, Site, Tables};

use super::{Draft, Ingredients};
use crate::config::Config;

/// The config maps.
pub trait ConfigStore<T = Tables> {
    /// Writes `tables` beside the generation in force.
    fn write(&mut self, tables: &T, generation: u32) -> Result<()>;
    /// Deletes every generation but `keep`. They start at 1.
    fn delete_others(&mut self, keep: u32);
}

/// The same maps without a kernel, by generation.
impl<T: Clone> ConfigStore<T> for BTreeMap<u32, T> {
    fn write(&mut self, tables: &T, generation: u32) -> Result<()> {
        self.insert(generation, tables.clone());
        Ok(())
    }

    fn delete_others(&mut self, keep: u32) {
        self.retain(|&generation, _| generation == keep);
    }
}

pub enum Job<C = Site> {
    /// `texts` are the answers of the peers, and `known` the last config that was compiled.
    Compile {
        texts: Vec<Arc<String>>,
        known: Option<Arc<C>>,
    },
    Draft(Ingredients<C>),
    Write {
        site: Arc<C>,
        generation: u32,
    },
    Delete {
        keep: u32,
    },
    /// Even freeing a large site takes tens of milliseconds.
    Discard(Box<dyn Send>),
}

pub enum Done<C = Site> {
    Compiled(Compiled<C>),
    Publishing(Step<C>),
}

pub struct Compiled<C> {
    /// The known one, if nothing that matters has changed, and each peer's part in it.
    pub(crate) site: Result<(Arc<C>, Vec<Origin>), String>,
    pub(crate) can_change_unseen: bool,
}

pub enum Step<C> {
    Drafted(Draft<C>),
    Written(Result<(), String>),
}

impl<C: Config> Job<C> {
    pub(super) fn discard(garbage: impl Send + 'static) -> Self {
        Self::Discard(Box::new(garbage))
    }

    /// Gives what the engine must be told, if anything.
    pub fn run(self, store: &mut impl ConfigStore<C::Tables>) -> Option<Done<C>> {
        let step = match self {
            Self::Compile { texts, known } => {
                return Some(Done::Compiled(C::compile(texts, known)));
            }
            Self::Draft(ingredients) => Step::Drafted(ingredients.draft()),
            Self::Write { site, generation } => {
                let written = store.write(site.tables(), generation);
                Step::Written(written.map_err(|error| format!("{error:#}")))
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
