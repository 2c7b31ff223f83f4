use std::net::Ipv4Addr;
use std::time::Duration;

use dhcp_ebpf::maps::{Control, Lease};
use dhcp_ebpf::wire::code::message;

use super::misses::renewal;
use super::rig::{Rig, config, lease};
use crate::forward::Message;
use crate::leases::{KeaLease, LeaseMap};
use crate::siblings::{Acked, End, Ended, Holder, Line, Listed, Poll, Pulse, Vote};
use crate::{Event, KeaState, Seconds, Unready};

const SIBLING: u64 = 2;
const ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
const HOLDER: Holder = Holder { mac: Some([2, 0, 0, 0, 0, 1]), id: 0 };

/// A node that is in touch with one sibling. The one address of its pool is leased.
fn pair() -> Rig {
    let mut config = config();
    config["subnet4"][0]["pools"][0]["pool"] = "10.0.0.1/32".into();
    config["max-valid-lifetime"] = 86_400.into();
    let mut rig = Rig::new(config);
    rig.kea.leases = vec![KeaLease { mac: HOLDER.mac, ..lease(1) }];
    rig.list(&["sibling"]);
    rig.beside(10, |_| {});
    rig
}

impl Rig {
    fn list(&mut self, names: &[&str]) {
        let listed = |name: &&str| Listed { name: (*name).into(), reported_ready: true };
        self.tell(Event::Siblings(names.iter().map(listed).collect()));
    }

    fn hear(&mut self, line: Line) {
        self.tell(Event::Heard("sibling".into(), vec![line]));
    }

    /// Runs while the sibling sends its pulses.
    fn beside(&mut self, seconds: u64, edit: impl Fn(&mut Pulse)) {
        for _ in 0..seconds {
            let mut pulse = Pulse {
                node: SIBLING,
                at_ms: self.now.as_millis(),
                ready: true,
                in_touch: true,
                answered_ms_ago: Some(0),
                leases: 1,
                deadline_in_ms: 400_000,
                remembers_ms: u64::MAX,
            };
            edit(&mut pulse);
            self.hear(Line::Pulse(pulse));
            self.run(1);
        }
    }

    /// The sibling asks for the hold that Kea has, and its client is never heard of again.
    fn abandon_a_hold(&mut self) {
        let lifetime = Seconds::rounded_up(self.kea.leases[0].expires - self.now);
        self.kea.counters.acks += 1;
        self.hear(Line::Acked(Acked {
            shares_reply: false,
            address: ADDRESS.into(),
            holder: HOLDER,
            lifetime,
            told: Seconds(1200),
        }));
        self.beside(1199, |_| {});
        assert!(self.last_poll().is_none());
        self.beside(4, |_| {});
    }

    fn last_poll(&mut self) -> Option<Poll> {
        self.feed
            .drain(..)
            .rev()
            .find_map(|line| if let Line::Poll(it) = line { Some(it) } else { None })
    }

    fn vote(&mut self, granted: Vec<(Ipv4Addr, Seconds)>) {
        self.tell(Event::Timer);
        let number = self.last_poll().unwrap().number;
        self.hear(Line::Vote(Vote {
            node: 1,
            number,
            granted: granted.into_iter().map(|(at, left)| (at.into(), left)).collect(),
        }));
    }

    fn sent(&mut self) -> Vec<u8> {
        self.to_kea.drain(..).filter_map(|payload| Message::parse(&payload)?.kind()).collect()
    }
}

#[test]
fn a_hold_is_released_only_when_every_sibling_has_agreed_twice() {
    let mut rig = pair();
    rig.abandon_a_hold();
    rig.vote(vec![(ADDRESS, Seconds(100))]);
    rig.beside(99, |_| {});
    assert!(
        rig.last_poll().is_none() && rig.engine.leases().store.map.get(ADDRESS.octets()).is_some()
    );

    rig.beside(4, |_| {});
    rig.vote(Vec::new());
    assert!(rig.sent().is_empty() && rig.engine.leases().store.map.get(ADDRESS.octets()).is_none());
    rig.vote(Vec::new());
    assert_eq!(rig.sent(), [message::RELEASE]);
}

#[test]
fn a_sibling_that_has_just_fallen_silent_is_not_passed_over_in_a_poll() {
    for delay_ms in (0..1000).step_by(100) {
        let mut rig = pair();
        rig.abandon_a_hold();
        rig.now = rig.now + Duration::from_millis(delay_ms);
        rig.vote(vec![(ADDRESS, Seconds(1))]);
        rig.beside(1, |_| {});

        for _ in 0..50 {
            rig.now = rig.now + Duration::from_millis(100);
            rig.tell(Event::Timer);
        }

        assert!(rig.sent().is_empty());
    }
}

#[test]
fn nothing_is_given_back_for_a_lease_time_after_a_sibling_has_lost_its_maps() {
    let mut rig = pair();
    rig.abandon_a_hold();

    rig.beside(1, |pulse| pulse.remembers_ms = 0);
    rig.last_poll();
    rig.beside(1198, |_| {});
    assert!(rig.last_poll().is_none());
    rig.beside(4, |_| {});
    assert!(rig.last_poll().is_some());
}

#[test]
fn a_hold_that_was_renewed_behind_the_fleets_back_is_not_given_back() {
    let mut rig = pair();
    rig.abandon_a_hold();

    rig.kea.leases[0].expires = rig.now + Seconds(1200).duration();
    rig.beside(150, |_| {});

    rig.last_poll();
    rig.beside(5, |_| {});
    assert!(rig.last_poll().is_none());
}

#[test]
fn a_client_that_returns_while_its_hold_is_given_back_reaches_kea_after_the_release() {
    let mut rig = pair();
    rig.beside(1200, |_| {});
    rig.hear(Line::Poll(Poll { number: 7, is_final: true, addresses: vec![ADDRESS.into()] }));
    assert!(rig.feed.contains(&Line::Vote(Vote { node: SIBLING, number: 7, granted: Vec::new() })));

    rig.arrive(&renewal(1), false);
    rig.beside(1, |_| {});
    assert!(rig.sent().is_empty());

    rig.hear(Line::Ended(Ended { address: ADDRESS.into(), holder: HOLDER, how: End::Released }));
    rig.beside(1, |_| {});
    assert_eq!(rig.sent(), [message::REQUEST]);
}

#[test]
fn a_request_that_kea_has_yet_to_answer_keeps_its_hold_from_being_given_back() {
    let mut rig = pair();
    rig.beside(1200, |_| {});
    rig.arrive(&renewal(1), false);

    rig.hear(Line::Poll(Poll { number: 7, is_final: true, addresses: vec![ADDRESS.into()] }));

    assert!(
        rig.feed.iter().any(|line| matches!(line, Line::Vote(vote) if vote.granted.len() == 1))
    );
}

#[test]
fn a_feed_that_lags_counts_as_unheard_and_the_gap_costs_a_sync() {
    let mut rig = pair();
    assert_eq!(rig.control.shadow, 0);
    let (listings, stuck_at) = (rig.listings, rig.now.as_millis());

    rig.beside(5, |pulse| pulse.at_ms = stuck_at);
    assert_eq!((rig.snapshot().in_touch, rig.control.shadow), (false, Control::AFRESH_TO_KEA));

    rig.beside(2, |_| {});
    assert_eq!((rig.listings, rig.control.shadow), (listings + 1, 0));
}

#[test]
fn a_sibling_that_has_left_is_unheard_until_its_deadline() {
    let mut rig = pair();
    rig.list(&["self"]);
    rig.tell(Event::Heard("self".into(), vec![Line::Pulse(Pulse { node: 1, ..Pulse::default() })]));

    rig.run(395);
    assert!(!rig.snapshot().in_touch);
    // For its siblings, and for its next daemon.
    assert!(rig.snapshot().grants_known_since > rig.now);
    rig.run(6);
    assert!(rig.snapshot().in_touch && rig.snapshot().siblings.is_empty());
}

#[test]
fn a_node_without_dhcp_withdraws_within_fifteen_seconds_and_only_for_a_ready_sibling() {
    let mut rig = pair();
    rig.kea.answers_probes = false;

    rig.beside(11, |_| {});
    assert_eq!(
        (rig.engine.unready(), rig.engine.state()),
        (Some(Unready::CutOff), KeaState::CutOff)
    );

    rig.beside(1, |pulse| pulse.ready = false);
    assert_eq!((rig.engine.unready(), rig.engine.state()), (None, KeaState::CutOff));
}

#[test]
fn a_node_stays_ready_when_a_sibling_is_the_first_to_hear_that_kea_is_back() {
    let mut rig = pair();
    rig.kea.answers_probes = false;
    rig.beside(60, |pulse| pulse.answered_ms_ago = None);
    assert_eq!((rig.engine.unready(), rig.engine.state()), (None, KeaState::RideOut));

    rig.beside(2, |_| {});

    assert_eq!(rig.engine.unready(), None);
}

#[test]
fn the_acks_of_an_unheard_sibling_are_no_bypass() {
    let mut rig = pair();
    for _ in 0..100 {
        rig.kea.counters.acks += 1;
        rig.run(2);
    }
    rig.beside(30, |_| {});
    assert!(!rig.snapshot().is_bypassed);
}

#[test]
fn a_request_that_is_repeated_to_kea_keeps_its_hold() {
    let mut rig = pair();
    let entry = rig.engine.leases().store.map.get(ADDRESS.octets()).unwrap();
    let answered_at = (rig.now.as_millis() / 1000) as u32;
    rig.engine.store().map.put(&Lease { answered_at, granted_until: answered_at + 1200, ..entry });
    // The daemon was stalled, so its kernel has answered whatever came.
    rig.now = rig.now + Duration::from_secs(4);

    rig.hear(Line::Ended(Ended { address: ADDRESS.into(), holder: HOLDER, how: End::Released }));

    let asked = Message::parse(&rig.to_kea[0]).unwrap().lease_time();
    assert!(asked > Some(14_000), "{asked:?}");
}
