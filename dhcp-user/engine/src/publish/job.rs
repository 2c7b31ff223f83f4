//! The work that is too slow for the thread that forwards. A driver only gives it a place to run.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use dhcp_config::running::RunningConfig;
use dhcp_config::site::{self, Origin, Site, Tables};
use dhcp_ebpf::digest;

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
    /// `texts` are the answers of the peers, and `known` the last config that was compiled.
    Compile {
        texts: Vec<Arc<String>>,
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
    /// The known one, if nothing that matters has changed, and each peer's part in it.
    pub(crate) site: Result<(Arc<Site>, Vec<Origin>), String>,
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
            Self::Compile { texts, known } => return Some(Done::Compiled(compile(texts, known))),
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

fn compile(texts: Vec<Arc<String>>, known: Option<Arc<Site>>) -> Compiled {
    // Of a config that cannot be read, nothing is certain.
    let mut can_change_unseen = true;
    let compile = || {
        let (mut distinct, mut places) = (Vec::new(), Vec::new());
        for text in &texts {
            let running = RunningConfig::new(text)?;
            let digest = running.digest()?;
            let earlier = distinct.iter().position(|&(_, known)| known == digest);
            places.push((earlier.unwrap_or(distinct.len()), running.has_raw_sockets()));
            distinct.extend(earlier.is_none().then_some((running, digest)));
        }
        let digest = distinct.iter().map(|it| it.1).reduce(digest::mix).unwrap_or_default();
        let site = match known.filter(|known| known.tables.settings.kea_config_digest == digest) {
            Some(known) => known,
            None => {
                let models = distinct.into_iter().map(|(running, _)| running.model());
                let models = models.collect::<Result<Vec<_>>>()?;
                drop(texts);
                can_change_unseen = models.iter().any(site::can_change_unseen);
                let mut site = site::compile_together(models)?;
                site.tables.settings.kea_config_digest = digest;
                Arc::new(site)
            }
        };
        can_change_unseen = site.can_change_unseen;
        let origin = |(place, has_raw_sockets): (usize, bool)| {
            let mut origin = site.origins[place].clone();
            origin.has_raw_sockets = has_raw_sockets;
            origin
        };
        let origins = places.into_iter().map(origin).collect();
        Ok((site, origins))
    };
    Compiled { site: compile().map_err(explain), can_change_unseen }
}

fn explain(error: anyhow::Error) -> String {
    format!("{error:#}")
}
