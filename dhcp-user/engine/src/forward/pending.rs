//! The requests that Kea has yet to answer.

use std::collections::{BTreeMap, HashMap};
use std::hash::BuildHasher;
use std::time::Duration;

use crate::Instant;

/// Far more than Kea's own queue holds. Beyond it the oldest request is forgotten.
const CAPACITY: usize = 4096;
pub const TIMEOUT: Duration = Duration::from_secs(10);

/// Requests by the `xid` under which they went to Kea. That is the client's own unless it is in
/// use, as for a retransmission or a duplicate, so that each reply belongs to one request.
pub struct Pending<T> {
    by_xid: HashMap<[u8; 4], (u64, T)>,
    /// The `xid` and the time of sending, by serial number.
    by_age: BTreeMap<u64, ([u8; 4], Instant)>,
    /// Any further bytes of an `xid` are 0.
    xid_len: usize,
    serial: u64,
    /// The latest that Kea has replied to.
    read: u64,
    /// The last that [`Pending::count_overdue`] has looked at.
    overdue: u64,
    /// How many were forgotten without an answer. Kea drops some on purpose.
    pub unanswered: u64,
}

impl<T> Pending<T> {
    pub fn new(xid_len: usize) -> Self {
        Self {
            xid_len,
            by_xid: HashMap::new(),
            by_age: BTreeMap::new(),
            serial: 0,
            read: 0,
            overdue: 0,
            unanswered: 0,
        }
    }

    /// Returns the `xid` to use.
    pub fn insert(&mut self, mut xid: [u8; 4], request: T, now: Instant) -> [u8; 4] {
        self.expire(now);
        self.serial += 1;
        for attempt in 0_u32.. {
            if !self.by_xid.contains_key(&xid) {
                break;
            }
            xid = (self.by_xid.hasher().hash_one((self.serial, attempt)) as u32).to_ne_bytes();
            xid[self.xid_len..].fill(0);
        }
        self.by_xid.insert(xid, (self.serial, request));
        self.by_age.insert(self.serial, (xid, now));
        xid
    }

    /// Removes the request that `is_answered` accepts, and returns it with its time of sending.
    pub fn take(
        &mut self,
        xid: [u8; 4],
        is_answered: impl FnOnce(&mut T) -> bool,
    ) -> Option<(T, Instant)> {
        let (serial, request) = self.by_xid.get_mut(&xid)?;
        self.read = self.read.max(*serial);
        is_answered(request).then_some(())?;
        let (serial, request) = self.by_xid.remove(&xid)?;
        Some((request, self.by_age.remove(&serial)?.1))
    }

    /// How many requests, since the start, Kea is known to have taken from its socket.
    pub fn read(&self) -> u64 {
        self.read
    }

    /// How many have been sent after those.
    pub fn unread(&self) -> u64 {
        self.serial - self.read
    }

    pub fn count(&self) -> usize {
        self.by_xid.len()
    }

    /// Every request, with its `xid`, oldest first.
    pub fn for_each(&mut self, mut visit: impl FnMut([u8; 4], &mut T)) {
        for (xid, _) in self.by_age.values() {
            self.by_xid.entry(*xid).and_modify(|(_, request)| visit(*xid, request));
        }
    }

    /// How many that `counts` accepts were sent by `sent_by`, and were not counted before.
    pub fn count_overdue(&mut self, sent_by: Instant, counts: impl Fn(&T) -> bool) -> u32 {
        let (mut count, new) = (0, self.by_age.range(self.overdue + 1..));
        for (serial, (xid, _)) in new.take_while(|(_, (_, sent))| *sent <= sent_by) {
            count += u32::from(self.by_xid.get(xid).is_some_and(|(_, request)| counts(request)));
            self.overdue = *serial;
        }
        count
    }

    pub fn expire(&mut self, now: Instant) {
        while let Some((&serial, &(xid, sent))) = self.by_age.first_key_value()
            && (self.by_age.len() >= CAPACITY || sent + TIMEOUT < now)
        {
            self.by_age.remove(&serial);
            self.by_xid.remove(&xid);
            self.unanswered += 1;
        }
    }
}
