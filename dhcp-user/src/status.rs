//! What `status --json` prints and `/status` serves. It comes from the pinned maps alone.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use anyhow::Result;
use dhcp_datapath::clock::now_ms;
use dhcp_datapath::{LeaseMaps, NodeMaps, v6};
use dhcp_ebpf::maps::{Control, Order};
use dhcp_ebpf::reason::{Outcome, Reason};
use dhcp_engine::v6::maps::LeaseMap;
use dhcp_engine::{Family, KeaState, SubnetReport};
use serde::{Deserialize, Serialize};

use crate::report::Report;
use crate::text::percent;

/// What comes before the paths of a family's own routes, such as `/feed`.
pub fn routes_of(family: Family) -> &'static str {
    family.pick("", "/ipv6")
}

/// It is of DHCPv4, and has that of DHCPv6 inside.
#[derive(Serialize, Deserialize)]
pub struct Status {
    pub daemon_running: bool,
    pub shadow: bool,
    /// `bypass on` is in force.
    pub bypass: bool,
    pub orders: Orders,
    /// Why the node could not ride out an outage.
    pub no_ride_out: Option<String>,
    pub served: Vec<IpAddr>,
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ipv6: Option<Box<Status>>,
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
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Orders {
    pub bypass_since_ms: Option<u64>,
    pub sync_ms: u64,
    pub fleet_bypass: u64,
    pub fleet_sync: u64,
}

impl Status {
    pub fn read(pin_path: &Path) -> Result<Self> {
        let (maps, now) = (NodeMaps::pinned(pin_path)?, now_ms());
        let ipv6 = v6::is_pinned(pin_path).then(|| Self::read_ipv6(pin_path, now)).transpose()?;
        let served = maps.control()?.served.map(IpAddr::from);
        let ipv4 = match &ipv6 {
            Some(ipv6) if served[0].is_unspecified() => ipv6.without_ipv4(),
            _ => {
                let leases = LeaseMaps::pinned(pin_path)?;
                let left =
                    leases.iter().map(|it| (it.subnet, it.seconds_left(now), it.address.into()));
                Self::of_family(&maps, &served, left, now)?
            }
        };
        Ok(Self { ipv6: ipv6.map(Box::new), ..ipv4 })
    }

    fn read_ipv6(pin_path: &Path, now: u64) -> Result<Self> {
        let leases = v6::LeaseMaps::pinned(pin_path)?;
        let left = leases.iter().map(|it| (it.subnet, it.seconds_left(now), it.address.into()));
        let served = leases.identity().served.map(IpAddr::from);
        Self::of_family(&NodeMaps::pinned6(pin_path)?, &served, left, now)
    }

    /// Of a node that serves only IPv6: what holds for the whole node, and no address.
    fn without_ipv4(&self) -> Self {
        let Report {
            version,
            address,
            orders_namespace,
            runs_in_shadow,
            ready,
            not_ready,
            interfaces,
            ..
        } = self.report.clone();
        Self {
            no_ride_out: Some("it serves no IPv4 address".into()),
            served: Vec::new(),
            sync_deadline_ms: 0,
            leases: 0,
            requests: BTreeMap::new().into(),
            subnets: Vec::new(),
            report: Report {
                version,
                address,
                orders_namespace,
                runs_in_shadow,
                ready,
                not_ready,
                interfaces,
                ..Report::default()
            },
            ipv6: None,
            ..*self
        }
    }

    /// Those that the node serves.
    pub fn families(&self) -> impl Iterator<Item = (Family, &Self)> {
        let ipv4 = (!self.served.is_empty() || self.ipv6.is_none()).then_some((Family::V4, self));
        ipv4.into_iter().chain(self.ipv6.as_deref().map(|ipv6| (Family::V6, ipv6)))
    }

    /// Its part for one of them.
    pub fn of(&self, family: Family) -> Option<&Self> {
        self.families().find_map(|(its, status)| (its == family).then_some(status))
    }

    /// Which the part is of.
    pub fn family(&self) -> Family {
        self.served.first().copied().map_or(Family::V4, Family::of)
    }

    /// That of its first family, for what holds for the whole node.
    pub fn first_report(&self) -> &Report {
        self.families().next().map_or(&self.report, |(_, status)| &status.report)
    }

    /// `leases` gives the subnet of each, the seconds that it has left, and its address.
    fn of_family(
        maps: &NodeMaps,
        served: &[IpAddr],
        leases: impl Iterator<Item = (u32, u64, IpAddr)>,
        now: u64,
    ) -> Result<Self> {
        let orders = Orders {
            fleet_bypass: maps.orders.get(Order::FleetBypass)?,
            fleet_sync: maps.orders.get(Order::FleetSync)?,
            bypass_since_ms: Some(maps.orders.get(Order::Bypass)?).filter(|&since| since != 0),
            sync_ms: maps.orders.get(Order::Sync)?,
        };
        let control = maps.control()?;
        let mut report = Report::read(maps)?;

        let mut left = BTreeMap::<u32, Vec<(u64, IpAddr)>>::new();
        for (subnet, seconds, address) in leases {
            left.entry(subnet).or_default().push((seconds, address));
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
        let mut served = served.to_vec();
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
            ipv6: None,
        })
    }

    /// The worst of what is wrong with the node.
    pub fn trouble(&self) -> Option<String> {
        self.families().find_map(|(family, status)| {
            Some(format!("{}{}", family.pick("", "IPv6: "), status.own_trouble()?))
        })
    }

    /// The same in this part alone.
    pub fn own_trouble(&self) -> Option<String> {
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
