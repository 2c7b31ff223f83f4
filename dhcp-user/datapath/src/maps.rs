//! Typed handles on the maps.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail};
use aya::maps::{self, Map, MapData, MapError, MapInfo};
use dhcp_ebpf::bits::Bits;
use dhcp_ebpf::maps::*;
use dhcp_ebpf::reason::{Counters, OUTCOMES, Outcome, outcome_at};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::batch;
use super::queues::Queues;
use super::{Hits, Orders};
use dhcp_engine::leases::LeaseMap;

pub(super) trait Bytes: FromBytes + IntoBytes + Copy + 'static {}
impl<T: FromBytes + IntoBytes + Copy + 'static> Bytes for T {}

/// Tells aya that a map type is plain bytes.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Pod<T>(pub T);

#[allow(unsafe_code)]
// SAFETY: `FromBytes` and `IntoBytes` prove that any bytes are a `T`, and that it has no padding.
unsafe impl<T: Bytes> aya::Pod for Pod<T> {}

pub(super) type Hash<K, V> = maps::HashMap<MapData, Pod<K>, Pod<V>>;
pub(super) type Array<V> = maps::Array<MapData, Pod<V>>;

/// Where maps come from: the pin path, or a program that was just loaded.
pub(super) type Source<'a> = &'a dyn Fn(&str) -> Result<MapData>;

pub(super) fn open<M: TryFrom<Map, Error = MapError>>(source: Source<'_>, name: &str) -> Result<M> {
    Map::from_map_data(source(name)?)?.try_into().with_context(|| format!("map {name}"))
}

const LEASE_SIZES: [usize; 2] = [size_of::<Lease>(), size_of::<dhcp_ebpf::v6::maps::Lease>()];

/// Opens maps under `pin_path`, once it is clear that they have this release's layout.
pub(super) fn open_pinned<T>(pin_path: &Path, from: fn(Source<'_>) -> Result<T>) -> Result<T> {
    if let Err(error) = pin_path.join("control").metadata() {
        bail!(
            "no maps in {}: {error}. Run as root, with the daemon's --pin-path",
            pin_path.display()
        );
    }
    let source = |name: &str| {
        let path = pin_path.join(name);
        MapData::from_pin(&path)
            .with_context(|| format!("cannot open {}; run as root", path.display()))
    };
    if layout_of(source("control")?) != Some(LAYOUT_VERSION) {
        bail!(
            "the maps in {} are of another release; use the daemon's own binary",
            pin_path.display()
        );
    }
    if lease_size(pin_path).is_some_and(|size| !LEASE_SIZES.contains(&size)) {
        bail!(
            "the upgrade of the maps in {} is unfinished; start the daemon, or wait until it is ready",
            pin_path.display()
        );
    }
    from(&source)
}

pub(super) fn layout_of(control: MapData) -> Option<u32> {
    let control = Array::<Control>::try_from(Map::Array(control)).and_then(|map| map.get(&0, 0));
    control.ok().map(|control| control.0.layout_version)
}

/// The size of a value of the pinned `leases`.
pub(super) fn lease_size(pin_path: &Path) -> Option<usize> {
    MapInfo::from_pin(pin_path.join("leases")).ok().map(|map| map.value_size() as usize)
}

/// The maps that hold Kea's config.
pub struct ConfigMaps {
    pub(super) settings: Array<Settings>,
    pub(super) links: Hash<LinkKey, Link>,
    pub(super) subnets: Hash<Key, Subnet>,
    pub(super) options: Hash<Key, OptionSet>,
    pub(super) classes: Hash<Key, Class>,
    pub(super) keyed_classes: Hash<ClassKey, Class>,
    pub(super) matches: Hash<MatchKey, Bits>,
    pub(super) lengths: Hash<Key, [Lengths; 256]>,
    pub(super) hosts: Hash<HostKey, Host>,
    /// The versions that this handle has written to `hosts`, whole or not, and has not deleted. `None`
    /// while an earlier daemon's may be there too.
    pub(super) host_versions: Option<BTreeMap<u32, bool>>,
}

impl ConfigMaps {
    pub(super) fn open(source: Source<'_>) -> Result<Self> {
        Ok(Self {
            settings: open(source, "settings")?,
            links: open(source, "links")?,
            subnets: open(source, "subnets")?,
            options: open(source, "options")?,
            classes: open(source, "classes")?,
            keyed_classes: open(source, "keyed_classes")?,
            matches: open(source, "matches")?,
            lengths: open(source, "lengths")?,
            hosts: open(source, "hosts")?,
            host_versions: None,
        })
    }

    pub fn pinned(pin_path: &Path) -> Result<Self> {
        open_pinned(pin_path, Self::open)
    }
}

/// `leases`, its index `clients`, `withheld` and `answers`.
pub struct LeaseMaps {
    leases: Hash<Ipv4, Lease>,
    clients: Hash<ClientKey, Ipv4>,
    withheld: Hash<Ipv4, u32>,
    answers: Hash<u64, Answer>,
}

impl LeaseMaps {
    pub(super) fn open(source: Source<'_>) -> Result<Self> {
        Ok(Self {
            leases: open(source, "leases")?,
            clients: open(source, "clients")?,
            withheld: open(source, "withheld")?,
            answers: open(source, "answers")?,
        })
    }

    pub fn pinned(pin_path: &Path) -> Result<Self> {
        open_pinned(pin_path, Self::open)
    }

    /// Every lease that is whole, in no order.
    pub fn read(&self) -> impl Iterator<Item = Result<Lease>> {
        let leases = batch::entries(&self.leases);
        leases
            .map(|entry| Ok(entry.context("cannot read the map leases")?.1))
            .filter(|lease| !matches!(lease, Ok(lease) if lease.seal != lease.digest()))
    }

    /// The same, for a caller to whom a short list does no harm.
    pub fn iter(&self) -> impl Iterator<Item = Lease> {
        self.read().flatten()
    }

    /// The index entries whose lease seems gone. The maps may change while they are read.
    pub fn orphans(&self) -> Vec<ClientKey> {
        orphans(&self.leases, &self.clients)
    }
}

pub(super) fn orphans<A: Bytes + Ord, L: Bytes, K: Bytes>(
    leases: &Hash<A, L>,
    clients: &Hash<K, A>,
) -> Vec<K> {
    let mut leased: Vec<_> = batch::entries(leases).flatten().map(|entry| entry.0).collect();
    leased.sort_unstable();
    let entries = batch::entries(clients).flatten();
    entries
        .filter(|(_, address)| leased.binary_search(address).is_err())
        .map(|entry| entry.0)
        .collect()
}

// A lookup or a delete fails only if the key is absent, and an insert only if the map is full.
impl LeaseMap for LeaseMaps {
    fn get(&self, address: Ipv4) -> Option<Lease> {
        self.leases.get(&Pod(address), 0).ok().map(|lease| lease.0)
    }

    fn put(&mut self, lease: &Lease) -> bool {
        self.leases.insert(Pod(lease.address), Pod(*lease), 0).is_ok()
    }

    fn remove(&mut self, address: Ipv4) {
        let _ = self.leases.remove(&Pod(address));
    }

    fn client(&self, key: ClientKey) -> Option<Ipv4> {
        self.clients.get(&Pod(key), 0).ok().map(|address| address.0)
    }

    fn set_client(&mut self, key: ClientKey, address: Option<Ipv4>) {
        let _ = match address {
            Some(address) => self.clients.insert(Pod(key), Pod(address), 0),
            None => self.clients.remove(&Pod(key)),
        };
    }

    fn is_withheld(&self, address: Ipv4) -> bool {
        self.withheld.get(&Pod(address), 0).is_ok()
    }

    fn set_withheld(&mut self, address: Ipv4, since: Option<u32>) -> bool {
        let Some(since) = since else {
            let _ = self.withheld.remove(&Pod(address));
            return true;
        };
        self.withheld.insert(Pod(address), Pod(since), 0).is_ok()
    }

    fn all_withheld(&self) -> Vec<(Ipv4, u32)> {
        batch::entries(&self.withheld).flatten().collect()
    }

    fn answer(&self, digest: u64) -> Option<Answer> {
        self.answers.get(&Pod(digest), 0).ok().map(|answer| answer.0)
    }

    fn set_answer(&mut self, digest: u64, answer: Option<&Answer>) {
        let _ = match answer {
            Some(answer) => self.answers.insert(Pod(digest), Pod(*answer), 0),
            None => self.answers.remove(&Pod(digest)),
        };
    }

    fn all_answers(&self) -> Vec<u64> {
        self.answers.keys().flatten().map(|digest| digest.0).collect()
    }
}

/// The maps that hold this node's state and counters, for either family.
pub struct NodeMaps {
    control: Array<Control>,
    /// DHCPv6 has none.
    on_link: Option<Hash<OnLinkKey, Ipv4>>,
    counters: maps::PerCpuArray<MapData, Pod<Counters>>,
    subnet_counters: maps::PerCpuHashMap<MapData, Pod<SubnetOutcome>, u64>,
    subnet_hits: maps::PerCpuArray<MapData, Pod<SubnetHits>>,
    report: Hash<u32, ReportPage>,
    pub queues: Queues,
    pub orders: Orders,
    pub hits: Hits,
}

impl NodeMaps {
    pub(super) fn open(source: Source<'_>) -> Result<Self> {
        Ok(Self { on_link: Some(open(source, "on_link")?), ..Self::open6(source)? })
    }

    pub(super) fn open6(source: Source<'_>) -> Result<Self> {
        Ok(Self {
            control: open(source, "control")?,
            on_link: None,
            counters: open(source, "counters")?,
            subnet_counters: open(source, "subnet_counters")?,
            subnet_hits: open(source, "subnet_hits")?,
            report: open(source, "report")?,
            queues: Queues::open(source)?,
            orders: Orders::open(source)?,
            hits: Hits::open(source)?,
        })
    }

    pub fn pinned(pin_path: &Path) -> Result<Self> {
        open_pinned(pin_path, Self::open)
    }

    pub fn control(&self) -> Result<Control> {
        Ok(self.control.get(&0, 0).context("cannot read the map control")?.0)
    }

    pub fn set_control(&mut self, control: &Control) -> Result<()> {
        self.control.set(0, Pod(*control), 0).context("cannot write the map control")
    }

    pub fn on_link(&self) -> Vec<(OnLinkKey, Ipv4)> {
        self.on_link
            .iter()
            .flat_map(|map| map.iter().flatten())
            .map(|(key, address)| (key.0, address.0))
            .collect()
    }

    pub fn set_on_link(&mut self, links: &[(OnLinkKey, Ipv4)]) -> Result<()> {
        let before = self.on_link();
        let Some(map) = &mut self.on_link else { return Ok(()) };
        for (key, _) in before.iter().filter(|entry| !links.contains(entry)) {
            map.remove(&Pod(*key))?;
        }
        for (key, address) in links.iter().filter(|entry| !before.contains(entry)) {
            map.insert(Pod(*key), Pod(*address), 0).context("cannot write the map on_link")?;
        }
        Ok(())
    }

    /// The count of every outcome, over all CPUs.
    pub fn counters(&self) -> Result<BTreeMap<Outcome, u64>> {
        let per_cpu = self.counters.get(&0, 0).context("cannot read the map counters")?;
        let total = |i: usize| per_cpu.iter().map(|&Pod(mut cpu)| cpu.by_outcome()[i]).sum();
        Ok((0..OUTCOMES).filter_map(|i| Some((outcome_at(i)?, total(i)))).collect())
    }

    /// The same by subnet id, for the outcomes that have occurred.
    pub fn subnet_counters(&self) -> BTreeMap<u32, BTreeMap<Outcome, u64>> {
        let mut all = BTreeMap::<u32, BTreeMap<_, _>>::new();
        for (Pod(key), per_cpu) in self.subnet_counters.iter().flatten() {
            let count =
                outcome_at(key.outcome as usize).map(|outcome| (outcome, per_cpu.iter().sum()));
            all.entry(key.subnet).or_default().extend(count);
        }
        let places = self.subnet_hits.iter().flatten().flat_map(|per_cpu| per_cpu.to_vec());
        for Pod(SubnetHits { subnet, hits }) in places.filter(|place| place.0.hits > 0) {
            *all.entry(subnet as u32).or_default().entry(Ok(())).or_default() += hits;
        }
        all
    }

    /// Deletes the counters of subnets that are gone, which would fill the maps in the end.
    pub fn retain_subnet_counters(&mut self, exists: impl Fn(u32) -> bool) {
        let keys = self.subnet_counters.keys().flatten();
        for key in keys.filter(|key| !exists(key.0.subnet)).collect::<Vec<_>>() {
            // It fails only if the key is gone already.
            let _ = self.subnet_counters.remove(&key);
        }
        let is_gone = |Pod(place): &Pod<SubnetHits>| place.hits > 0 && !exists(place.subnet as u32);
        for at in 0..SUBNET_HIT_PLACES {
            let Ok(per_cpu) = self.subnet_hits.get(&at, 0) else { continue };
            if per_cpu.iter().any(is_gone) {
                let free = Pod(SubnetHits::new_zeroed());
                let kept = per_cpu.iter().map(|place| if is_gone(place) { free } else { *place });
                let kept = kept.collect::<Vec<_>>().try_into();
                // A failure leaves only a stale count.
                let _ = kept.map(|kept| self.subnet_hits.set(at, kept, 0));
            }
        }
    }

    pub fn report(&self) -> Vec<u8> {
        let pages = (0..).map_while(|page| self.report.get(&Pod(page), 0).ok());
        pages.flat_map(|page| page.0.text).take_while(|&byte| byte != 0).collect()
    }

    pub fn set_report(&mut self, json: &[u8]) -> Result<()> {
        let mut pages = 0;
        for text in json.chunks(size_of::<ReportPage>()) {
            let mut page = ReportPage::new_zeroed();
            page.text[..text.len()].copy_from_slice(text);
            self.report.insert(Pod(pages), Pod(page), 0).context("cannot write the map report")?;
            pages += 1;
        }
        while self.report.remove(&Pod(pages)).is_ok() {
            pages += 1;
        }
        Ok(())
    }
}
