//! How long a lease to ask Kea for.

use std::time::Duration;

use super::Record;
use crate::{Instant, Seconds};

/// A sync places an expiry early by Kea's rounding of its clock, and by the time that its page took.
const ROUNDING: Duration = Duration::from_secs(1);
/// Allowed for even on a node that has seen no such page: it may have adopted one's leases.
const QUICK_PAGE: Duration = Duration::from_secs(1);

/// The option 51 for a forwarded REQUEST, or `None` to leave the request as it is.
///
/// `record` is the client's lease. `longest` is the longest hold that it may earn, and is 0 where
/// none may be asked for.
pub fn ask(
    record: &Record,
    ordinary: Seconds,
    longest: Seconds,
    slowest_page: Duration,
    now: Instant,
) -> Option<Seconds> {
    // Until a sync has shown the lease to be over, another node may have renewed it just in time.
    let left = (record.expires != Instant::LONG_AGO).then(|| record.expires - now)?;
    // Never shorten. A whole lifetime from now is always enough, and keeps a client that loops
    // from creeping upwards.
    let at_most = left + ROUNDING + slowest_page.max(QUICK_PAGE);
    let remains = Seconds::rounded_up(at_most).min(record.lifetime);

    // Any REQUEST earns a hold on a lease this old, not only a renewal: another node may have
    // doubled it since the last sync, and asking for less would shorten that hold.
    let age = record.lifetime.duration().saturating_sub(left);
    let earned = if age >= ordinary.duration() / 4 {
        Seconds(record.lifetime.0.saturating_mul(2)).min(longest)
    } else {
        Seconds(0)
    };

    Some(remains.max(earned)).filter(|&time| time > ordinary)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::at;

    fn asks_at(record: Record, second: u64, longest: u32) -> Option<u32> {
        ask(&record, Seconds(1200), Seconds(longest), Duration::ZERO, at(second)).map(|time| time.0)
    }

    fn asks(lifetime: u32, age: u64, longest: u32) -> Option<u32> {
        let lifetime = Seconds(lifetime);
        let expires = Instant::LONG_AGO + lifetime.duration();
        asks_at(Record { lifetime, expires, ..Record::default() }, age, longest)
    }

    #[test]
    fn a_renewal_doubles_the_lifetime_up_to_the_longest_hold() {
        assert_eq!(asks(1200, 470, 14_400), Some(2400));
        assert_eq!(asks(9600, 4800, 14_400), Some(14_400));
    }

    #[test]
    fn a_young_or_expired_lease_earns_nothing() {
        assert_eq!(asks(1200, 299, 14_400), None);
        assert_eq!(
            asks_at(Record { lifetime: Seconds(1200), ..Record::default() }, 5, 14_400),
            None
        );
    }

    #[test]
    fn a_lease_that_ran_out_since_the_last_sync_may_have_a_hold_by_now() {
        assert_eq!(asks(1200, 1201, 14_400), Some(2400));
    }

    #[test]
    fn what_remains_is_asked_for_even_with_holds_off() {
        assert_eq!(asks(14_400, 400, 0), Some(14_002));
        assert_eq!(asks(14_400, 13_300, 0), None);
    }

    #[test]
    fn a_duplicate_neither_doubles_nor_extends_the_hold() {
        assert_eq!(asks(2400, 0, 14_400), Some(2400));
    }
}
