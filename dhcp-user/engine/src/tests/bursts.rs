use dhcp_ebpf::wire::code::{self, message};
use dhcp_ebpf::wire::{BOOT_REPLY, Header};

use super::misses::{renewal, unicast};
use super::rig::{KEA, Rig, config};
use crate::Event;
use crate::forward::{LONGEST_WAIT, Message, WINDOW};

impl Rig {
    /// So many misses at once, to a Kea that answers nothing by itself.
    fn after_burst(count: usize) -> Self {
        let mut rig = Self::new(config());
        rig.run(1);
        rig.kea.answers_probes = false;
        let frames = Vec::from_iter((1..=250).map(renewal));
        frames.iter().cycle().take(count).for_each(|frame| rig.arrive(frame, false));
        rig
    }
}

#[test]
fn a_burst_reaches_kea_in_order_and_no_faster_than_kea_reads_it() {
    let mut rig = Rig::after_burst(1000);

    for read in 0..1000 {
        assert!(rig.to_kea.len() - read <= WINDOW as usize);
        let asked = Message::parse(&rig.to_kea[read]).unwrap().header;
        assert_eq!(usize::from(asked.ciaddr[3]), read % 250 + 1);
        let mut ack = Message::new(Header { op: BOOT_REPLY, ..asked });
        ack.push(code::MESSAGE_TYPE, &[message::ACK]);
        rig.tell(Event::Reply { from: KEA.into(), payload: &ack.to_bytes() });
    }

    assert_eq!(rig.to_clients.len(), 1000);
}

#[test]
fn a_release_does_not_wait_behind_a_burst() {
    let mut rig = Rig::after_burst(1000);

    rig.arrive(&unicast(251, message::RELEASE), false);

    assert_eq!(Message::parse(rig.to_kea.last().unwrap()).unwrap().kind(), Some(message::RELEASE));
}

#[test]
fn requests_that_kea_ignores_hold_up_no_others() {
    // With a `--miss-limit`, no INFORMs are sent along to measure Kea.
    let policy = crate::Policy { miss_limit: Some(50_000), ..Default::default() };
    let mut rig = Rig::with_policy(config(), policy);
    rig.run(1);

    (0..1000).for_each(|_| rig.arrive(&renewal(1), false));

    assert_eq!(rig.to_kea.len(), 1000);
}

#[test]
fn a_kea_that_answers_nothing_still_gets_every_request_and_the_queue_is_bounded() {
    let mut rig = Rig::after_burst(5000);
    assert!((2500..3500).contains(&rig.to_kea.len()), "{}", rig.to_kea.len());

    rig.now = rig.now + LONGEST_WAIT;
    assert!(rig.engine.wake_at() <= rig.now);
    rig.tell(Event::Timer);

    assert_eq!(rig.to_kea.len(), 5000);
    rig.arrive(&renewal(1), false);
    assert_eq!(rig.to_kea.len(), 5001, "nothing waits for a Kea that is down");
}
