//! The default miss limit, which follows what Kea can answer.
//!
//! Kea leaves some requests unanswered on purpose, so their fate does not show an overload. That of
//! an INFORM does, and in a storm one is sent along now and then.

/// Misses a second. Until Kea has shown a limit, this is more than most can answer.
const USUAL: u32 = 20_000;
const LOWEST: u32 = 1000;
const HIGHEST: u32 = 1_000_000;
const MISSES_A_SAMPLE: u32 = 100;
/// Fewer in a second say too little.
const ENOUGH_SAMPLES: u32 = 8;

pub struct MissLimit {
    pub rate: u32,
    // Of this second.
    misses: u32,
    answers: u32,
    answered_samples: u32,
}

impl Default for MissLimit {
    fn default() -> Self {
        Self { rate: USUAL, misses: 0, answers: 0, answered_samples: 0 }
    }
}

impl MissLimit {
    /// Returns whether an INFORM should follow this miss.
    pub fn count(&mut self) -> bool {
        self.misses = self.misses.saturating_add(1);
        self.misses.is_multiple_of(MISSES_A_SAMPLE)
    }

    pub fn count_answer(&mut self) {
        self.answers = self.answers.saturating_add(1);
    }

    pub fn sample_was_answered(&mut self) {
        self.answered_samples += 1;
    }

    /// Once a second.
    pub fn adapt(&mut self) {
        // A class may drop the samples, and not the clients.
        let answered = self.answered_samples.max(self.answers / MISSES_A_SAMPLE);
        let samples = self.misses / MISSES_A_SAMPLE;
        let is_overloaded = samples >= ENOUGH_SAMPLES && answered * 4 < samples * 3;
        self.rate = if is_overloaded {
            // Half as much again keeps Kea busy, whatever the error of so few samples.
            (answered * MISSES_A_SAMPLE * 3 / 2).max(LOWEST)
        } else if self.rate < USUAL || self.misses >= self.rate / 2 {
            (self.rate + self.rate / 2).min(HIGHEST)
        } else {
            USUAL.max(self.rate / 2)
        };
        (self.misses, self.answers, self.answered_samples) = (0, 0, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What reaches a Kea of this capacity in each second of a storm.
    fn storm(offered: u32, capacity: u32) -> Vec<u32> {
        let mut limit = MissLimit::default();
        let second = |_| {
            let passed = offered.min(limit.rate);
            let samples = (0..passed).filter(|_| limit.count()).count() as u32;
            (0..samples * capacity.min(passed) / passed).for_each(|_| limit.sample_was_answered());
            limit.adapt();
            passed
        };
        (0..30).map(second).collect()
    }

    #[test]
    fn samples_that_a_class_drops_do_not_lower_the_limit() {
        let mut limit = MissLimit::default();
        for _ in 0..5000 {
            limit.count();
            limit.count_answer();
        }
        limit.adapt();
        assert_eq!(limit.rate, USUAL);
    }

    #[test]
    fn kea_gets_all_that_it_can_answer_and_little_more() {
        assert_eq!(storm(5000, 8000), [5000; 30]);
        assert_eq!(storm(60_000, 80_000)[5..], [60_000; 25]);
        for capacity in [2000, 8000] {
            let passed = storm(500_000, capacity);
            assert!(
                passed[1..].iter().all(|rate| (capacity..=2 * capacity).contains(rate)),
                "{passed:?}"
            );
        }
    }
}
