use dhcp_ebpf::wire::code::{self, message};
use dhcp_ebpf::wire::{Arrival, BOOT_REPLY, Destination, Header};

use super::rig::{KEA, Rig, SERVED, config};
use crate::forward::{Arrived, Message, message_in};
use crate::{Event, host};

const UDP_AT: usize = 34;

/// The renewal of 10.0.0.N, in a frame with good checksums.
pub fn renewal(n: u8) -> Vec<u8> {
    unicast(n, message::REQUEST)
}

pub fn unicast(n: u8, kind: u8) -> Vec<u8> {
    let mut request = Message::request([2, 0, 0, 0, 0, n]);
    request.header.ciaddr = [10, 0, 0, n];
    request.push(code::MESSAGE_TYPE, &[kind]);
    // The builder of replies will make any frame.
    let mut work = host::new_work();
    let arrival = Arrival {
        link_len: 14,
        served: [10, 0, 0, n],
        on_link: [0; 4],
        own_mac: [2; 6],
        tag_hidden: 0,
    };
    work.request.load(&[&[0; 12][..], &[8, 0]].concat(), arrival);
    (work.reply.frame.dhcp, work.reply.options_len) = (request.header, 3);
    work.reply.frame.options[..3].copy_from_slice(request.raw_options());
    let relayed = Header { giaddr: SERVED.octets(), ..request.header };
    let to = Destination::of(&work.request.frame, &arrival, &relayed);
    work.reply.finish(&work.request.frame, &arrival, to);
    work.reply.bytes().to_vec()
}

impl Rig {
    fn synced() -> Self {
        let mut rig = Self::new(config());
        rig.run(1);
        rig
    }

    pub fn arrive(&mut self, frame: &[u8], udp_is_vouched_for: bool) {
        self.tell(Event::Request(Arrived {
            frame,
            interface: 1,
            udp_is_vouched_for,
            waited: Default::default(),
        }));
    }

    /// Takes a renewal to Kea, which answers with this domain name, and back.
    fn renew(&mut self, n: u8, domain: &str) -> Message {
        self.arrive(&renewal(n), false);
        let asked = Message::parse(&self.to_kea.pop().unwrap()).unwrap().header;
        // Another is handled before the reply comes.
        self.arrive(&renewal(200), false);
        let mut ack = Message::new(Header { op: BOOT_REPLY, yiaddr: asked.ciaddr, ..asked });
        ack.push(code::MESSAGE_TYPE, &[message::ACK]);
        ack.push(code::SUBNET_MASK, &[255, 255, 0, 0]);
        ack.push(code::LEASE_TIME, &1200_u32.to_be_bytes());
        ack.push(code::DOMAIN_NAME, domain.as_bytes());
        self.tell(Event::Reply { from: KEA.into(), payload: &ack.to_bytes() });
        message_in(&self.to_clients.pop().unwrap(), UDP_AT).unwrap()
    }

    fn drifts(&self) -> bool {
        self.maps[&self.control.generation].subnets[&1].drift.contains(code::DOMAIN_NAME)
    }
}

#[test]
fn a_miss_goes_to_kea_and_its_answer_to_the_client_and_into_the_map() {
    let mut rig = Rig::synced();

    let ack = rig.renew(1, "a");

    assert_eq!((ack.header.giaddr, ack.fixed(code::SERVER_ID)), ([0; 4], Some(SERVED.octets())));
    assert_eq!(
        (rig.snapshot().counts.witness_agreed, rig.engine.leases().outlook(rig.now).0),
        (1, 1)
    );
}

#[test]
fn a_miss_with_any_byte_damaged_is_dropped() {
    let (mut rig, whole) = (Rig::synced(), renewal(1));
    for at in 14..whole.len() {
        let mut frame = whole.clone();
        frame[at] ^= 0x10;
        rig.arrive(&frame, false);
        assert!(rig.to_kea.is_empty(), "byte {at}");
    }
    assert!(rig.snapshot().counts.corrupt_requests > 300);
}

#[test]
fn a_udp_checksum_that_is_absent_or_unfinished_is_no_damage() {
    let (mut rig, mut frame) = (Rig::synced(), renewal(1));
    for (checksum, is_vouched_for) in [([0, 0], false), ([1, 2], true)] {
        frame[UDP_AT + 6..][..2].copy_from_slice(&checksum);
        rig.arrive(&frame, is_vouched_for);
    }
    assert_eq!(rig.to_kea.len(), 2);
}

#[test]
fn a_client_that_agrees_does_not_undo_the_drift_of_one_that_goes_on_differing() {
    let mut rig = Rig::synced();
    rig.renew(1, "b");
    assert!(rig.drifts(), "a drift starts at once");

    for _ in 0..100 {
        rig.renew(2, "a");
        rig.renew(1, "b");
        rig.run(1);
    }
    assert_eq!((rig.control.generation, rig.listings, rig.config_reads), (2, 2, 2));

    rig.run(60);
    rig.renew(2, "a");
    assert!(!rig.drifts());
}

#[test]
fn a_drift_that_keeps_coming_back_stays_longer_each_time() {
    let mut rig = Rig::synced();
    // A day of renewals, each client's ten minutes apart.
    for _ in 0..144 {
        for (client, domain) in [(1, "b"), (2, "a")] {
            rig.renew(client, domain);
            rig.run(300);
        }
    }
    assert_eq!((rig.control.generation, rig.drifts()), (4, true));
}
