//! What a peer's answer to `statistic-get-all` means for a node.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde_json::value::RawValue;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counters {
    /// In DHCPv6, the Replies.
    pub acks: i64,
    /// By subnet id: the leases that were assigned, and are neither running nor reclaimed. A
    /// release or `lease4-del` raises it, and `lease4-add` lowers it.
    pub gone: BTreeMap<u32, i64>,
    /// How many counters Kea had to print.
    pub printed: usize,
}

impl Counters {
    /// Takes the `arguments` of the answer.
    pub fn read(arguments: &str) -> serde_json::Result<Self> {
        let all: BTreeMap<String, &RawValue> = serde_json::from_str(arguments)?;
        let mut counters = Self { printed: all.len(), ..Self::default() };
        for (name, samples) in all {
            let of_subnet = name.strip_prefix("subnet[").and_then(|rest| rest.split_once("]."));
            let of_subnet = of_subnet.and_then(|(id, name)| Some((id.parse().ok()?, name)));
            let (sum, sign) = match of_subnet {
                Some((
                    id,
                    "cumulative-assigned-addresses"
                    | "cumulative-assigned-nas"
                    | "cumulative-assigned-pds",
                )) => (counters.gone.entry(id).or_default(), 1),
                Some((
                    id,
                    "assigned-addresses" | "assigned-nas" | "assigned-pds" | "reclaimed-leases",
                )) => (counters.gone.entry(id).or_default(), -1),
                None if name == "pkt4-ack-sent" || name == "pkt6-reply-sent" => {
                    (&mut counters.acks, 1)
                }
                _ => continue,
            };
            // The newest comes first.
            let samples: Vec<(i64, IgnoredAny)> = serde_json::from_str(samples.get())?;
            *sum = sum.wrapping_add(samples.first().map_or(0, |it| it.0.wrapping_mul(sign)));
        }
        Ok(counters)
    }
}
