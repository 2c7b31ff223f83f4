//! Sets one of Kea's counters against what the fleet's traffic explains.

/// The two are never seen at the same moment, so either may be ahead for a while.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Ledger {
    /// Traffic that the counter has yet to show: from before the last reading, and since.
    older: u64,
    newer: u64,
    /// What the counter has shown, and no traffic explains so far.
    pub owed: u64,
}

impl Ledger {
    pub fn explain(&mut self, count: u64) {
        let paid = count.min(self.owed);
        (self.owed, self.newer) = (self.owed - paid, self.newer.saturating_add(count - paid));
    }

    /// Takes in by how much the counter has risen. Returns whether some traffic has now been
    /// missing from two readings, and so never had its effect.
    pub fn read(&mut self, rise: u64) -> bool {
        let is_void = self.older > rise;
        let rest = rise.saturating_sub(self.older);
        self.owed = self.owed.saturating_add(rest.saturating_sub(self.newer));
        (self.older, self.newer) = (self.newer.saturating_sub(rest), 0);
        is_void
    }
}
