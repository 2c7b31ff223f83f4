//! What would hit under one config, and for how long clients would outlast Kea.

pub(super) mod dhcp6;
mod places;
mod reservations;
mod subnets;

use anyhow::Result;
use dhcp_ebpf::maps::{Lifetime, Timers};
use dhcp_engine::outlook::{Renewals, Steady, Trial};
use dhcp_engine::{NoHolds, Policy, Seconds};
use ipnet::IpNet;
use serde::Serialize;

use super::compiled::{Advised, Compiled};
use super::scopes::{Kind, number, text};
use reservations::Reserved;

#[derive(Debug, Serialize)]
pub struct Forecast {
    /// What keeps every request from hitting.
    pub obstacle: Option<&'static str>,
    pub subnets: Vec<SubnetForecast>,
    pub classes: Vec<ClassForecast>,
    pub reservations: Reserved,
}

#[derive(Debug, Serialize)]
pub struct SubnetForecast {
    pub id: u32,
    pub subnet: IpNet,
    pub renewals: Verdict,
    /// The DISCOVER of a machine that has a lease. There is none for DHCPv6, where firmware takes a
    /// new IAID at each boot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boot: Option<Verdict>,
    #[serde(flatten)]
    pub times: Times,
}

#[derive(Debug, Serialize)]
pub struct ClassForecast {
    pub name: String,
    #[serde(flatten)]
    pub verdict: Verdict,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Verdict {
    pub outcome: Outcome,
    pub why: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Hit,
    /// Some clients or pools hit, and others are forwarded.
    Partly,
    Witnessed,
    Forwarded,
}

/// Of a subnet's clients whose renewals hit, or of all if none does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Times {
    pub lease_seconds: u32,
    pub hold_seconds: Option<u32>,
    /// So many renewals hit for each that goes to Kea.
    pub hits_per_refill: u32,
    /// The outage that a client outlasts if it starts at the worst moment. `None` for a lease that
    /// never ends.
    pub outlasts_seconds: Option<u32>,
    pub outlasts_with_kea_alone_seconds: Option<u32>,
    /// How long a client must have been on before its hold is full.
    pub full_hold_after_seconds: u32,
}

impl Forecast {
    pub fn new(compiled: &Compiled, policy: &Policy) -> Result<Self> {
        let obstacle = dhcp_config::site::Site::obstacle(&compiled.running);
        let mut renewals = Renewals::new(policy)?;
        let (places, mut trial) = (places::all(&compiled.site), Trial::default());
        let subnets = places.values().map(|it| it.forecast(obstacle, &mut trial, &mut renewals));
        let subnets = Vec::from_iter(subnets);
        let reservations = Reserved::count(compiled, &places, &subnets);

        let timers = compiled.site.tables.subnets.values().next().map(|subnet| subnet.timers);
        let class = |(_, class): (_, &serde_json::Value)| {
            let name = text(&class["name"]);
            let lifetime = number(&class["valid-lifetime"]).map(|default| {
                let max = number(&class["max-valid-lifetime"]).unwrap_or(default);
                Lifetime { default, min: default, max }
            });
            let doubt = compiled.site.doubtful_classes.get(name).map(String::as_str);
            let why = obstacle.or(doubt).or_else(|| no_renewals(lifetime?, timers?, &mut renewals));
            ClassForecast {
                name: name.into(),
                verdict: why.map_or(Verdict::HIT, Verdict::forwarded),
            }
        };
        let classes = compiled.each(Kind::Class).map(class).collect();
        Ok(Self { obstacle, subnets, classes, reservations })
    }

    pub fn any_renewal_hits(&self) -> bool {
        self.subnets.iter().any(|subnet| subnet.renewals.outcome != Outcome::Forwarded)
    }
}

impl Verdict {
    const HIT: Self = Self { outcome: Outcome::Hit, why: None };

    fn new(outcome: Outcome, why: impl Into<String>) -> Self {
        Self { outcome, why: Some(why.into()) }
    }

    fn forwarded(why: impl Into<String>) -> Self {
        Self::new(Outcome::Forwarded, why)
    }
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Hit => "hit",
            Self::Partly => "partly",
            Self::Witnessed => "witnessed",
            Self::Forwarded => "forwarded",
        }
    }
}

impl Times {
    fn new(lifetime: Lifetime, steady: Steady, hits: bool) -> Self {
        let finite = |time: Seconds| (!never_ends(lifetime)).then_some(time.0);
        Self {
            lease_seconds: lifetime.default,
            hold_seconds: steady.hold.ok().filter(|_| hits).map(|hold| hold.0),
            hits_per_refill: if hits { steady.hits } else { 0 },
            outlasts_seconds: finite(if hits { steady.outlasts } else { steady.outlasts_alone }),
            outlasts_with_kea_alone_seconds: finite(steady.outlasts_alone),
            full_hold_after_seconds: if hits { steady.reached_after.0 } else { 0 },
        }
    }
}

fn never_ends(lifetime: Lifetime) -> bool {
    Seconds(lifetime.default) > Seconds::MAX_FINITE
}

/// Why these times let no renewal hit.
fn no_renewals(
    lifetime: Lifetime,
    timers: Timers,
    renewals: &mut Renewals<'_>,
) -> Option<&'static str> {
    let Steady { hits, hold, .. } = renewals.steady(lifetime, timers);
    Some(match hold {
        _ if never_ends(lifetime) => "its leases never end, so clients do not renew",
        _ if hits > 0 => return None,
        Err(NoHolds::NoRoom) => "max-valid-lifetime leaves no room for a hold",
        Err(NoHolds::Off) => "--max-hold is not above its lease time",
        Err(other) => other.meaning(),
        Ok(_) => "its hold is too short to renew from: raise max-valid-lifetime or --max-hold",
    })
}
