//! A checked KeaSubnet.

use std::fmt;
use std::net::Ipv4Addr;

use dhcp_ebpf::wire::code::{DNS_SERVERS, DOMAIN_NAME, ROUTERS};
use ipnet::Ipv4Net;

use super::field::{Field, quote};
use super::{Origin, Stated};
use crate::site::parse_pool;

const MAX_ID: u32 = u32::MAX - 1;
const FIELDS: [&str; 8] = [
    "subnet",
    "id",
    "pools",
    "routers",
    "dnsServers",
    "domainName",
    "validLifetime",
    "clientClasses",
];

#[derive(Clone, Debug, PartialEq)]
pub struct KeaSubnet {
    pub origin: Origin,
    pub prefix: Ipv4Net,
    pub id: Option<u32>,
    /// The id that the operator gave it.
    pub assigned_id: Option<u32>,
    pub pools: Vec<Range>,
    pub valid_lifetime: Option<u32>,
    pub client_classes: Vec<String>,
    /// Its options include `routers`, `dnsServers` and `domainName`.
    pub stated: Stated,
}

impl KeaSubnet {
    pub(super) fn read(root: &Field<'_>) -> Option<Self> {
        let spec = root.get("spec");
        spec.allow(&[&FIELDS[..], &Stated::FIELDS].concat());
        let prefix = spec.get("subnet").required("a prefix such as 192.0.2.0/24").parse(prefix);
        let addresses = |key, code| {
            let list = spec.get(key).list(|item| Some(item.address()?.to_string()));
            (spec.get(key), code, list.join(", "))
        };
        let domain = spec.get("domainName");
        let name = domain.text().unwrap_or_default().replace(',', "\\,");
        let shorthands = vec![
            addresses("routers", ROUTERS),
            addresses("dnsServers", DNS_SERVERS),
            (domain, DOMAIN_NAME, name),
        ];
        let assigned_id = root.value["status"]["assignedID"].as_u64();
        Some(Self {
            origin: root.origin().clone(),
            id: spec.get("id").number(MAX_ID),
            assigned_id: assigned_id.and_then(|id| id.try_into().ok()).filter(|&id| id != 0),
            pools: pools(&spec.get("pools"), prefix),
            valid_lifetime: spec.get("validLifetime").number(u32::MAX),
            client_classes: spec.get("clientClasses").list(|item| item.text().map(str::to_owned)),
            stated: Stated::read(&spec, shorthands),
            // Last, so that the other fields are checked even if this one is faulty.
            prefix: prefix?,
        })
    }
}

/// Kea accepts host bits in a prefix, and ignores them.
fn prefix(text: &str) -> Result<Ipv4Net, String> {
    match text.trim().parse::<Ipv4Net>() {
        Ok(prefix) if prefix.prefix_len() > 0 => Ok(prefix.trunc()),
        _ => Err(format!("{} is not an IPv4 prefix; write one like 192.0.2.0/24", quote(text))),
    }
}

fn pools(field: &Field<'_>, prefix: Option<Ipv4Net>) -> Vec<Range> {
    let pools = field.list(|item| {
        let (first, last) = item.parse(parse_pool)?;
        let pool = Range { first, last };
        match prefix {
            Some(prefix) if !prefix.contains(&first) || !prefix.contains(&last) => item
                .reject(format!("{pool} is not inside {prefix}; correct the pool or the subnet")),
            _ => Some((pool, item.clone())),
        }
    });
    let mut ordered: Vec<_> = pools.iter().collect();
    ordered.sort_by_key(|(pool, _)| *pool);
    for [(lower, other), (pool, item)] in ordered.array_windows() {
        if let Some(shared) = lower.overlap(*pool) {
            item.reject::<()>(format!("{shared} is also in {}; shorten one of them", other.path));
        }
    }
    pools.into_iter().map(|(pool, _)| pool).collect()
}

/// Addresses from `first` to `last`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Range {
    pub first: Ipv4Addr,
    pub last: Ipv4Addr,
}

impl Range {
    pub fn overlap(self, other: Self) -> Option<Self> {
        let (first, last) = (self.first.max(other.first), self.last.min(other.last));
        (first <= last).then_some(Self { first, last })
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.first == self.last {
            return self.first.fmt(f);
        }
        write!(f, "{} - {}", self.first, self.last)
    }
}
