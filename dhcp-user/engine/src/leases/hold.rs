//! How long a lease to ask Kea for.

use super::Record;

/// A sync places an expiry early by Kea's rounding of its clock, and by the time that its page took.
const ROUNDING_MS: u64 = 1000;
/// Allowed for even on a node that has seen no such page: it may have adopted one's leases.
const QUICK_PAGE_MS: u64 = 1000;

/// The option 51 for a forwarded REQUEST, or `None` to leave the request as it is.
///
/// `record` is the client's lease. `longest` is the longest hold that it may earn, and is 0 where
/// none may be asked for.
pub fn ask(
    record: &Record,
    ordinary: u32,
    longest: u32,
    slowest_page_ms: u64,
    now_ms: u64,
) -> Option<u32> {
    // Until a sync has shown the lease to be over, another node may have renewed it just in time.
    let left_ms = (record.expires_ms != 0).then(|| record.expires_ms.saturating_sub(now_ms))?;
    // Never shorten. A whole lifetime from now is always enough, and keeps a client that loops
    // from creeping upwards.
    let at_most_ms = left_ms + ROUNDING_MS + slowest_page_ms.max(QUICK_PAGE_MS);
    let remains = at_most_ms.div_ceil(1000).min(record.lifetime.into()) as u32;

    // Any REQUEST earns a hold on a lease this old, not only a renewal: another node may have
    // doubled it since the last sync, and asking for less would shorten that hold.
    let age_ms = (u64::from(record.lifetime) * 1000).saturating_sub(left_ms);
    let earned = if age_ms >= u64::from(ordinary) * 250 {
        record.lifetime.saturating_mul(2).min(longest)
    } else {
        0
    };

    Some(remains.max(earned)).filter(|&time| time > ordinary)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lasting(lifetime: u32, expires_ms: u64) -> Record {
        Record { lifetime, expires_ms, ..Record::default() }
    }

    fn asks(lifetime: u32, age: u64, longest: u32) -> Option<u32> {
        ask(&lasting(lifetime, u64::from(lifetime) * 1000), 1200, longest, 0, age * 1000)
    }

    #[test]
    fn a_renewal_doubles_the_lifetime_up_to_the_longest_hold() {
        assert_eq!(asks(1200, 470, 14_400), Some(2400));
        assert_eq!(asks(9600, 4800, 14_400), Some(14_400));
    }

    #[test]
    fn a_young_or_expired_lease_earns_nothing() {
        assert_eq!(asks(1200, 299, 14_400), None);
        assert_eq!(ask(&lasting(1200, 0), 1200, 14_400, 0, 5000), None);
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
