//! Keeps the map `answers` to those that some lease refers to.

use std::collections::HashMap;

use dhcp_ebpf::maps::{Answer, Lease, MAX_ANSWERS};

use super::{LeaseMap, Leases};

/// By digest: whether a lease has referred to it since the last full sync ended.
#[derive(Default)]
pub(super) struct Answers(HashMap<u64, bool>);

impl Answers {
    pub(super) fn adopt(map: &impl LeaseMap) -> Self {
        Self(map.all_answers().into_iter().map(|digest| (digest, true)).collect())
    }

    pub(super) fn note_use(&mut self, entry: &Lease) {
        if entry.is(Lease::HAS_ANSWER) {
            self.0.entry(entry.names_digest).and_modify(|is_used| *is_used = true);
        }
    }
}

impl<M: LeaseMap> Leases<M> {
    /// An entry is never replaced, which the kernel might read torn.
    pub fn add_answer(&mut self, digest: u64, answer: &Answer) {
        if self.answers.0.len() < MAX_ANSWERS && self.answers.0.insert(digest, true).is_none() {
            self.map.set_answer(digest, Some(answer));
        }
    }

    /// A full sync has gone over every lease.
    pub(super) fn drop_unused_answers(&mut self) {
        self.answers.0.retain(|digest, is_used| {
            if !*is_used {
                self.map.set_answer(*digest, None);
            }
            std::mem::take(is_used)
        });
    }
}
