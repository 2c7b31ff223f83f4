//! Which classes a request is in, and what they change.

use core::ops::ControlFlow::{Break, Continue};

use super::{Maps, Work, probes};
use crate::bits::Bits;
use crate::maps::{
    Class, ClassKey, Fact, Key, Lifetime, MAX_PROBES, MatchKey, NO_OPTIONS, Settings, Subnet, plain,
};
use crate::reason::{Outcome, Reason, require};
use crate::verifier::{copy, opaque, repeat};
use crate::wire::UNSET;

/// A request in more classes with options than this misses.
const MAX_CLASS_SETS: usize = 16;

plain! {
    pub struct Classes {
        /// The rules that the request matches.
        pub rules: Bits,
        /// Those whose class has not been applied yet.
        pending: Bits,
        pub(super) key: MatchKey,
        /// The state of a walk through an option.
        pub(super) walk: [u32; 2],
        /// By probe, the digest of the bytes that it has looked up.
        values: [u64; MAX_PROBES],
        /// The first matching class's, or else the subnet's.
        pub lifetime: Lifetime,
        /// Not 0 once a class has set the lifetime, `siaddr`, `sname` and `file`.
        taken: [u8; 4],
        /// The option sets of the reservation and of the matching classes, in order.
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

impl Work {
    /// The class of a rule that the request matches.
    #[inline(always)]
    pub fn class<'m>(&self, rule: u8, maps: &'m impl Maps) -> Option<&'m Class> {
        let (generation, rule) = (self.generation, rule.into());
        let class = maps.class(&Key { generation, id: rule })?;
        let Some(probe) = class.keyed_by.checked_sub(1) else { return Some(class) };
        let value = self.classes.values[opaque(probe as usize) % MAX_PROBES];
        maps.keyed_class(&ClassKey { generation, rule, value })
    }
}

/// Sets `work.classes.rules`, for the reservation and the scope that `work` has.
#[inline(always)]
pub fn classify(work: &mut Work, maps: &impl Maps, settings: &Settings) -> Outcome {
    let classifier = &settings.classifier;
    let needs_facts = classifier.probed.contains(Fact::CODE);
    if needs_facts {
        probes::note_facts(work, classifier);
    }
    if needs_facts | work.request.present.meets(&classifier.probed) {
        copy(&mut work.classes.rules, &classifier.rules);
        work.classes.key.generation = work.generation;
        repeat(classifier.probe_count as usize, |i| {
            let probe = &classifier.probes[opaque(i) % MAX_PROBES];
            work.classes.key.probe = i as u16;
            match probes::run(work, probe, maps) {
                Some(standing) => work.classes.rules.keep(standing),
                None => work.classes.rules.remove(0),
            }
            work.classes.values[opaque(i) % MAX_PROBES] = work.classes.key.digest();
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

/// Goes through the reservation and the matching classes in Kea's order. The first to set a field wins.
#[inline(always)]
pub fn apply(work: &mut Work, maps: &impl Maps, subnet: &Subnet) -> Outcome {
    copy(&mut work.classes.lifetime, &subnet.lifetime);
    work.classes.taken = [0; 4];
    work.classes.option_set_count = 0;
    if work.reservation.host.classes != 0 {
        apply_reservation(work);
    }
    if work.classes.pending.is_empty() {
        return Ok(());
    }
    repeat(256, |_| {
        let Some(rule) = work.classes.pending.first() else { return Break(()) };
        let Some(class) = work.class(rule, maps) else { return Break(()) };
        let classes = &mut work.classes;
        if class.options != NO_OPTIONS {
            let Some(place) =
                classes.option_sets.get_mut(opaque(classes.option_set_count as usize))
            else {
                return Break(());
            };
            *place = class.options;
            classes.option_set_count += 1;
        }

        let header = &mut work.reply.frame.dhcp;
        let mut first_to_set = |field: usize, is_set: bool| {
            is_set && core::mem::replace(&mut classes.taken[field], 1) == 0
        };
        let sets_lifetime = first_to_set(0, class.lifetime.default != 0);
        if first_to_set(1, class.boot.next_server != UNSET) {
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

#[inline(always)]
fn apply_reservation(work: &mut Work) {
    let (found, classes) = (&work.reservation, &mut work.classes);
    let (host, header) = (&found.host, &mut work.reply.frame.dhcp);
    classes.option_sets[0] = host.options;
    classes.option_set_count = (host.options != NO_OPTIONS).into();
    classes.taken = [0, (host.next_server != UNSET).into(), host.server_name_len, host.file_len];
    if host.next_server != UNSET {
        header.siaddr = host.next_server;
    }
    if host.server_name_len != 0 {
        found.unpack(host.name_len.into(), host.server_name_len.into(), &mut header.sname);
    }
    if host.file_len != 0 {
        let at = usize::from(host.name_len) + usize::from(host.server_name_len);
        found.unpack(at, host.file_len.into(), &mut header.file);
    }
}
