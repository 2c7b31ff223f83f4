use std::net::Ipv4Addr;

use dhcp_ebpf::maps::{ClientKey, Lease};
use serde_json::json;

use super::*;
use crate::tests::at;
use dhcp_config::site::{self, Site};

const MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
const WITNESSED: Learnt = Learnt { witnessed: 7, ..Learnt::NOTHING };

fn site() -> Site {
    let subnet =
        json!({"id": 1, "subnet": "10.0.0.0/24", "pools": [{"pool": "10.0.0.10-10.0.0.99"}]});
    let config = json!({"valid-lifetime": 1200, "subnet4": [subnet]});
    site::compile(&serde_json::from_value(config).unwrap()).unwrap()
}

fn lease(host: u8, expires_s: u64) -> KeaLease {
    KeaLease {
        ia: None,
        address: Ipv4Addr::new(10, 0, 0, host).into(),
        subnet: 1,
        mac: Some(MAC),
        client_id: Vec::new(),
        host_name: String::new(),
        expires: at(expires_s),
        lifetime: Seconds(1200),
        assigned: true,
    }
}

struct Table(Leases<V4<MemoryLeases>>, Site);

impl Table {
    fn new() -> Self {
        Self(Leases::new(V4::new(MemoryLeases::default()), 3), site())
    }

    fn ack(&mut self, lease: KeaLease, learnt: Option<Learnt>, sent_s: u64, now_s: u64) {
        self.0.acked(&self.1, &lease, lease.lifetime, learnt, at(sent_s), at(now_s));
    }

    fn sync(&mut self, page: &[KeaLease], at_s: u64) {
        if self.0.is_full() {
            self.0.make_room(Ipv4Addr::UNSPECIFIED.into(), at(at_s));
        }
        self.0.begin_sync(crate::Family::V4.all());
        page.iter().for_each(|lease| self.0.synced(&self.1, lease.clone(), at(at_s)).unwrap());
        assert_eq!(self.0.sweep(crate::Family::V4.all(), at(at_s)), None);
        self.0.end_full_sync(at(at_s));
    }

    fn entry(&self, host: u8) -> Option<Lease> {
        self.0.store.map.get([10, 0, 0, host])
    }

    fn offered(&self) -> Option<u8> {
        self.0.store.map.client(ClientKey { link: 1, mac: MAC, zero: 0 }).map(|address| address[3])
    }
}

#[test]
fn a_page_from_before_an_ack_neither_changes_nor_evicts_its_lease() {
    let mut table = Table::new();
    table.ack(lease(10, 2400), Some(Learnt::NOTHING), 99, 101);
    for page in [&[lease(10, 600)][..], &[]] {
        table.sync(page, 100);
        assert_eq!(table.entry(10).unwrap().expires_ms, 2_400_000);
    }
    table.sync(&[lease(10, 600)], 102);
    assert_eq!(table.entry(10).unwrap().expires_ms, 600_000);
}

#[test]
fn neither_a_late_ack_nor_an_old_page_brings_a_released_lease_back() {
    let mut table = Table::new();
    table.sync(&[lease(10, 2400)], 50);
    table.0.evict(Ipv4Addr::new(10, 0, 0, 10).into(), at(100));

    table.ack(lease(10, 2400), Some(Learnt::NOTHING), 99, 101);
    table.sync(&[lease(10, 2400)], 100);
    assert_eq!((table.entry(10), table.offered()), (None, None));

    table.ack(lease(10, 2400), Some(Learnt::NOTHING), 102, 102);
    assert_eq!(table.offered(), Some(10));
}

#[test]
fn a_mac_is_offered_its_lease_only_while_it_has_just_one() {
    let mut table = Table::new();
    let expired = KeaLease { assigned: false, ..lease(11, 0) };
    table.sync(&[lease(10, 2400), expired], 1);
    assert_eq!((table.offered(), table.entry(10).unwrap().shares_mac), (None, 1));

    table.sync(&[lease(10, 2400)], 2);
    assert_eq!((table.offered(), table.entry(10).unwrap().shares_mac), (Some(10), 0));
}

#[test]
fn two_leases_with_one_client_id_both_stay_out() {
    let mut table = Table::new();
    let with_id =
        |host, mac| KeaLease { client_id: vec![0, 1], mac: Some(mac), ..lease(host, 2400) };
    table.sync(&[with_id(10, MAC), with_id(11, [2; 6])], 1);
    assert_eq!((table.entry(10), table.entry(11)), (None, None));
}

#[test]
fn what_the_witness_found_lasts_until_keas_config_changes() {
    let mut table = Table::new();
    let page = [lease(10, 2400), KeaLease { mac: Some([2; 6]), ..lease(11, 2400) }];
    table.ack(page[0].clone(), Some(WITNESSED), 1, 1);
    table.ack(page[1].clone(), None, 1, 1);
    table.sync(&page, 2);
    assert_eq!((table.entry(10).unwrap().witnessed, table.entry(11)), (7, None));

    table.0.config_changed(at(3));
    table.sync(&page, 4);
    assert_eq!((table.entry(10).unwrap().witnessed, table.entry(11).is_some()), (0, true));
}

#[test]
fn a_full_table_refuses_more_and_recovers_when_its_leases_expire() {
    let mut table = Table::new();
    table.sync(&[lease(10, 100), lease(11, 100), lease(12, 100)], 1);
    let refusal = table.0.synced(&table.1, lease(13, 900), at(2)).unwrap_err();
    assert!(refusal.to_string().contains("--max-leases"));

    table.sync(&[lease(13, 900)], 200);
    assert!(table.entry(13).is_some());
}
