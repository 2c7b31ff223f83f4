//! The promises, as the simulation can see them, and what it measures of their limits.

use std::{collections::BTreeMap, fmt, net::Ipv4Addr};

use crate::{kea::Kea, world::MAX_DELAY_MS};

/// Kea and the nodes count lease times in whole seconds.
const ROUNDING_MS: u64 = 2000;
/// A node takes lost probes for an outage, and moves its deadline by a round for each.
const LOST_PROBES_MS: u64 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Breach {
    /// The kernel granted more than Kea had committed at any time since the node's last sync.
    BeyondKea,
    /// The kernel answered past the sync deadline, with no outage to ride out.
    Stale,
    /// A node with a current sync had Kea shorten a lease.
    Shortened,
    /// Two clients used one address, though Kea had not ended the lease of either early.
    TwoHolders,
    /// The kernel's answer was not Kea's.
    Drift,
}

#[derive(Debug, Default)]
pub struct Findings {
    /// The first of each kind, and how many there were.
    pub breaches: BTreeMap<Breach, (String, u64)>,
    pub kernel_acks: u64,
    pub kea_acks: u64,
    /// Kernel ACKs that reached past Kea's current lease, which had been ended early.
    pub late_acks: u64,
    /// How long after that end the last of them came: with a current sync, and in ride-out.
    pub latest_ms: [u64; 2],
    /// Leases that a node without a current sync had shortened.
    pub shortened_blindly: u64,
    /// Addresses with two holders after Kea had ended a lease early.
    pub shared_addresses: u64,
    pub lost_leases: u64,
    pub fullness_sum: f64,
    pub fullness_samples: u64,
}

/// What a node may go by.
#[derive(Clone, Copy)]
pub struct Knowledge {
    /// When its last complete sync began.
    pub synced_ms: u64,
    /// The end of that sync's window, or later if Kea has been silent since before then.
    pub excused_until_ms: u64,
    pub window_ms: u64,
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
        address: Ipv4Addr,
        time: u32,
        now_ms: u64,
    ) {
        self.kernel_acks += 1;
        let ends_ms = now_ms + u64::from(time) * 1000;
        let case =
            || format!("{address} for {time} s at {now_ms} ms, synced at {} ms", node.synced_ms);
        if now_ms > node.excused_until_ms + LOST_PROBES_MS {
            self.breach(Breach::Stale, case);
        }
        let covers = |lease: &crate::kea::Lease| lease.mac == mac && lease.expires_ms >= ends_ms;
        if kea.leases.get(&address).is_some_and(covers) {
            return;
        }
        let past = kea.past.get(&address).into_iter().flatten().rev();
        let mut known = past.take_while(|(ended_ms, _)| ended_ms + MAX_DELAY_MS >= node.synced_ms);
        match known.find(|(_, lease)| covers(lease)) {
            None => self.breach(Breach::BeyondKea, case),
            Some((ended_ms, _)) => {
                self.late_acks += 1;
                let latest = &mut self.latest_ms
                    [usize::from(now_ms > node.synced_ms + node.window_ms + LOST_PROBES_MS)];
                *latest = (now_ms - ended_ms).max(*latest);
            }
        }
    }

    /// `before_ms` is the expiry of the lease that the ACK has replaced, if it was this client's.
    pub fn kea_acked(
        &mut self,
        kea: &Kea,
        sync_is_current: bool,
        address: Ipv4Addr,
        before_ms: u64,
        now_ms: u64,
    ) {
        self.kea_acks += 1;
        let lease = &kea.leases[&address];
        if lease.expires_ms + ROUNDING_MS + MAX_DELAY_MS >= before_ms {
            return;
        }
        if sync_is_current {
            self.breach(Breach::Shortened, || {
                let past = kea.past[&address].iter().rev().take(3).collect::<Vec<_>>();
                format!("{address} at {now_ms} ms, to {lease:?} from {past:?}")
            });
        } else {
            self.shortened_blindly += 1;
        }
    }

    /// `macs` both use `address`.
    pub fn two_holders(&mut self, kea: &Kea, macs: [[u8; 6]; 2], address: Ipv4Addr, now_ms: u64) {
        let mut past = kea.past.get(&address).into_iter().flatten();
        let is_current = |mac| kea.live(address, now_ms).is_some_and(|lease| lease.mac == mac);
        if past.any(|(_, lease)| {
            macs.contains(&lease.mac) && !is_current(lease.mac) && lease.expires_ms > now_ms
        }) {
            self.shared_addresses += 1;
        } else {
            self.breach(Breach::TwoHolders, || format!("{address} at {now_ms} ms"));
        }
    }

    pub fn fullness(&self) -> f64 {
        self.fullness_sum / self.fullness_samples as f64
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [synced, riding_out] = self.latest_ms.map(|ms| ms / 1000);
        writeln!(f, "ACKs: {} by the kernel, {} by Kea", self.kernel_acks, self.kea_acks)?;
        writeln!(
            f,
            "kernel ACKs for a lease that Kea had ended early: {}, at most {synced} s later, or {riding_out} s in ride-out",
            self.late_acks
        )?;
        writeln!(f, "addresses with two holders after such an end: {}", self.shared_addresses)?;
        writeln!(
            f,
            "leases shortened by a node without a current sync: {}",
            self.shortened_blindly
        )?;
        write!(f, "leases lost: {}; pool use: {:.1}%", self.lost_leases, self.fullness() * 100.0)
    }
}
