//! What should be in the maps: Kea's config, less what the resources and the witness take out.

use std::collections::BTreeSet;
use std::sync::Arc;

use dhcp_config::resources::Finding;

use super::Coverage;
use crate::config::Config;
use crate::witness::DriftKey;

pub struct Ingredients<C> {
    pub(crate) config: Arc<C>,
    pub(crate) coverage: Coverage,
    /// What is in force.
    pub(crate) before: Arc<C>,
    /// Those that were found under `before`.
    pub(crate) drifts: Vec<DriftKey>,
    /// By subnet id.
    pub(crate) afresh_to_kea: BTreeSet<u32>,
}

pub struct Draft<C> {
    pub(super) site: Arc<C>,
    pub(super) disagreements: Arc<[Finding]>,
    pub(super) tables_differ: bool,
    pub(super) served_subnets: usize,
}

impl<C: Config> Ingredients<C> {
    pub(super) fn draft(self) -> Draft<C> {
        let before = self.before.clone();
        let (site, disagreements) = C::draft(self);
        let served_subnets = site.subnets().filter(|subnet| !subnet.is_forwarded).count();
        Draft {
            tables_differ: site.tables() != before.tables(),
            served_subnets,
            site: Arc::new(site),
            disagreements: disagreements.into(),
        }
    }
}
