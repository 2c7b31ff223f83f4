//! Which classes a request is in, and what they change.

use core::ops::ControlFlow::{Break, Continue};

use super::{Maps, Work};
use crate::bits::Bits;
use crate::maps::{
    Key, Lifetime, MAX_PROBE_BYTES, MAX_PROBES, MatchKey, NO_OPTIONS, Probe, Settings, Subnet,
    plain,
};
use crate::reason::{Outcome, Reason, require};
use crate::verifier::{chunk, copy, opaque, repeat, word};
use crate::wire::Request;

/// A request in more classes with options than this misses.
const MAX_CLASS_SETS: usize = 16;

plain! {
    pub struct Classes {
        /// The rules that the request matches.
        pub rules: Bits,
        /// Those whose class has not been applied yet.
        pending: Bits,
        key: MatchKey,
        /// The first matching class's, or else the subnet's.
        pub lifetime: Lifetime,
        /// Not 0 once a class has set the lifetime, `siaddr`, `sname` and `file`.
        taken: [u8; 4],
        /// The option sets of the matching classes, in order.
        pub option_sets: [u32; MAX_CLASS_SETS],
        pub option_set_count: u64,
    }
}

impl Classes {
    #[inline(always)]
    pub fn option_set(&self, i: usize) -> u32 {
        self.option_sets[opaque(i) % MAX_CLASS_SETS]
    }
}

/// Sets `work.classes.rules`.
#[inline(always)]
pub fn classify(work: &mut Work, maps: &impl Maps, settings: &Settings) -> Outcome {
    let classifier = &settings.classifier;
    if work.request.present.meets(&classifier.probed) {
        copy(&mut work.classes.rules, &classifier.rules);
        work.classes.key.generation = work.generation;
        repeat(classifier.probe_count as usize, |i| {
            let probe = &classifier.probes[opaque(i) % MAX_PROBES];
            work.classes.key.probe = i as u16;
            let standing = run_probe(&work.request, probe, &mut work.classes.key, maps);
            match standing {
                Some(standing) => work.classes.rules.keep(standing),
                None => work.classes.rules.remove(0),
            }
            Continue(())
        });
    } else {
        copy(&mut work.classes.rules, &classifier.bare);
    }
    let rules = &work.classes.rules;
    work.classes.pending = *rules & classifier.effective;
    // Rule 0 always stands, unless a probe was unsure.
    require(rules.contains(0) && !rules.meets(&classifier.doubt), Reason::Class)
}

/// The rules that a probe leaves standing, or `None` if Kea might read the option differently.
#[inline(always)]
fn run_probe<'a>(
    request: &Request,
    probe: &'a Probe,
    key: &mut MatchKey,
    maps: &'a impl Maps,
) -> Option<&'a Bits> {
    let options = &request.frame.options;
    let Some(option) = request.option(probe.code) else { return Some(&probe.absent) };
    if probe.text != 0 && chunk(options, option.at + option.len - 1) == [0] {
        return None;
    }
    let len = option.len.saturating_sub(probe.start.into()).min(probe.len.into());
    if probe.has_values == 0 || len > MAX_PROBE_BYTES {
        return Some(&probe.other);
    }
    key.len = len as u16;
    let at = option.at + usize::from(probe.start);
    for (i, place) in key.bytes.as_chunks_mut().0.iter_mut().enumerate() {
        *place = word(options, at + i * 8, len.saturating_sub(i * 8)).to_le_bytes();
    }
    Some(maps.rules_for(key).unwrap_or(&probe.other))
}

/// Goes through the matching classes in Kea's order. The first to set a field wins.
#[inline(always)]
pub fn apply(work: &mut Work, maps: &impl Maps, subnet: &Subnet) -> Outcome {
    copy(&mut work.classes.lifetime, &subnet.lifetime);
    work.classes.taken = [0; 4];
    work.classes.option_set_count = 0;
    if work.classes.pending.is_empty() {
        return Ok(());
    }
    repeat(256, |_| {
        let classes = &mut work.classes;
        let Some(rule) = classes.pending.first() else { return Break(()) };
        let Some(class) = maps.class(&Key { generation: work.generation, id: rule.into() }) else {
            return Break(());
        };
        if class.options != u64::from(NO_OPTIONS) {
            let Some(place) =
                classes.option_sets.get_mut(opaque(classes.option_set_count as usize))
            else {
                return Break(());
            };
            *place = class.options as u32;
            classes.option_set_count += 1;
        }

        let header = &mut work.reply.frame.dhcp;
        let mut first_to_set = |field: usize, is_set: bool| {
            is_set && core::mem::replace(&mut classes.taken[field], 1) == 0
        };
        let sets_lifetime = first_to_set(0, class.lifetime.default != 0);
        if first_to_set(1, class.boot.next_server != [0; 4]) {
            header.siaddr = class.boot.next_server;
        }
        if first_to_set(2, class.boot.server_name[0] != 0) {
            copy(&mut header.sname, &class.boot.server_name);
        }
        if first_to_set(3, class.boot.file[0] != 0) {
            copy(&mut header.file, &class.boot.file);
        }
        if sets_lifetime {
            copy(&mut classes.lifetime, &class.lifetime);
        }
        classes.pending.exclude(&class.rules);
        Continue(())
    });
    require(work.classes.pending.is_empty(), Reason::Class)
}
