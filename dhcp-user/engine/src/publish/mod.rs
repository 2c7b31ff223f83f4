//! From Kea's config, the resources and the witness's drift to a generation in the maps.
//!
//! A draft is made, and written as a new generation beside the one in force. One store to `control`
//! switches over, and the old one is retired and deleted. The slow steps are [`Job`]s. Whatever
//! changes meanwhile goes into the next draft, so the work does not grow with the rate of changes.

mod draft;
mod job;

use std::collections::BTreeSet;
use std::mem::replace;
use std::sync::Arc;
use std::time::Duration;

use dhcp_config::resources::{Finding, Resources};
use dhcp_config::site::Site;
use dhcp_ebpf::maps::Control;
use tracing::{error, info};

pub use draft::{Draft, Ingredients};
pub use job::{Compiled, ConfigStore, Done, Job, Step};

use crate::Instant;
use crate::config::Config;
use crate::witness::DriftKey;

/// Packets that began under the old generation get this long to finish.
const RETIRE_AFTER: Duration = Duration::from_millis(250);

/// How much of Kea's config may be served.
#[derive(Clone, Debug)]
pub enum Coverage {
    /// No resources were given.
    All,
    /// They have not been read yet.
    Unknown,
    Only(Arc<Resources>),
}

pub struct Publisher<C = Site> {
    /// Kea's running config, before the resources and the witness take anything out of service.
    config: Option<Arc<C>>,
    coverage: Coverage,
    /// What is in force, and where the resources disagree with Kea.
    site: Arc<C>,
    disagreements: Arc<[Finding]>,
    generation: u32,
    retired: u32,
    retires_at: Instant,
    stage: Stage<C>,
    /// The last change that was asked for, that has been drafted, and that has an outcome.
    wanted: Ticket,
    drafted: Ticket,
    settled: Ticket,
    failure: Option<String>,
    jobs: Vec<Job<C>>,
}

enum Stage<C> {
    Idle,
    Drafting,
    Writing(Draft<C>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Ticket(u64);

/// What the rest of the engine must act on.
pub enum Published {
    /// Kea's config is another than before.
    NewConfig,
    Failed,
}

impl<C: Config> Publisher<C> {
    /// Takes over what an earlier daemon has left in the maps.
    pub fn new(control: &Control, tables: C::Tables) -> Self {
        Self {
            config: None,
            coverage: Coverage::All,
            site: Arc::new(C::inherited(tables)),
            disagreements: Arc::new([]),
            generation: control.generation,
            retired: control.retired,
            retires_at: Instant::LONG_AGO,
            stage: Stage::Idle,
            wanted: Ticket::default(),
            drafted: Ticket::default(),
            settled: Ticket::default(),
            failure: None,
            jobs: Vec::new(),
        }
    }

    pub fn set_config(&mut self, config: Arc<C>) {
        if !self.config.as_ref().is_some_and(|known| Arc::ptr_eq(known, &config)) {
            self.jobs.push(Job::discard(self.config.replace(config)));
            self.want();
        }
    }

    pub fn set_coverage(&mut self, coverage: Coverage) {
        self.jobs.push(Job::discard(replace(&mut self.coverage, coverage)));
        self.want();
    }

    /// Notes that an ingredient has changed.
    pub fn want(&mut self) {
        self.wanted.0 += 1;
    }

    /// Stands for all changes so far. What has failed is tried again.
    pub fn ticket(&mut self) -> Ticket {
        if self.failure.is_some() {
            self.want();
        }
        self.wanted
    }

    /// `None` while the changes up to `ticket` are on their way.
    pub fn outcome(&self, ticket: Ticket) -> Option<Result<(), String>> {
        (self.settled >= ticket).then(|| self.failure.clone().map_or(Ok(()), Err))
    }

    pub fn wake_at(&self) -> Instant {
        if self.has_old_generation() { self.retires_at } else { Instant::NEVER }
    }

    /// The jobs that are due. `control` must be [filled](Self::fill) and written before they start.
    /// `marks` gives the drifts and the subnets in which a client that starts afresh goes to Kea.
    pub fn poll(
        &mut self,
        marks: impl FnOnce() -> (Vec<DriftKey>, BTreeSet<u32>),
        now: Instant,
    ) -> Vec<Job<C>> {
        if now >= self.wake_at() {
            self.retired = self.generation - 1;
            self.jobs.push(Job::Delete { keep: self.generation });
        }
        if let (Stage::Idle, Some(config)) = (&self.stage, &self.config)
            && self.drafted < self.wanted
        {
            let (drifts, afresh_to_kea) = marks();
            let (config, coverage, before) =
                (config.clone(), self.coverage.clone(), self.site.clone());
            self.jobs.push(Job::Draft(Ingredients {
                config,
                coverage,
                before,
                drifts,
                afresh_to_kea,
            }));
            (self.stage, self.drafted) = (Stage::Drafting, self.wanted);
        }
        std::mem::take(&mut self.jobs)
    }

    pub fn done(&mut self, step: Step<C>, now: Instant) -> Option<Published> {
        let none_in_force = self.retired >= self.generation;
        match (step, replace(&mut self.stage, Stage::Idle)) {
            (Step::Drafted(draft), _) if !draft.tables_differ && !none_in_force => {
                self.adopt(draft)
            }
            (Step::Drafted(draft), _) => {
                self.retired = self.retired.max(self.generation.saturating_sub(1));
                self.write(draft)
            }
            (Step::Written(Ok(())), Stage::Writing(draft)) => {
                (self.generation, self.retires_at) = (self.generation + 1, now + RETIRE_AFTER);
                let (served, all) = (draft.served_subnets, draft.site.subnet_count());
                info!(
                    "config {} is in force: the kernel serves {served} of {all} subnets",
                    self.generation
                );
                self.adopt(draft)
            }
            // There may be room for it alone. Everything misses meanwhile.
            (Step::Written(Err(_)), Stage::Writing(draft)) if !none_in_force => {
                self.retired = self.generation;
                self.write(draft)
            }
            (Step::Written(Err(cause)), Stage::Writing(draft)) => {
                if self.failure.as_ref() != Some(&cause) {
                    error!("{cause}; everything goes to Kea");
                }
                self.jobs.push(Job::discard(draft));
                (self.settled, self.failure) = (self.drafted, Some(cause));
                Some(Published::Failed)
            }
            (Step::Written(_), Stage::Idle | Stage::Drafting) => None,
        }
    }

    fn write(&mut self, draft: Draft<C>) -> Option<Published> {
        let generation = self.generation + 1;
        // A crash or a failure may have left part of the next generation behind.
        let keep = if self.retired < self.generation { self.generation } else { 0 };
        self.jobs
            .extend([Job::Delete { keep }, Job::Write { site: draft.site.clone(), generation }]);
        self.stage = Stage::Writing(draft);
        None
    }

    fn adopt(&mut self, Draft { site, disagreements, .. }: Draft<C>) -> Option<Published> {
        let is_new = site.digest() != self.site.digest();
        let old = (replace(&mut self.site, site), replace(&mut self.disagreements, disagreements));
        self.jobs.push(Job::discard(old));
        (self.settled, self.failure) = (self.drafted, None);
        is_new.then_some(Published::NewConfig)
    }

    fn has_old_generation(&self) -> bool {
        self.retired + 1 < self.generation
    }

    pub fn fill(&self, control: &mut Control) {
        (control.generation, control.retired) = (self.generation, self.retired);
    }

    pub fn site(&self) -> &Arc<C> {
        &self.site
    }

    pub fn config(&self) -> Option<&Arc<C>> {
        self.config.as_ref()
    }

    pub fn coverage(&self) -> &Coverage {
        &self.coverage
    }

    pub fn disagreements(&self) -> &Arc<[Finding]> {
        &self.disagreements
    }
}
