//! Findings in words: each cause once, worst first.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use dhcp_config::resources::{Finding, FindingKind};

use crate::text::{Plain, some_of};

pub fn by_cause<'a>(findings: impl Iterator<Item = &'a Finding>) -> Vec<String> {
    let mut causes = BTreeMap::<_, Vec<String>>::new();
    for Finding { object, kind, message } in findings {
        causes.entry((rank(*kind), message)).or_default().push(object.to_string());
    }
    let mut causes = Vec::from_iter(causes);
    causes.sort_by_key(|((rank, _), objects)| (*rank, Reverse(objects.len())));
    let say = |((_, cause), objects): &((u8, &String), Vec<String>)| {
        format!("{}: {}", some_of(objects), Plain(cause))
    };
    causes.iter().map(say).collect()
}

fn rank(kind: FindingKind) -> u8 {
    match kind {
        FindingKind::Unavailable => 0,
        FindingKind::Collision => 1,
        FindingKind::Invalid => 2,
        FindingKind::Drift => 3,
        FindingKind::NoRoomForHolds => 4,
        FindingKind::PoolTooFull => 5,
        FindingKind::Misspelt => 6,
        FindingKind::Unchecked => 7,
    }
}
