//! Who may send Kea a DHCPLEASEQUERY: the `requesters` of its `lease_query` hook.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use crate::model::Dhcp4;

/// A list for each Kea.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Requesters(Vec<Vec<Ipv4Net>>);

impl Requesters {
    pub(super) fn new(configs: &[Dhcp4]) -> Self {
        Self(configs.iter().map(listed).collect())
    }

    /// Whether every Kea is known to answer this `giaddr`.
    pub fn include(&self, address: Ipv4Addr) -> bool {
        let lists = |list: &Vec<Ipv4Net>| list.iter().any(|entry| entry.contains(&address));
        !self.0.is_empty() && self.0.iter().all(lists)
    }
}

/// An entry is an address, or on Kea 3.2 a prefix.
fn listed(config: &Dhcp4) -> Vec<Ipv4Net> {
    let hook = config.hooks_libraries.iter().find(|it| it.library.ends_with("_lease_query.so"));
    let entries = hook.and_then(|hook| hook.parameters["requesters"].as_array());
    let read = |text: &str| text.parse().or(text.parse::<Ipv4Addr>().map(Ipv4Net::from)).ok();
    entries.into_iter().flatten().filter_map(|entry| read(entry.as_str()?)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn config(requesters: &[&str]) -> Dhcp4 {
        let parameters = json!({"requesters": requesters});
        let hook = json!({"library": "/hooks/libdhcp_lease_query.so", "parameters": parameters});
        serde_json::from_value(json!({"hooks-libraries": [hook]})).unwrap()
    }

    #[test]
    fn a_requester_must_be_on_every_keas_list_by_address_or_by_prefix() {
        let both = Requesters::new(&[config(&["10.0.0.0/24"]), config(&["10.0.0.1", "10.0.1.1"])]);
        let addresses = [[10, 0, 0, 1], [10, 0, 0, 2], [10, 0, 1, 1]].map(Ipv4Addr::from);
        assert_eq!(addresses.map(|address| both.include(address)), [true, false, false]);
        assert!(!Requesters::default().include(addresses[0]));
    }
}
