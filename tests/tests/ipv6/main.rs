//! DHCPv6 end to end, in the lab.

mod kea_alone;

/// A lease that stays fresh for the whole of a test, so that its renewals can hit at once.
const LONG: u32 = 1200;
