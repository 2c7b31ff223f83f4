//! The site that a seed stands for.

pub const MACHINES: usize = 200;

pub const ROOMY: usize = 1000;
/// Holds would exhaust it, were none given back.
pub const TIGHT: usize = 220;
/// Nearly exhausted even without holds.
pub const FULL: usize = 210;
const POOLS: [usize; 5] = [ROOMY, 420, 260, TIGHT, FULL];
const LIFETIMES: [u32; 4] = [1200, 2400, 3600, 7200];

/// A safeguard that the simulation takes away, to show that its checks notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Removed {
    NeverShorten,
    SyncDeadline,
    Margin,
    /// The kernel answers clients that start afresh, whoever is unheard and however full the pool.
    AfreshToKea,
    /// Kea's counters stand still.
    Watch,
    /// The feeds leave out ACKs, or releases.
    AckHints,
    EndHints,
    /// The nodes' own RELEASEs are lost.
    GivingBack,
    /// Every vote says that nothing was granted.
    Votes,
    /// A node that has just started claims to remember all that it granted, and votes that it was nothing.
    Forgetting,
    /// Every sibling says that it gets no answers from Kea, or that it has no leases.
    SiblingsAnswers,
    SiblingsLeases,
    /// Every sibling that Kubernetes lists counts as ready.
    TakingTurns,
    /// The kernel grants far past the end of Kea's lease.
    Expiry,
}

#[derive(Clone, Copy)]
pub struct Setup {
    pub seed: u64,
    pub hours: u64,
    /// The pool's size.
    pub pool: usize,
    /// Kea's `valid-lifetime`.
    pub lifetime: u32,
    /// How long a `config-get` keeps Kea from answering anything.
    pub config_ms: u64,
    /// Expired leases beside the pool, which make a sync dear, and so rare.
    pub ballast: u32,
    pub has_faults: bool,
    pub knows_siblings: bool,
    /// The relays point at Kea. Clients and Kea's faults follow the same plot.
    pub kea_alone: bool,
    pub removed: Option<Removed>,
}

impl Setup {
    /// A day. Any 20 seeds in a row have each pool with each lifetime.
    pub fn of(seed: u64) -> Self {
        let pool = POOLS[seed as usize % POOLS.len()];
        let lifetime = LIFETIMES[seed as usize % LIFETIMES.len()];
        Self {
            seed,
            hours: 24,
            pool,
            lifetime,
            config_ms: 20,
            ballast: if seed % 11 == 10 { 15_000 } else { 0 },
            has_faults: true,
            knows_siblings: true,
            kea_alone: false,
            removed: None,
        }
    }

    pub fn lacks(self, safeguard: Removed) -> bool {
        self.removed == Some(safeguard)
    }
}
