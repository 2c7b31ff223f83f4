//! Sets one of Kea's counters against what the fleet's traffic explains.

/// The two are never seen at the same moment, so either may be ahead for a while.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Ledger {
    /// Traffic that the counter has yet to show: from before the last turn, and since.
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

    /// Takes in by how much the counter has risen.
    pub fn read(&mut self, mut rise: u64) {
        for traffic in [&mut self.older, &mut self.newer] {
            let explained = rise.min(*traffic);
            (*traffic, rise) = (*traffic - explained, rise - explained);
        }
        self.owed = self.owed.saturating_add(rise);
    }

    /// Once in each period. Returns whether some traffic has not shown for a whole one, and so never
    /// had its effect.
    pub fn turn(&mut self) -> bool {
        std::mem::replace(&mut self.older, std::mem::take(&mut self.newer)) > 0
    }
}

/// The ACKs of all peers together.
#[derive(Default)]
pub struct Acks {
    pub ledger: Ledger,
    sent: u64,
    /// How many periods in a row have shown too many.
    excesses: u32,
}

impl Acks {
    /// A hint that is on its way does not account for so many.
    const EXCESSES: u32 = 3;

    pub fn read(&mut self, rise: u64) {
        self.sent = self.sent.saturating_add(rise);
        self.ledger.read(rise);
    }

    /// Once in each period. Returns whether Kea has sent more than the fleet has got.
    pub fn turn(&mut self) -> bool {
        self.ledger.turn();
        // In a storm some hints are always on their way.
        let is_excess = self.ledger.owed > std::mem::take(&mut self.sent) / 20;
        self.excesses = if is_excess { self.excesses + 1 } else { 0 };
        let is_lasting = self.excesses >= Self::EXCESSES;
        if is_lasting {
            (self.excesses, self.ledger.owed) = (0, 0);
        }
        is_lasting
    }
}
