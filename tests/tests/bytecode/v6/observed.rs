//! What a hit or a miss leaves behind: counters, limits, the trace, the audit log and the history.

use dhcp_datapath::clock::now_ms;
use dhcp_ebpf::maps::Traced;
use dhcp_ebpf::reason::Reason;
use dhcp_ebpf::v6::maps::Answered;
use dhcp_lab::Lab;
use dhcp_lab::bytecode::XDP_DROP;
use dhcp_lab::bytecode6::arriving;
use dhcp_lab::v6::{Client, site};

use super::{client, hit, miss, reference_site};

#[test]
fn a_hit_is_noted_for_each_of_its_leases() {
    let lab = Lab::new();
    let (mut bytecode, leased) = reference_site(&lab);
    hit(&bytecode, &client().solicit());
    assert!(bytecode.leases.iter().all(|it| it.answered_at > 0 && it.granted_until == 0));
    assert!(bytecode.maps.hits.take::<Answered>().unwrap().0.iter().all(|it| it.is_offer == 1));

    bytecode.control(|control| control.audit = 1);
    let asked = (now_ms() / 1000) as u32;
    hit(&bytecode, &client().renew(&leased));

    let until = asked + 1200..=(now_ms() / 1000) as u32 + 1202;
    assert!(bytecode.leases.iter().all(|lease| until.contains(&lease.granted_until)));
    let audited: Vec<Answered> =
        std::iter::from_fn(|| bytecode.maps.queues.next_answered()).collect();
    assert_eq!((audited.len(), bytecode.maps.hits.take().unwrap()), (2, (audited.clone(), 0)));
    for (it, lease) in audited.iter().zip(leased.leases()) {
        assert_eq!((it.address, it.relay), (lease.address.octets(), site::gateway(13).octets()));
        assert_eq!((it.client.as_slice(), it.lease_time), (&client().duid[..], 1200));
        assert_eq!(it.prefix_len, lease.prefix_len.map_or(0, u32::from));
    }
    miss(&bytecode, &Client::new(2).solicit());
    assert_eq!(
        bytecode.maps.subnet_counters()[&13],
        [(Ok(()), 2), (Err(Reason::NoLease), 1)].into()
    );
}

#[test]
fn the_trace_has_the_request_and_the_reply() {
    let lab = Lab::new();
    let (mut bytecode, leased) = reference_site(&lab);
    bytecode.maps.queues.trace_until(u64::MAX).unwrap();
    let request = arriving(&client().renew(&leased));
    let reply = bytecode.run(&request).0.frame;

    for expected in [(Traced::CLIENT, &request[..]), (Traced::KERNEL, &reply)] {
        let traced = bytecode.maps.queues.next_traced().unwrap();
        assert_eq!((traced.sender, &traced.frame[..traced.len as usize]), expected);
    }
}

#[test]
fn a_storm_of_misses_is_dropped_but_not_another_clients_miss_nor_a_hit() {
    let lab = Lab::new();
    let (mut bytecode, leased) = reference_site(&lab);
    bytecode.control(|control| control.client_miss_limit = 1);
    let runs =
        Vec::from_iter((0..20).map(|_| bytecode.run(&arriving(&client().on_lan(99).solicit()))));

    let (run, outcome) = runs.iter().find(|run| run.0.action == XDP_DROP).unwrap();
    assert_eq!(*outcome, Some(Err(Reason::ClientLimit)), "{}", run.action);
    assert_eq!(miss(&bytecode, &Client::new(2).solicit()), Reason::NoLease);
    hit(&bytecode, &client().renew(&leased));
}
