//! Keeps the map `answers` to those that some lease refers to.

use std::collections::HashMap;

pub(super) struct Answers {
    /// By digest: whether a lease has referred to it since the last full sync ended.
    used: HashMap<u64, bool>,
    capacity: usize,
}

impl Answers {
    pub fn adopt(digests: Vec<u64>, capacity: usize) -> Self {
        Self { used: digests.into_iter().map(|digest| (digest, true)).collect(), capacity }
    }

    pub fn note_use(&mut self, digest: u64) {
        self.used.entry(digest).and_modify(|is_used| *is_used = true);
    }

    /// Returns whether it must be written. One is never replaced, which the kernel might read torn.
    pub fn add(&mut self, digest: u64) -> bool {
        self.used.len() < self.capacity && self.used.insert(digest, true).is_none()
    }

    /// A full sync has gone over every lease.
    pub fn drop_unused(&mut self, mut remove: impl FnMut(u64)) {
        self.used.retain(|digest, is_used| {
            if !*is_used {
                remove(*digest);
            }
            std::mem::take(is_used)
        });
    }
}
