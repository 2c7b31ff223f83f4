//! The bytecode and the host's build of the decision agree on any input.

use dhcp_ebpf::reason::Reason;
use dhcp_lab::bytecode::{XDP_PASS, XDP_TX};
use dhcp_lab::{Frame, Lab, Request};
use fastrand::Rng;

use crate::{ADDRESS, HOLD, client, reference_site};

/// `DHCP_LAB_MUTATIONS` asks for a longer run.
const MUTATIONS: u64 = 50_000;

fn mutant(rng: &mut Rng) -> Vec<u8> {
    let client = client();
    let requests = [
        client.renew(ADDRESS),
        client.rebind(ADDRESS),
        client.discover(),
        client.reboot(ADDRESS),
        client.inform(ADDRESS),
    ];
    let mut request =
        Request { vlan: (rng.u8(..8) == 0).then_some(7), ..rng.choice(requests).unwrap() };
    for _ in 0..rng.u8(..3) {
        let code = rng
            .choice([12, 50, 51, 54, 55, 57, 60, 61, 81, 82, 93, 118, rng.clone().u8(1..255)])
            .unwrap();
        let len = rng.choice([0, 1, 2, 4, 6, 7, 33, 255]).unwrap();
        let top = rng.choice([2, 12, 255]).unwrap();
        request = request.with(code, (0..len).map(|_| rng.u8(..=top)).collect::<Vec<_>>());
    }
    let mut frame = request.arriving();
    for _ in 0..rng.u8(..3) {
        // Most of the middle is `sname` and `file`, which nothing reads.
        let at = if rng.bool() { rng.usize(..80) } else { rng.usize(278..frame.len()) };
        frame[at] = if rng.bool() { rng.u8(..) } else { frame[at] ^ 1 << rng.u8(..8) };
    }
    if rng.u8(..20) == 0 {
        frame.resize(rng.usize(14..2000), 0);
    }
    frame
}

#[test]
fn mutated_requests_get_the_same_outcome_and_reply() {
    let lab = Lab::new();
    let mut bytecode = reference_site(&lab);
    let mutations =
        std::env::var("DHCP_LAB_MUTATIONS").map_or(MUTATIONS, |count| count.parse().unwrap());
    let mut hits = 0;
    for seed in 0..mutations {
        // With ample time left, the grant does not depend on the moment of the run.
        if seed % 10_000 == 0 {
            bytecode.lease(&client(), ADDRESS, 20 * HOLD, 20 * HOLD);
        }
        let frame = mutant(&mut Rng::with_seed(seed));
        let (outcome, reply) = bytecode.on_host(&frame);
        let (run, counted) = bytecode.run_counted(&frame);
        assert_eq!(counted, outcome, "seed {seed}");
        if outcome == Some(Ok(())) {
            hits += 1;
            assert_eq!((run.action, &run.frame), (XDP_TX, &reply), "seed {seed}");
            assert!(Frame::decode(&reply).is_none_or(|reply| reply.checksums_ok), "seed {seed}");
        } else {
            assert_eq!((run.action, run.frame), (XDP_PASS, frame), "seed {seed}");
        }
        if outcome == Some(Err(Reason::Release)) {
            bytecode.lease(&client(), ADDRESS, 20 * HOLD, 20 * HOLD);
        }
    }
    assert!(hits > mutations / 10 && hits < mutations * 9 / 10, "{hits} of {mutations} hit");
}
