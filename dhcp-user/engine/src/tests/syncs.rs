use std::time::Duration;

use dhcp_ebpf::maps::Control;
use serde_json::{Value, json};

use super::rig::{Rig, at, config, lease};
use crate::KeaState::{Normal, RideOut, Starting};
use crate::{Event, Unready};

fn with(name: &str, value: Value) -> Value {
    let mut config = config();
    config[name] = value;
    config
}

fn editable_config() -> Value {
    with("hooks-libraries", json!([{"library": "libdhcp_subnet_cmds.so"}]))
}

fn refused_config() -> Value {
    with("subnet4", json!([{"id": 1, "subnet": "10.0.0.0/24"}, {"id": 1, "subnet": "10.0.1.0/24"}]))
}

fn slow(config: Value, seconds: u64) -> Rig {
    let mut rig = Rig::new(config);
    rig.kea.config_takes = Duration::from_secs(seconds);
    rig
}

#[test]
fn a_config_get_that_blocks_kea_is_no_outage_and_is_not_repeated() {
    let mut rig = slow(config(), 8);
    rig.run(7);
    assert_eq!(rig.engine.unready(), Some(Unready::Starting));

    rig.run(593);

    assert_eq!((&rig.states[..], rig.engine.unready()), (&[Starting, Normal][..], None));
    assert_eq!((rig.config_reads, rig.listings), (1, 4));
}

#[test]
fn the_config_gets_of_other_nodes_are_no_outage_and_a_longer_silence_is() {
    let mut rig = slow(config(), 4);
    let silence = |rig: &mut Rig, seconds: u64| {
        rig.kea.silent_until = rig.now + Duration::from_secs(seconds);
        rig.run(seconds + 40);
    };
    rig.run(5);
    // Four more nodes have seen the same reload, and later one restarts.
    silence(&mut rig, 16);
    silence(&mut rig, 5);
    assert_eq!(rig.states, [Starting, Normal]);

    silence(&mut rig, 16);
    assert_eq!(rig.states, [Starting, Normal, RideOut, Normal]);
    assert_eq!(rig.config_reads, 1);
}

#[test]
fn however_slow_the_config_an_outage_is_noticed_in_time_to_ride_it_out() {
    // Long after the reading, and then right after it with a deadline of 45 s.
    for (lifetime, after, within) in [(1200, 600, 18), (120, 26, 42)] {
        let mut rig = slow(with("valid-lifetime", lifetime.into()), 25);
        rig.run(after);

        rig.kea.silent_until = at(100_000);
        rig.run(within);
        assert_eq!(rig.engine.state(), RideOut);
        rig.run(600);
        assert!(rig.control.sync_deadline_ms > rig.now.as_millis());
    }
}

#[test]
fn an_older_kea_that_takes_over_the_address_has_its_config_read() {
    let mut rig = Rig::new(config());
    (rig.kea.started, rig.kea.reloaded) = (at(90), at(90));
    rig.run(10);

    (rig.kea.started, rig.kea.reloaded) = (at(0), at(0));
    rig.run(5);

    assert_eq!(rig.config_reads, 2);
}

#[test]
fn a_reload_or_a_restart_is_in_force_within_five_seconds() {
    let mut rig = Rig::new(config());
    rig.run(10);
    rig.reload(with("valid-lifetime", 2400.into()));
    rig.run(5);
    assert_eq!(rig.maps[&rig.control.generation].subnets[&1].lifetime.default, 2400);
    assert_eq!((rig.config_reads, rig.maps.len()), (2, 1));

    for lifetime in [3600, 4800] {
        rig.reload(with("valid-lifetime", lifetime.into()));
        rig.kea.started = rig.kea.reloaded;
        rig.run(5);
        assert_eq!(rig.maps[&rig.control.generation].subnets[&1].lifetime.default, lifetime);
    }
}

#[test]
fn a_second_reload_in_the_second_of_our_reading_is_not_missed() {
    let mut rig = Rig::new(config());
    rig.reload(config());
    rig.run(1);

    rig.kea.config = with("valid-lifetime", 2400.into());
    rig.run(4);

    assert_eq!(rig.maps[&rig.control.generation].subnets[&1].lifetime.default, 2400);
}

#[test]
fn a_config_that_can_change_without_a_reload_is_read_at_each_interval() {
    let mut rig = slow(editable_config(), 4);
    rig.run(40);
    // Outages start syncs, which leave the config alone.
    for _ in 0..2 {
        rig.kea.silent_until = rig.now + Duration::from_secs(20);
        rig.run(30);
    }
    assert_eq!((rig.config_reads, rig.listings), (1, 3));

    // Every 200 s, as more often would take over 2% of Kea's time.
    rig.run(520);
    assert_eq!(rig.config_reads, 4);
}

#[test]
fn a_refused_config_is_read_once_until_it_changes() {
    let mut rig = Rig::new(refused_config());
    rig.run(3600);
    assert_eq!(rig.config_reads, 1);
    assert!(rig.snapshot().sync.error.unwrap().contains("two subnets with id 1"));

    rig.reload(config());
    rig.run(5);
    assert_eq!((rig.config_reads, rig.snapshot().sync.error), (2, None));
}

#[test]
fn a_slow_config_that_fails_and_may_have_changed_is_read_ever_more_rarely() {
    let mut without_signs = slow(refused_config(), 4);
    without_signs.kea.tells_its_life = false;
    let too_slow = slow(config(), 40);

    for (mut rig, most) in [(without_signs, 25), (too_slow, 10)] {
        rig.run(3600);
        assert!((4..=most).contains(&rig.config_reads), "{} in an hour", rig.config_reads);
    }
}

#[test]
fn failing_syncs_back_off_to_the_interval() {
    let mut rig = Rig::new(config());
    rig.kea.lists_leases = false;
    // At 0, 5, 15, 35, 75, 155, 305 and 455 s.
    rig.run(600);
    assert_eq!((rig.listings, rig.config_reads), (8, 1));

    rig.kea.lists_leases = true;
    rig.run(10);
    assert_eq!(rig.snapshot().sync.completed, 1);
}

#[test]
fn leases_that_kea_has_dropped_all_go_however_many_steps_that_takes() {
    let mut rig = Rig::new(config());
    rig.kea.leases = (1..=3500).map(lease).collect();
    rig.run(10);
    assert_eq!(rig.engine.leases().outlook(rig.now).0, 3500);

    rig.kea.leases.retain(|lease| crate::address::bits(lease.address).is_multiple_of(10));
    rig.run(150);
    assert_eq!(rig.engine.leases().outlook(rig.now).0, 350);
}

#[test]
fn an_outage_moves_the_deadline_and_a_stop_ends_the_heartbeat() {
    let mut rig = Rig::new(config());
    rig.run(10);
    rig.kea.silent_until = at(100_000);
    rig.run(3600);
    assert!(rig.control.ride_out == 1 && rig.control.sync_deadline_ms > rig.now.as_millis());

    rig.tell(Event::Drain);
    rig.run(4);
    assert!(rig.engine.unready() == Some(Unready::Draining) && rig.control.heartbeat_ms > 0);
    rig.tell(Event::Stop);
    assert_eq!(rig.control.heartbeat_ms, 0);
}

#[test]
fn after_a_restart_of_kea_the_maps_are_in_doubt_until_a_sync_completes() {
    let mut rig = Rig::new(config());
    rig.run(10);
    let deadline = rig.control.sync_deadline_ms;
    rig.kea.lists_leases = false;

    (rig.kea.started, rig.kea.reloaded) = (rig.now, rig.now);
    for seconds in [4, 30] {
        rig.run(seconds);
        assert_eq!(
            (rig.control.shadow, rig.control.sync_deadline_ms),
            (Control::IN_DOUBT, deadline)
        );
    }

    rig.kea.lists_leases = true;
    rig.run(30);
    assert_eq!(rig.control.shadow, Control::AFRESH_TO_KEA);
}
