//! What the kernel remembers of its decisions. Only the kernel writes these, and a new program
//! starts without them.

use super::{Boot, Ipv4, Timers, plain};

/// A plan with more bytes of options than this is not remembered, nor a request with many more.
pub const MAX_PLANNED_OPTIONS: usize = 256;
/// `memos` has this many places for each one in `plans`.
pub const MEMOS_A_PLAN: u32 = 8;

plain! {
    /// What a plan says besides the boot fields and the options.
    pub struct Terms {
        pub subnet: u32,
        /// The lease time, if Kea's lease has that much left.
        pub ordinary: u32,
        pub timers: Timers,
        pub options_len: u32,
        /// The largest IP packet that the client accepts.
        pub max_size: u16,
        pub kind: Kind,
        pub marks: u8,
    }

    /// What the client is asking for: RFC 2131, section 4.3.
    pub struct Kind(u8);

    /// Value of `plans`: all of an answer that holds at any time, and for any client of its kind.
    pub struct Plan {
        /// The generation, and below it the second in which this was written.
        pub stamp: u64,
        pub terms: Terms,
        pub boot: Boot,
        /// As [`Reply::names_sum`](crate::wire::Reply::names_sum).
        pub names_sum: u32,
        pub options: [u8; MAX_PLANNED_OPTIONS],
    }

    /// Where the request has options 61, 118 and 82: 2 more than their start, or 0 if the reply
    /// does not echo that one.
    pub struct Echoes(pub [u16; 3]);

    /// Says that a request gets a plan.
    pub struct Memo {
        /// A digest of the request, the lease, the plan's stamp and the two fields below.
        pub check: u64,
        pub plan: u16,
        pub echoes: Echoes,
    }

    /// Value of `memos`, for a request that does not name its lease in `ciaddr`.
    pub struct LooseMemo {
        pub memo: Memo,
        /// That of the lease, or 0 if the answer needs none.
        pub address: Ipv4,
        pub zero: u32,
    }

    /// What the loader chooses for each program.
    pub struct Setup {
        /// Keeps a client from finding two requests with one digest.
        pub secret: [u64; 64],
        /// The size of `plans`, less 1. That is a power of two.
        pub plan_mask: u64,
    }
}

impl Kind {
    pub const NONE: Self = Self(0);
    pub const DISCOVER: Self = Self(1);
    /// A REQUEST in the selecting or init-reboot state.
    pub const CONFIRM: Self = Self(2);
    pub const RENEW: Self = Self(3);
    pub const REBIND: Self = Self(4);
    /// An INFORM, or a REQUEST to port 4011: options without a lease.
    pub const INFORM: Self = Self(5);
    /// A RELEASE or a DECLINE.
    pub const RELEASE: Self = Self(6);
}

impl Terms {
    /// As [`Subnet::AFRESH_TO_KEA`](super::Subnet::AFRESH_TO_KEA).
    pub const AFRESH_TO_KEA: u8 = 1;
    /// Kea offers the address whatever is left of its lease, as it is reserved.
    pub const OFFERED: u8 = 2;
    /// The reply has the lease's `names`.
    pub const NAMED: u8 = 4;
    pub const DRIFTED: u8 = 8;

    #[inline(always)]
    pub fn is(&self, mark: u8) -> bool {
        self.marks & mark != 0
    }
}

/// The size of `plans`. Like clients share one, so there are a few for each subnet.
pub fn plans_for(max_leases: u32) -> u32 {
    (max_leases / 32).clamp(256, 1 << 16).next_power_of_two()
}
