use std::time::Duration;

use dhcp_ebpf::maps::Control;
use serde_json::json;

use super::rig::{Rig, config, lease};
use crate::Policy;
use crate::leases::LeaseMap;

/// A node that is alone, in front of so many leases. A page of them takes 170 ms.
fn synced(leases: u32, policy: Policy) -> Rig {
    let mut config = config();
    config["max-valid-lifetime"] = 86_400.into();
    let other = json!({"id": 2, "subnet": "10.1.0.0/24"});
    config["subnet4"].as_array_mut().unwrap().push(other);
    let mut rig = Rig::with_policy(config, Policy { alone: true, ..policy });
    (rig.kea.leases, rig.kea.page_takes) =
        ((1..=leases).map(lease).collect(), Duration::from_millis(170));
    rig.kea.counters.gone = [(1, 0), (2, 0)].into();
    rig.run(10);
    rig
}

impl Rig {
    fn delete_first_lease(&mut self) -> [u8; 4] {
        *self.kea.counters.gone.entry(1).or_default() += 1;
        crate::address::v4(self.kea.leases.remove(0).address)
    }

    fn would_answer(&self, address: [u8; 4]) -> bool {
        self.engine.leases().store.map.get(address).is_some()
            && self.control.shadow != Control::IN_DOUBT
            && self.now.as_millis() < self.control.sync_deadline_ms
    }
}

#[test]
fn a_deleted_lease_stops_within_five_seconds_however_long_its_subnet_takes_to_read() {
    for leases in [100, 30_000] {
        let mut rig = synced(leases, Policy::default());
        for phase in 0..3 {
            let deleted = rig.delete_first_lease();
            assert!(rig.would_answer(deleted));
            rig.run(5);
            assert!(!rig.would_answer(deleted), "{leases} leases, phase {phase}");
            rig.run(302);
        }
        assert_eq!((rig.snapshot().sync.of_subnets, rig.would_answer([10, 0, 0, 50])), (3, true));
    }
}

#[test]
fn deletions_without_end_cost_kea_a_fiftieth_of_its_time() {
    let mut rig = synced(30_000, Policy::default());
    for _ in 0..600 {
        let deleted = rig.delete_first_lease();
        rig.run(5);
        assert!(!rig.would_answer(deleted));
    }
    // Each takes 5 s of the 3,000.
    assert!((10..=14).contains(&rig.snapshot().sync.of_subnets), "{:?}", rig.snapshot().sync);
}

#[test]
fn while_the_watch_accounts_for_everything_full_syncs_come_at_a_fifth_of_the_hold() {
    let mut rig = synced(20_000, Policy::default());
    for _ in 0..120 {
        rig.run(60);
        assert!(rig.would_answer([10, 0, 0, 1]));
    }
    assert_eq!((rig.listings, rig.snapshot().sync_interval.as_secs()), (3, 2880));
}

#[test]
fn a_sync_interval_that_is_given_is_kept() {
    let sync_interval = Some(Duration::from_secs(100));
    let mut rig = synced(20_000, Policy { sync_interval, ..Policy::default() });
    rig.run(980);
    assert_eq!(rig.listings, 10);
}

#[test]
fn one_unexplained_ack_costs_a_sync_and_a_trickle_of_them_is_a_bypass() {
    let mut rig = synced(20_000, Policy::default());
    let bypass = |rig: &mut Rig, times| {
        for _ in 0..times {
            rig.kea.counters.acks += 1;
            rig.run(30);
        }
    };
    bypass(&mut rig, 1);
    rig.run(600);
    assert_eq!((rig.listings, rig.snapshot().is_bypassed), (2, false));

    bypass(&mut rig, 20);
    assert_eq!((rig.snapshot().sync_interval.as_secs(), rig.snapshot().is_bypassed), (150, true));
    rig.run(300);
    assert!(!rig.snapshot().is_bypassed);
}

#[test]
fn counters_that_are_dear_are_read_for_a_fiftieth_of_the_time() {
    let mut rig = synced(100, Policy::default());
    (rig.kea.counters.printed, rig.kea.counters_take) = (7000, Duration::from_millis(198));
    rig.run(60);
    assert_eq!(rig.snapshot().watch.period_seconds, Some(10));

    // With few counters, the same wait is the network's.
    rig.kea.counters.printed = 60;
    rig.run(60);
    assert_eq!(rig.snapshot().watch.period_seconds, Some(3));
}
