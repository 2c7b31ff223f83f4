//! Addresses that Metal3, Airship or Epiphany hand out. A pool that holds one of them gives two
//! machines one address.

use std::net::IpAddr;

use ipnet::IpNet;

use super::field::{Field, quote};
use super::{Document, Finding, FindingKind, Object, Range, Resources};

pub const METAL3_GROUP: &str = "ipam.metal3.io";
const AIRSHIP_SCHEMA: &str = "pegleg/CommonAddresses/v1";
const AIRSHIP_FIELDS: [&str; 8] = [
    "data.genesis.ip",
    "data.bootstrap.ip",
    "data.dns.service_ip",
    "data.calico.etcd.service_ip",
    "data.kubernetes.api_service_ip",
    "data.kubernetes.etcd_service_ip",
    "data.kubernetes.pod_cidr",
    "data.kubernetes.service_cidr",
];
const EPIPHANY_KIND: &str = "configuration/kubernetes-master";
const EPIPHANY_FIELD: &str = "specification.advanced.networking.serviceSubnet";

#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub range: Range,
    pub by: Object,
    /// The IPClaim that has the address.
    pub holder: Option<String>,
}

/// The IPv4 addresses that `document` claims, and its faults. Other documents give neither.
pub fn claims(document: &Document) -> (Vec<Claim>, Vec<Finding>) {
    document.read(|root| match (document.group(), document.kind()) {
        (METAL3_GROUP, "IPPool") => ip_pool(root),
        (METAL3_GROUP, "IPAddress") => {
            let spec = root.get("spec");
            let holder = spec.get("claim").get("name").text().map(str::to_owned);
            claim(&spec.get("address")).map(|claim| Claim { holder, ..claim }).into_iter().collect()
        }
        (_, EPIPHANY_KIND) => claim(&descend(root, EPIPHANY_FIELD)).into_iter().collect(),
        _ if document.value["schema"] == AIRSHIP_SCHEMA => {
            AIRSHIP_FIELDS.iter().filter_map(|path| claim(&descend(root, path))).collect()
        }
        _ => Vec::new(),
    })
}

fn descend<'a>(root: &Field<'a>, path: &str) -> Field<'a> {
    path.split('.').fold(root.clone(), |field, key| field.get(key))
}

fn ip_pool(root: &Field<'_>) -> Vec<Claim> {
    let spec = root.get("spec");
    let pools = spec.get("pools").items();
    let gateways = pools.iter().chain([&spec]).map(|parent| parent.get("gateway"));
    let assigned = [spec.get("preAllocations"), root.get("status").get("indexes")];
    let assigned = assigned.iter().flat_map(Field::entries).map(|(_, address)| address);
    let singles = gateways.chain(assigned).filter_map(|address| claim(&address));
    pools.iter().filter_map(ip_pool_entry).chain(singles).collect()
}

fn ip_pool_entry(entry: &Field<'_>) -> Option<Claim> {
    let hosts = network(&entry.get("subnet")).map(|subnet| subnet.hosts());
    let bound = |key| network(&entry.get(key)).map(|address| address.addr());
    let first = bound("start").or_else(|| hosts?.next())?;
    let last = bound("end").or_else(|| hosts?.next_back()).unwrap_or(first);
    if first > last {
        return entry.reject(format!("starts at {first}, after its end at {last}; swap them"));
    }
    Some(Claim { range: Range { first, last }, by: entry.origin().at(&entry.path), holder: None })
}

fn claim(field: &Field<'_>) -> Option<Claim> {
    let network = network(field)?;
    let range = Range { first: network.network(), last: network.broadcast() };
    Some(Claim { range, by: field.origin().at(&field.path), holder: None })
}

/// An address or a prefix. IPv6 is valid, and gives nothing.
fn network(field: &Field<'_>) -> Option<ipnet::Ipv4Net> {
    let text = field.text()?.trim();
    match text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
        Ok(IpNet::V4(network)) => Some(network),
        Ok(IpNet::V6(_)) => None,
        // Airship and Epiphany documents may hold placeholders that their own tools fill in.
        Err(_) => {
            let message = format!("{} is no address or prefix, so it is not compared", quote(text));
            field.note(FindingKind::Unchecked, message);
            None
        }
    }
}

/// One finding for each pool and each object that claims some of it.
pub fn collisions(resources: &Resources, claims: &[Claim]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for subnet in resources.subnets.values() {
        for (i, pool) in subnet.pools.iter().enumerate() {
            let shared =
                claims.iter().filter_map(|claim| Some((claim, pool.overlap(claim.range)?)));
            let mut shared: Vec<_> = shared.collect();
            shared.dedup_by(|(next, inner), (claim, outer)| {
                next.by.identity() == claim.by.identity() && outer.overlap(*inner) == Some(*inner)
            });
            for (Claim { by, holder, .. }, range) in shared {
                let holder = holder.as_ref().map(|name| format!(" for IPClaim {name}"));
                let message = format!(
                    "{range} is also claimed by {by}{}; take it out of one of the two",
                    holder.unwrap_or_default()
                );
                let object = subnet.origin.at(&format!("spec.pools[{i}]"));
                findings.push(object.finding(FindingKind::Collision, message));
            }
        }
    }
    findings
}
