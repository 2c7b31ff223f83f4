use dhcp_ebpf::wire::{COOKIE, Header, code};
use proptest::prelude::*;
use zerocopy::FromZeros;

use super::*;

const SERVED: [u8; 4] = [198, 18, 200, 10];

fn request(options: &[(u8, Vec<u8>)]) -> Message {
    let mut request = Message::new(Header {
        giaddr: [10, 0, 0, 1],
        hops: 1,
        cookie: COOKIE,
        ..Header::new_zeroed()
    });
    request.push(code::MESSAGE_TYPE, &[code::message::REQUEST]);
    options.iter().for_each(|(code, data)| request.push(*code, data));
    request
}

fn any_options() -> impl Strategy<Value = Vec<(u8, Vec<u8>)>> {
    let code = prop_oneof![Just(code::RELAY_AGENT), Just(code::LEASE_TIME), 1..=254_u8];
    prop::collection::vec((code, prop::collection::vec(any::<u8>(), 0..=255)), 0..6)
}

fn without(message: &Message, codes: &[u8]) -> Vec<(u8, Vec<u8>)> {
    message
        .options()
        .filter(|option| !codes.contains(&option.0))
        .map(|(code, data)| (code, data.to_vec()))
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn kea_gets_every_other_option_as_it_came_and_the_relays_sub_options_too(options in any_options()) {
        let request = request(&options);
        let sent = for_kea(&request, Selection::Link([10, 0, 0, 1]), SERVED, Some(2400)).to_bytes();
        let sent = Message::parse(&sent).unwrap();

        let edited = [code::LEASE_TIME, code::RELAY_AGENT];
        prop_assert_eq!(without(&sent, &edited), without(&request, &edited));
        prop_assert_eq!(sent.lease_time(), Some(2400));
        prop_assert!(sent.get(code::RELAY_AGENT).ends_with(&request.get(code::RELAY_AGENT)));
    }

    #[test]
    fn the_relay_gets_its_own_option_82_back_last(options in any_options()) {
        let request = request(&options);
        let mut reply = for_kea(&request, Selection::Link([10, 0, 0, 1]), SERVED, None);
        reply.set(code::MESSAGE_TYPE, &[code::message::ACK]);
        let reply = for_client(reply, &request, SERVED, None);

        prop_assert_eq!(reply.get(code::RELAY_AGENT), request.get(code::RELAY_AGENT));
        prop_assert!(reply.options().skip_while(|option| option.0 != code::RELAY_AGENT).all(|option| option.0 == code::RELAY_AGENT));
        prop_assert_eq!((reply.header.hops, reply.fixed(code::SERVER_ID)), (1, Some(SERVED)));
    }
}

#[test]
fn a_duplicate_gets_an_xid_of_its_own_and_the_table_stays_bounded() {
    let mut pending = Pending::default();
    let (first, second) = (pending.insert([1; 4], "first", 0), pending.insert([1; 4], "second", 5));
    assert_eq!(first, [1; 4]);
    assert_eq!(pending.take(second, |_| true), Some(("second", 5)));
    assert_eq!(pending.take(second, |_| true), None);

    for n in 0..10_000_u32 {
        pending.insert(n.to_be_bytes(), "flood", 10);
    }
    assert_eq!(pending.take(first, |_| true), None);
    assert!(pending.unanswered > 5000);
}
