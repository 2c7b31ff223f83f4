//! The leases of kea-dhcp6.

use std::net::Ipv6Addr;

use serde_json::{Value, json};

use super::{Lease, Message};
use crate::{Kea, now};

#[derive(Clone, Debug, PartialEq)]
pub struct KeaLease {
    pub address: Ipv6Addr,
    /// `None` for an address.
    pub prefix_len: Option<u8>,
    pub duid: String,
    pub hostname: String,
    /// The valid lifetime.
    pub lifetime: u32,
    /// In seconds since 1970.
    pub expiry: f64,
}

impl Lease {
    /// How `lease6-get` and `lease6-del` name it.
    pub fn key_in_kea(&self) -> Value {
        let kind = if self.prefix_len.is_some() { "IA_PD" } else { "IA_NA" };
        json!({"ip-address": self.address, "type": kind})
    }
}

impl Kea {
    /// Kea's record of `lease`, unless it is released or declined.
    pub fn lease6_of(&self, lease: &Lease) -> Option<KeaLease> {
        KeaLease::read(&self.command("lease6-get", lease.key_in_kea()))
    }

    /// Kea's record of each lease that `message` names. It must have them all.
    #[track_caller]
    pub fn leases6_in(&self, message: &Message) -> Vec<KeaLease> {
        let records = message.leases().into_iter().map(|lease| self.lease6_of(&lease));
        let Some(records) = records.collect() else { panic!("Kea lacks a lease of {message:?}") };
        records
    }

    /// Makes each lease that `message` names one of `lifetime` seconds, of which so many are `left`.
    pub fn age_leases6(&self, message: &Message, lifetime: u32, left: u32) {
        for lease in message.leases() {
            let mut record = self.command("lease6-get", lease.key_in_kea());
            record.as_object_mut().unwrap().remove("cltt");
            record["valid-lft"] = lifetime.into();
            record["expire"] = (now() as u64 + u64::from(left)).into();
            self.command("lease6-update", record);
        }
    }

    pub fn leases6(&self) -> Vec<KeaLease> {
        let all = self.command("lease6-get-all", Value::Null);
        all["leases"].as_array().unwrap().iter().filter_map(KeaLease::read).collect()
    }
}

impl KeaLease {
    fn read(lease: &Value) -> Option<Self> {
        let lifetime = lease["valid-lft"].as_u64()? as u32;
        let prefix_len = lease["prefix-len"].as_u64().filter(|_| lease["type"] == "IA_PD");
        (lease["state"] == 0 && lifetime > 0).then(|| Self {
            address: lease["ip-address"].as_str().unwrap().parse().unwrap(),
            prefix_len: prefix_len.map(|len| len as u8),
            duid: lease["duid"].as_str().unwrap().into(),
            hostname: lease["hostname"].as_str().unwrap().into(),
            lifetime,
            expiry: lease["cltt"].as_f64().unwrap() + f64::from(lifetime),
        })
    }
}
