//! What `status --json` prints and `/status` serves. It comes from the pinned maps alone.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::Result;
use dhcp_datapath::clock::now_ms;
use dhcp_datapath::{LeaseMaps, NodeMaps};
use dhcp_ebpf::maps::{Control, Order};
use dhcp_ebpf::reason::{Outcome, Reason};
use dhcp_engine::{KeaState, SubnetReport};
use serde::{Deserialize, Serialize};

use crate::report::Report;
use crate::text::percent;

#[derive(Serialize, Deserialize)]
pub struct Status {
    pub daemon_running: bool,
    pub shadow: bool,
    /// `bypass on` is in force.
    pub bypass: bool,
    pub orders: Orders,
    /// Why the node could not ride out an outage.
    pub no_ride_out: Option<String>,
    pub served: Vec<Ipv4Addr>,
    /// The clock that fields ending in `_ms` are on.
    pub now_ms: u64,
    pub sync_deadline_ms: u64,
    pub leases: usize,
    #[serde(flatten)]
    pub requests: Requests,
    pub subnets: Vec<Subnet>,
    /// The daemon's last report, less its subnets.
    #[serde(flatten)]
    pub report: Report,
}

#[derive(Serialize, Deserialize)]
pub struct Subnet {
    #[serde(flatten)]
    pub report: SubnetReport,
    pub leases: usize,
    /// How long the first of its leases, and half of them, would last without Kea.
    pub ride_out_min_seconds: Option<u64>,
    pub ride_out_median_seconds: Option<u64>,
    #[serde(flatten)]
    pub requests: Requests,
}

#[derive(Serialize, Deserialize)]
pub struct Requests {
    pub hits: u64,
    pub misses: BTreeMap<String, u64>,
}

/// The map `orders`.
#[derive(Serialize, Deserialize)]
pub struct Orders {
    pub bypass_since_ms: Option<u64>,
    pub sync_ms: u64,
    pub fleet_bypass: u64,
    pub fleet_sync: u64,
}

impl Status {
    pub fn read(pin_path: &Path) -> Result<Self> {
        let maps = NodeMaps::pinned(pin_path)?;
        let orders = Orders {
            fleet_bypass: maps.orders.get(Order::FleetBypass)?,
            fleet_sync: maps.orders.get(Order::FleetSync)?,
            bypass_since_ms: Some(maps.orders.get(Order::Bypass)?).filter(|&since| since != 0),
            sync_ms: maps.orders.get(Order::Sync)?,
        };
        let (control, now) = (maps.control()?, now_ms());
        let mut report = Report::read(&maps)?;

        let mut left = BTreeMap::<u32, Vec<(u64, Ipv4Addr)>>::new();
        for lease in LeaseMaps::pinned(pin_path)?.iter() {
            left.entry(lease.subnet)
                .or_default()
                .push((lease.seconds_left(now), lease.address.into()));
        }
        let leases = left.values().map(Vec::len).sum();
        let (mut counters, no_ride_out) =
            (maps.subnet_counters(), report.why_no_ride_out(&control, now));
        let subnets = std::mem::take(&mut report.subnets).into_iter().map(|report| {
            let mut left = left.remove(&report.id).unwrap_or_default();
            let leases = left.len();
            let is_barred =
                |at| report.barred.iter().any(|&(first, last)| (first..=last).contains(&at));
            left.retain(|&(_, address)| no_ride_out.is_none() && !is_barred(address));
            left.sort_unstable();
            Subnet {
                leases,
                ride_out_min_seconds: left.first().map(|it| it.0),
                ride_out_median_seconds: left.get(left.len() / 2).map(|it| it.0),
                requests: Requests::from(counters.remove(&report.id).unwrap_or_default()),
                report,
            }
        });
        let mut served = control.served.map(Ipv4Addr::from).to_vec();
        served.sort_unstable();
        served.dedup();
        let is_silent = control.shadow == Control::SHADOW;
        let bypass = is_silent && orders.bypass_since_ms.is_some();
        Ok(Self {
            daemon_running: !control.daemon_is_gone(now),
            shadow: is_silent && (report.runs_in_shadow || !bypass),
            bypass,
            orders,
            no_ride_out: no_ride_out.map(String::from),
            served,
            now_ms: now,
            sync_deadline_ms: control.sync_deadline_ms,
            leases,
            requests: maps.counters()?.into(),
            subnets: subnets.collect(),
            report,
        })
    }

    /// The worst of what is wrong with the node.
    pub fn trouble(&self) -> Option<String> {
        let state = self.report.state;
        let detached = self.report.interfaces.iter().find(|link| link.mode.is_none());
        let troubles = [
            (!self.daemon_running).then(|| "its daemon is down".into()),
            (state != KeaState::Normal).then(|| state.meaning().into()),
            detached.map(|link| format!("the program is not attached to {}", link.interface)),
            self.bypass.then(|| "bypass is on; `bypass off` ends it".into()),
            (self.now_ms >= self.sync_deadline_ms).then(|| "its sync deadline has passed".into()),
        ];
        troubles.into_iter().flatten().next()
    }

    /// The seconds since an instant of this node's.
    pub fn age(&self, at_ms: u64) -> u64 {
        self.now_ms.saturating_sub(at_ms) / 1000
    }
}

impl Requests {
    pub fn commonest(&self) -> Vec<(Reason, u64)> {
        let counted = |reason: &Reason| Some((*reason, *self.misses.get(reason.label())?));
        let mut commonest = Vec::from_iter(Reason::ALL.iter().filter_map(counted));
        commonest.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        commonest
    }

    pub fn missed(&self) -> u64 {
        self.misses.values().copied().fold(0, u64::saturating_add)
    }

    pub fn hit_share(&self) -> String {
        percent(self.hits, self.hits.saturating_add(self.missed()))
    }
}

impl From<BTreeMap<Outcome, u64>> for Requests {
    fn from(counts: BTreeMap<Outcome, u64>) -> Self {
        let missed = counts.iter().filter(|(_, count)| **count > 0);
        let misses =
            missed.filter_map(|(outcome, &count)| Some((outcome.err()?.label().into(), count)));
        Self { hits: counts.get(&Ok(())).copied().unwrap_or(0), misses: misses.collect() }
    }
}
