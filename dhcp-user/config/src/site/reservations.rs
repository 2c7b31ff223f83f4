//! Where Kea looks for host reservations, and what it then makes of them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::Ipv4Addr;
use std::sync::Arc;

use dhcp_ebpf::maps::{Host, HostKey, MAX_HOSTS, MAX_OPTION_SETS, Subnet};
use dhcp_ebpf::wire::{BROADCAST, UNSET};
use ipnet::Ipv4Net;
use zerocopy::FromZeros;

use super::hosts::{self, Hosts};
use super::inherit::Placed;
use super::option_sets::{OptionSets, Options};
use super::{Level, Site, effects, hooks, parse_pool};
use crate::classes::{Reserved, is_built_in};
use crate::model::{Dhcp4, Reservation};
use crate::options::Definitions;

/// In [`Host::classes`]. The lists follow.
const NO_CLASSES: u32 = 1;
/// That leaves as many sets for the subnets, and as many again for the next generation.
const MAX_OWN_OPTIONS: usize = MAX_OPTION_SETS / 4;
/// With more, the classes' rules would not fit.
const MAX_CLASS_LISTS: usize = 4096;

/// The addresses that Kea gives only to the client of their reservation, by subnet.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reservations(BTreeSet<(u32, Ipv4Addr)>);

impl Reservations {
    /// Those that the kernel may offer without a lease.
    pub fn offered_in(hosts: &Hosts) -> Self {
        let offered = hosts.iter().filter(|(_, host)| host.marks & Host::OFFERED != 0);
        Self(offered.map(|(_, host)| (host.subnet, host.address.into())).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, subnet: u32, address: Ipv4Addr) -> bool {
        self.0.contains(&(subnet, address))
    }

    pub fn within(
        &self,
        subnet: u32,
        (first, last): (Ipv4Addr, Ipv4Addr),
    ) -> impl Iterator<Item = Ipv4Addr> {
        self.0.range((subnet, first)..=(subnet, last)).map(|&(_, address)| address)
    }
}

/// Which reservations Kea looks at for a subnet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Policy {
    global: bool,
    in_subnet: bool,
    out_of_pool: bool,
}

impl Policy {
    fn of(placed: Placed<'_>) -> Self {
        Self {
            global: placed.get(|scope| scope.reservations_global).unwrap_or(false),
            in_subnet: placed.get(|scope| scope.reservations_in_subnet).unwrap_or(true),
            out_of_pool: placed.get(|scope| scope.reservations_out_of_pool).unwrap_or(false),
        }
    }
}

/// What the reservations of a link mean for all of its subnets.
#[derive(Clone, Copy, Debug, Default)]
pub struct Impact {
    /// [`Subnet::HOSTS`] and [`Subnet::GLOBAL_HOSTS`].
    pub marks: u8,
    /// Why the maps do not show whether a client has a reservation.
    pub hidden: Option<&'static str>,
}

/// Where a reservation holds, as far as the kernel needs to know.
#[derive(Clone, Copy)]
struct Place<'a> {
    link: u32,
    /// 0 for anywhere.
    subnet: u32,
    address: Option<Ipv4Addr>,
    /// Kea is certain to offer the address if it is free.
    is_offered: bool,
    suffix: Option<&'a str>,
    has_late_classes: bool,
    unclear: Option<&'static str>,
}

/// What the reservations of all configs come to.
#[derive(Default)]
pub struct Collected {
    pub hosts: Hosts,
    pub reservations: Reservations,
    /// One bit for each [`Identifier`](dhcp_ebpf::maps::Identifier) in use.
    pub identifiers: u8,
    pub class_lists: HashMap<Reserved, u32>,
    /// How many hit only when witnessed, by the cause.
    pub unclear: BTreeMap<String, usize>,
    /// By link.
    pub impacts: HashMap<u32, Impact>,
}

impl Collected {
    pub fn add_to(self, site: &mut Site) {
        let classifier = &mut site.tables.settings.classifier;
        classifier.hosts_version = self.hosts.version();
        classifier.uses |= self.identifiers;
        (site.tables.hosts, site.reservations) =
            (Arc::new(self.hosts), Arc::new(self.reservations));
        site.exceptions.extend(self.unclear.iter().map(|(cause, count)| {
            format!(
                "{count} of the reservations hit only when witnessed, such as one where {cause}"
            )
        }));
    }
}

pub struct Collector<'a> {
    pub config: &'a Dhcp4,
    pub definitions: &'a Definitions,
    pub no_options: &'a Options,
    pub sets: &'a mut OptionSets,
    pub all: &'a mut Collected,
}

impl Collector<'_> {
    /// Only the first config can have global reservations in the kernel.
    pub fn add(&mut self, links: &[Vec<Placed<'_>>], is_first: bool) {
        let config = self.config;
        let count = config.subnets().map(|subnet| subnet.reservations.len()).sum::<usize>();
        let fits = self.all.hosts.count() + count + config.reservations.len() <= MAX_HOSTS;
        let classes = &config.client_classes;
        let tests_known =
            classes.iter().any(|it| it.name.ends_with("KNOWN") || it.test.contains("KNOWN"));
        let guards = links.iter().flatten().flat_map(|placed| {
            placed.own_scopes().chain(placed.subnet.pools.iter().map(|pool| &pool.scope))
        });
        let guards_on_known =
            guards.flat_map(|scope| scope.guard()).any(|it| it.ends_with("KNOWN"));
        let gives_classes = config.reservations.iter().any(|it| !it.client_classes.is_empty());
        // They then count in every subnet, and even for its choice.
        let are_early = config.early_global_reservations_lookup
            && (tests_known || guards_on_known || gives_classes);
        let sets_lifetime = classes.iter().any(|class| class.scope.valid_lifetime.is_some());
        let may_set_lifetime = |entry: &Reservation| {
            sets_lifetime && (tests_known || !entry.client_classes.is_empty())
        };

        for subnets in links {
            let Some(link) = subnets.iter().map(|placed| placed.subnet.id).min() else { continue };
            let policies = Vec::from_iter(subnets.iter().map(|&placed| Policy::of(placed)));
            let reserving = subnets.iter().zip(&policies).filter(|(_, policy)| policy.in_subnet);
            let has_own = reserving.clone().any(|(it, _)| !it.subnet.reservations.is_empty());
            let has_global = !config.reservations.is_empty()
                && (are_early || policies.iter().any(|policy| policy.global));
            let hidden = [
                (!fits, "Kea has more than the 262,144 reservations that fit"),
                (
                    has_global && !is_first,
                    "it has global reservations, and its Kea is not the first",
                ),
                // Kea goes by the subnet that it selected first, which varies by request.
                (
                    policies.iter().any(|policy| *policy != policies[0]),
                    "the subnets of its shared network differ in reservations-*",
                ),
            ];
            let hidden =
                hidden.into_iter().find(|it| it.0 && (has_own || has_global)).map(|it| it.1);
            let mark = |is: bool, mark| if is && fits { mark } else { 0 };
            let marks =
                mark(has_own, Subnet::HOSTS) | mark(has_global && is_first, Subnet::GLOBAL_HOSTS);
            self.all.impacts.insert(link, Impact { marks, hidden });

            for (placed, policy) in reserving {
                let (subnet, pools) = (placed.subnet.id, pools_of(*placed));
                for entry in &placed.subnet.reservations {
                    let is_ignored = |at: &Ipv4Addr| policy.out_of_pool && is_in(&pools, *at);
                    let address = address_of(entry).filter(|address| !is_ignored(address));
                    self.all.reservations.0.extend(address.map(|address| (subnet, address)));
                    let place = Place {
                        link,
                        subnet,
                        address,
                        is_offered: true,
                        suffix: placed.suffix(),
                        has_late_classes: placed.network.is_some(),
                        unclear: hidden,
                    };
                    if fits {
                        self.add_host(entry, place, may_set_lifetime(entry));
                    }
                }
            }
        }
        if is_first && fits {
            let unclear =
                are_early.then_some("early-global-reservations-lookup assigns its classes");
            self.add_global(links, unclear, may_set_lifetime);
        }
    }

    fn add_global(
        &mut self,
        links: &[Vec<Placed<'_>>],
        unclear: Option<&'static str>,
        may_set_lifetime: impl Fn(&Reservation) -> bool,
    ) {
        let looking = links.iter().flatten().copied().filter(|&placed| Policy::of(placed).global);
        let by_network = looking.filter_map(|placed| {
            let prefix = placed.subnet.subnet.trim().parse::<Ipv4Net>().ok()?;
            Some((prefix.network(), (prefix, placed, pools_of(placed))))
        });
        let by_network = BTreeMap::from_iter(by_network);
        let suffixes = BTreeSet::from_iter(by_network.values().map(|(_, it, _)| it.suffix()));
        let suffix = suffixes.first().copied().flatten().filter(|_| suffixes.len() == 1);
        let mut kept = Vec::new();
        for entry in
            self.config.reservations.iter().filter(|_| unclear.is_some() || !suffixes.is_empty())
        {
            let address = address_of(entry);
            let mut place = Place {
                link: HostKey::GLOBAL,
                subnet: 0,
                address,
                is_offered: false,
                suffix,
                has_late_classes: false,
                unclear,
            };
            let home = address.and_then(|at| {
                let (_, (prefix, placed, pools)) = by_network.range(..=at).next_back()?;
                prefix.contains(&at).then_some((at, placed, is_in(pools, at)))
            });
            match home {
                Some((at, placed, _)) if self.all.reservations.contains(placed.subnet.id, at) => {
                    place.unclear = Some("its address is reserved in the subnet too");
                }
                Some((at, placed, in_pool)) => {
                    (place.subnet, place.suffix) = (placed.subnet.id, placed.suffix());
                    // Others may take it from a pool, and Kea 2.2 does not look for its subnet.
                    place.is_offered = !in_pool && placed.network.is_none();
                    kept.extend((!in_pool).then_some((placed.subnet.id, at)));
                }
                None if address.is_some() => {
                    place.unclear =
                        Some("its address is in no subnet that has reservations-global");
                }
                None => {}
            }
            self.add_host(entry, place, may_set_lifetime(entry));
        }
        self.all.reservations.0.extend(kept);
    }

    fn add_host(&mut self, entry: &Reservation, place: Place<'_>, may_set_lifetime: bool) {
        let Some((identifier, client)) = hosts::client_of(entry, self.config) else { return };
        self.all.identifiers |= 1 << identifier as u8;
        let bare = Host {
            address: place.address.map_or(UNSET, |address| address.octets()),
            subnet: place.subnet,
            marks: if may_set_lifetime { Host::MAY_SET_LIFETIME } else { 0 },
            ..Host::new_zeroed()
        };
        let key = (place.link, client);
        let (bare, filled) = match self.all.hosts.get(key) {
            Some(other) => (merged(bare, other), Err("its client has another on the link".into())),
            None => (bare, self.fill(bare, entry, place)),
        };
        let host = match filled {
            Ok(host) => host,
            Err(cause) => {
                *self.all.unclear.entry(cause).or_default() += 1;
                Host { marks: bare.marks | Host::UNCLEAR, ..bare }
            }
        };
        self.all.hosts.insert(key, &host);
    }

    /// Fails if only Kea knows what the reservation does to an answer.
    fn fill(
        &mut self,
        mut host: Host,
        entry: &Reservation,
        place: Place<'_>,
    ) -> Result<Host, String> {
        place.unclear.map_or(Ok(()), Err)?;
        hosts::add_text(&mut host, entry, place.suffix)?;
        host.classes = self.class_list(entry, place.has_late_classes)?;
        if !entry.option_data.is_empty() {
            if self.sets.count() >= MAX_OWN_OPTIONS {
                return Err("too many have options of their own: move those into classes".into());
            }
            let options = self.no_options.with(&entry.option_data, Level::Host, self.definitions);
            host.options = self.sets.id(options.pack()?);
        }
        if place.is_offered && place.address.is_some() && !hooks::pings(self.config) {
            host.marks |= Host::OFFERED;
        }
        Ok(host)
    }

    fn class_list(&mut self, entry: &Reservation, are_late: bool) -> Result<u32, String> {
        if entry.client_classes.is_empty() {
            return Ok(NO_CLASSES);
        }
        if entry
            .client_classes
            .iter()
            .any(|class| effects::fate_of(class).is_some() || is_built_in(class))
        {
            return Err("it assigns a built-in class".into());
        }
        let (lists, list) = (
            &mut self.all.class_lists,
            Reserved { classes: entry.client_classes.to_vec(), are_late },
        );
        if lists.len() >= MAX_CLASS_LISTS && !lists.contains_key(&list) {
            return Err(format!(
                "reservations have more than {MAX_CLASS_LISTS} different lists of classes"
            ));
        }
        let next = NO_CLASSES + 1 + lists.len() as u32;
        Ok(*lists.entry(list).or_insert(next))
    }
}

/// What is certain of a client that has both.
fn merged(one: Host, other: Host) -> Host {
    let address = match (one.address, other.address) {
        (UNSET, address) | (address, UNSET) => address,
        // No lease is for both, nor for this.
        _ => BROADCAST,
    };
    let marks = (one.marks | other.marks) & Host::MAY_SET_LIFETIME;
    Host { address, marks, ..Host::new_zeroed() }
}

fn address_of(entry: &Reservation) -> Option<Ipv4Addr> {
    entry.ip_address.filter(|address| !address.is_unspecified())
}

fn pools_of(placed: Placed<'_>) -> Vec<(Ipv4Addr, Ipv4Addr)> {
    placed.subnet.pools.iter().filter_map(|pool| parse_pool(&pool.pool).ok()).collect()
}

pub(super) fn is_in(pools: &[(Ipv4Addr, Ipv4Addr)], address: Ipv4Addr) -> bool {
    pools.iter().any(|pool| (pool.0..=pool.1).contains(&address))
}
