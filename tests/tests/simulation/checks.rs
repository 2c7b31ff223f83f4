//! The promises, as the simulation can see them, and what it measures of their limits.

use std::{collections::BTreeMap, fmt, net::IpAddr};

use crate::{
    client::Binding,
    kea::{End, Ended, Kea, Lease},
    world::MAX_DELAY_MS,
};

/// Kea and the nodes count lease times in whole seconds.
const ROUNDING_MS: u64 = 2000;
/// A node takes lost probes for an outage, and moves its deadline by a round for each.
const LOST_PROBES_MS: u64 = 10_000;
/// Promise 4.
const STALE_MS: u64 = 5000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Breach {
    /// The kernel granted more than Kea had committed at any time since the node's last sync.
    BeyondKea,
    /// The kernel answered past the sync deadline, with no outage to ride out.
    Stale,
    /// The kernel answered from a lease that Kea had ended over 5 s before, though it could watch.
    Unwatched,
    /// The fleet released an address that its client was using.
    GaveBackInUse,
    /// No node that had long been running was ready.
    AllWithdrew,
    /// A node stayed ready though a sibling that it heard could do better.
    Swallows,
    /// A node had Kea shorten a lease, outside the documented limits.
    Shortened,
    /// Two clients used one address, outside the documented limits.
    TwoHolders,
    /// The kernel's answer was not Kea's.
    Drift,
}

/// What an ACK rested on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Basis {
    /// The lease that Kea had at that moment.
    Current,
    /// A lease that Kea had just ended, or shortened.
    JustEnded,
    /// A lease whose subnet was waiting for its sync when Kea stopped answering.
    InDoubt,
    /// A lease that Kea had ended, on a node that could not read Kea's counters.
    Blind,
    /// The same, in two of the limits that cannot be removed.
    DeadDaemon,
    Isolated,
}

/// For each lease of a reply.
pub type Bases = [Basis; 2];

/// Why no hold can be given back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    SiblingUnheard,
    /// A sibling has rebooted, so what it last granted will never be heard.
    GrantsForgotten,
}

/// The documented limit that let two clients have one address: how Kea's lease ended, and what the
/// last ACK for it rested on.
pub type Limit = (End, Basis);

/// How often something happened, and for how long.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spells {
    pub count: u64,
    total_ms: u64,
    longest_ms: u64,
}

impl Spells {
    pub fn add(&mut self, ms: u64) {
        self.count += 1;
        self.total_ms += ms;
        self.longest_ms = self.longest_ms.max(ms);
    }
}

/// How the clients of one kind of pool have fared.
#[derive(Debug, Default)]
pub struct Service {
    pub taken: u64,
    pub samples: u64,
    /// Waits for an address, from the first DISCOVER for which Kea had none.
    pub turned_away: Spells,
    pub lost_leases: u64,
    pub two_holders: u64,
    /// Counted apart, as they lie within the three limits that cannot be removed.
    pub turned_away_apart: BTreeMap<Obstacle, Spells>,
    pub two_holders_by_dead_daemon: u64,
    pub two_holders_by_isolated_node: u64,
}

impl Service {
    pub fn mean_taken(&self) -> f64 {
        self.taken as f64 / self.samples as f64
    }
}

#[derive(Debug, Default)]
pub struct Findings {
    /// The first of each kind, and how many there were.
    pub breaches: BTreeMap<Breach, (String, u64)>,
    pub kernel_acks: u64,
    pub kea_acks: u64,
    pub config_reads: u64,
    pub syncs: u64,
    pub subnet_syncs: u64,
    pub given_back: u64,
    /// How often a node took lost packets for DHCP that bypasses the fleet.
    pub bypass_alarms: u64,
    /// Of a node that was running and cut off from nothing.
    pub needless_withdrawals: u64,
    /// How often a node that had synced took Kea for gone, or itself for cut off.
    pub alarms: u64,
    /// Kernel ACKs that reached past Kea's lease, by how long after its early end they came.
    pub late_acks: BTreeMap<Basis, Spells>,
    /// By how much leases were shortened.
    pub shortened: BTreeMap<End, Spells>,
    pub two_holders: BTreeMap<Limit, Spells>,
    /// By the pool's size.
    pub pools: BTreeMap<usize, Service>,
}

/// What a node may go by.
#[derive(Clone, Copy)]
pub struct Knowledge {
    /// When its last complete sync began.
    pub synced_ms: u64,
    /// The end of the window from when it last read Kea, or later if Kea has been silent since.
    pub excused_until_ms: u64,
    pub window_ms: u64,
    /// Why it last could not watch Kea, and until when that accounts for what it does not know.
    pub blindness: (Basis, u64),
    /// It has seen that Kea has lost some lease, and answers only since Kea does not.
    pub is_in_doubt: bool,
}

/// How a node stood when it forwarded a request.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sender {
    /// When its last sync began, if its syncs work.
    pub synced_ms: Option<u64>,
    pub pool_too_full: bool,
}

impl Findings {
    pub fn breach(&mut self, breach: Breach, case: impl FnOnce() -> String) {
        self.breaches.entry(breach).or_insert_with(|| (case(), 0)).1 += 1;
    }

    pub fn kernel_acked(
        &mut self,
        kea: &Kea,
        node: Knowledge,
        mac: [u8; 6],
        address: IpAddr,
        time: u32,
        now_ms: u64,
    ) -> Basis {
        self.kernel_acks += 1;
        let ends_ms = now_ms + u64::from(time) * 1000;
        let case =
            || format!("{address} for {time} s at {now_ms} ms, synced at {} ms", node.synced_ms);
        if now_ms > node.excused_until_ms + LOST_PROBES_MS {
            self.breach(Breach::Stale, case);
        }
        let (slot, covers) =
            (kea.slot(address), |lease: &Lease| lease.mac == mac && lease.expires_ms >= ends_ms);
        if slot.lease.as_ref().is_some_and(covers) {
            return Basis::Current;
        }
        let last = slot.past.iter().rfind(|ended| covers(&ended.lease));
        let Some(&Ended { at_ms, end, .. }) =
            last.filter(|it| it.at_ms + MAX_DELAY_MS >= node.synced_ms)
        else {
            self.breach(Breach::BeyondKea, case);
            return Basis::JustEnded;
        };
        let mut basis =
            if now_ms <= node.blindness.1 { node.blindness.0 } else { Basis::JustEnded };
        let shows = matches!(end, End::Deleted | End::Released | End::Lost | End::Moved);
        if basis == Basis::JustEnded && shows && now_ms > at_ms + STALE_MS + 2 * MAX_DELAY_MS {
            match node.is_in_doubt {
                true => basis = Basis::InDoubt,
                false => {
                    self.breach(Breach::Unwatched, || format!("{}, {end:?} at {at_ms} ms", case()))
                }
            }
        }
        self.late_acks.entry(basis).or_default().add(now_ms - at_ms);
        basis
    }

    /// Checks whether an ACK has shortened a lease, and notes in Kea's past within which limit.
    pub fn kea_acked(&mut self, kea: &mut Kea, sender: Sender, address: IpAddr, now_ms: u64) {
        self.kea_acks += 1;
        let is_news = |ms: u64| sender.synced_ms.is_none_or(|synced| ms + ROUNDING_MS >= synced);
        let slot = kea.slot_mut(address);
        let lease = slot.lease.as_mut().unwrap();
        lease.from_old_news = is_news(lease.prior_change_ms);

        let Some(before) = slot.past.last_mut() else { return };
        let cut_ms = before.lease.expires_ms.saturating_sub(lease.expires_ms);
        if (before.at_ms, before.end) != (now_ms, End::Renewed)
            || cut_ms <= ROUNDING_MS + MAX_DELAY_MS
        {
            return;
        }
        let unseen = is_news(before.lease.written_ms());
        before.end = match sender.synced_ms {
            None => End::ShortenedWithoutSync,
            Some(_) if unseen && sender.pool_too_full => End::ShortenedAtPoolLimit,
            Some(_) if unseen && before.lease.from_old_news => End::ShortenedAfterOldNews,
            Some(_) => {
                return self.breach(Breach::Shortened, || {
                    format!("{address} at {now_ms} ms by {sender:?}, to {lease:?} from {before:?}")
                });
            }
        };
        self.shortened.entry(before.end).or_default().add(cut_ms);
    }

    /// Finds the limit that lets two clients use one address. Whoever has no lease in Kea must have
    /// had one that covered its last ACK, and that Kea has ended early.
    pub fn two_holders(&mut self, kea: &Kea, holders: [Binding; 2], now_ms: u64) -> Option<Limit> {
        let address = holders[0].address;
        let (slot, owner) = (kea.slot(address), kea.live(address, now_ms).map(|lease| lease.mac));
        let limit = |holder: &Binding| {
            let covers =
                |lease: &Lease| lease.mac == holder.mac && lease.free_ms() >= holder.expires_ms;
            match (slot.past.iter().rfind(|ended| covers(&ended.lease))?.end, holder.basis) {
                // A client does not hear of these, so Kea alone has them too.
                limit @ (End::Deleted | End::Lost, _) => Some(limit),
                (End::Renewed, _) | (_, Basis::Current) => None,
                limit => Some(limit),
            }
        };
        let strays = holders.iter().filter(|holder| Some(holder.mac) != owner);
        let limits: Option<Vec<_>> = strays.map(limit).collect();
        let widest = limits.and_then(|limits| limits.into_iter().max_by_key(|limit| limit.1));
        if widest.is_none() {
            self.breach(Breach::TwoHolders, || {
                format!("{holders:?} at {now_ms} ms, with {:?} after {:?}", slot.lease, slot.past)
            });
        }
        widest
    }
}

impl fmt::Display for Spells {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (mean, longest) = (self.total_ms / self.count.max(1) / 1000, self.longest_ms / 1000);
        write!(f, "{} (mean {mean} s, at most {longest} s)", self.count)
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "ACKs: {} by the kernel, {} by Kea", self.kernel_acks, self.kea_acks)?;
        let Self { syncs, subnet_syncs, given_back, bypass_alarms, needless_withdrawals, .. } =
            self;
        writeln!(
            f,
            "{syncs} full syncs and {subnet_syncs} of a subnet, {given_back} holds given back, {bypass_alarms} false alarms of a bypass, {needless_withdrawals} needless withdrawals"
        )?;
        for (basis, spells) in &self.late_acks {
            writeln!(f, "kernel ACKs after Kea had ended the lease, from {basis:?}: {spells}")?;
        }
        for (end, spells) in &self.shortened {
            writeln!(f, "leases {end:?}: {spells}")?;
        }
        for ((end, basis), spells) in &self.two_holders {
            writeln!(f, "two holders, lease {end:?}, last ACK from {basis:?}: {spells}")?;
        }
        for (size, service) in &self.pools {
            let Service { turned_away, lost_leases, two_holders, .. } = service;
            let taken = service.mean_taken();
            writeln!(
                f,
                "pool of {size}: {taken:.1} taken, turned away {turned_away}, {lost_leases} leases lost, two holders {two_holders}"
            )?;
            for (obstacle, spells) in &service.turned_away_apart {
                writeln!(f, "  apart: turned away with {obstacle:?} {spells}")?;
            }
            let (dead, isolated) =
                (service.two_holders_by_dead_daemon, service.two_holders_by_isolated_node);
            writeln!(
                f,
                "  apart: two holders by a dead daemon {dead}, by an isolated node {isolated}"
            )?;
        }
        Ok(())
    }
}
