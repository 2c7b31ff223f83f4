//! Kea is the witness: the maps hold Kea's values, and the resources decide which may be served.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Display;
use std::net::Ipv4Addr;

use dhcp_ebpf::bits::Bits;
use dhcp_ebpf::maps::{Boot, Subnet};
use dhcp_ebpf::wire::code::SERVER_ID;

use super::{
    Finding, FindingKind, KeaClientClass, KeaSubnet, Origin, Range, Resources, Stated, doubt,
    quote, same_class,
};
use crate::classes::Test;
use crate::options::{Definitions, Encoded, Fault};
use crate::site::{ClassFacts, Configured, Facts, Site, why_forwarded};
use crate::text::until_nul;

/// A class whose test we cannot read most likely matches by architecture.
const ANY_ARCHITECTURE: &str = "option[93].exists";
const NOTHING: &str = "nothing";

impl Resources {
    /// Takes out of service what has no resource or disagrees with its resource.
    pub fn apply(&self, site: &mut Site) -> Vec<Finding> {
        let mut findings = self.apply_subnets(site);
        findings.extend(self.apply_classes(site));
        findings
    }

    fn apply_subnets(&self, site: &mut Site) -> Vec<Finding> {
        let mut by_prefix = HashMap::<_, Vec<u32>>::new();
        for (&id, facts) in &site.subnets {
            by_prefix.entry(facts.prefix).or_default().push(id);
        }
        let mut findings = Vec::new();
        let mut drift = HashMap::<u32, Bits>::new();
        for resource in self.subnets.values() {
            let mut found = Differences::new(&resource.origin);
            let ids = by_prefix.get(&resource.prefix).map(Vec::as_slice).unwrap_or_default();
            let named = resource.id.or(resource.assigned_id).filter(|id| ids.contains(id));
            let id = named.or(ids.first().copied());
            match id.and_then(|id| site.tables.subnets.get(&id).zip(site.subnets.get(&id))) {
                None => {
                    found.add("spec.subnet", Subnet::EVERY_REPLY, resource.prefix, "no such subnet")
                }
                Some((subnet, facts)) => {
                    found.subnet(resource, subnet, facts, &site.definitions);
                    // A stray second resource does not stop a subnet whose own agrees with Kea.
                    let codes = drift.entry(subnet.id).or_insert(found.codes);
                    *codes = *codes & found.codes;
                }
            }
            findings.extend(found.findings);
        }
        for (prefix, ids) in by_prefix {
            for id in ids {
                match drift.get(&id) {
                    Some(codes) => {
                        site.tables.edit_subnet(id, |subnet| subnet.drift.include(codes))
                    }
                    None => site.forward_subnet(
                        id,
                        format!("it has no valid KeaSubnet: add one for {prefix}"),
                    ),
                }
            }
        }
        findings
    }

    fn apply_classes(&self, site: &mut Site) -> Vec<Finding> {
        let mut findings = Vec::new();
        let mut tests = BTreeSet::new();
        for resource in self.classes.values() {
            let mut found = Differences::new(&resource.origin);
            let name = resource.name();
            let kea = (site.classes.get_key_value(name))
                .or_else(|| site.classes.iter().find(|(kea, _)| same_class(kea, name)));
            match kea {
                None => {
                    found.add("metadata.name", Subnet::EVERY_REPLY, quote(name), "no such class")
                }
                Some((name, facts)) => {
                    found.class(resource, facts, site.doubtful_classes.contains_key(name))
                }
            }
            if found.findings.is_empty() {
                continue;
            }
            let unread = kea.is_none().then_some(ANY_ARCHITECTURE);
            tests.extend(resource.test.as_deref().or(unread).map(str::to_owned));
            tests.extend(kea.map(|(name, _)| format!("member('{name}')")));
            let name = kea.map_or(name, |(name, _)| name).to_owned();
            let cause = || "its KeaClientClass disagrees with Kea".to_owned();
            site.doubtful_classes.entry(name).or_insert_with(cause);
            findings.extend(found.findings);
        }
        doubt::add(site, &Vec::from_iter(tests.iter().map(String::as_str)));
        findings
    }
}

/// Where one resource and Kea disagree.
struct Differences<'a> {
    origin: &'a Origin,
    codes: Bits,
    findings: Vec<Finding>,
}

impl<'a> Differences<'a> {
    fn new(origin: &'a Origin) -> Self {
        Self { origin, codes: Bits::NONE, findings: Vec::new() }
    }

    fn add(&mut self, field: &str, code: u8, here: impl Display, kea: impl Display) {
        self.codes.insert(code);
        let message = format!(
            "{here} here, but Kea has {kea}; what depends on it is forwarded until the two agree"
        );
        self.findings.push(self.origin.at(field).finding(FindingKind::Drift, message));
    }

    fn compare<T: PartialEq + Display>(&mut self, field: &str, here: Option<T>, kea: T) {
        if let Some(here) = here.filter(|here| *here != kea) {
            self.add(field, Subnet::EVERY_REPLY, here, kea);
        }
    }

    fn subnet(&mut self, resource: &KeaSubnet, kea: &Subnet, facts: &Facts, defs: &Definitions) {
        self.compare("spec.id", resource.id, kea.id);
        self.compare("spec.validLifetime", resource.valid_lifetime, kea.lifetime.default);
        let sorted = |mut pools: Vec<Range>| {
            pools.sort();
            list(&pools)
        };
        let pools = (!resource.pools.is_empty()).then(|| sorted(resource.pools.clone()));
        let in_kea = facts.pools.iter().map(|&(first, last)| Range { first, last }).collect();
        self.compare("spec.pools", pools, sorted(in_kea));
        let classes = [&facts.guard_classes[..], &facts.required_classes].concat();
        let known = |name: &String| classes.iter().any(|kea| same_class(kea, name));
        if !resource.client_classes.iter().all(known) {
            self.add(
                "spec.clientClasses",
                Subnet::EVERY_REPLY,
                list(&resource.client_classes),
                list(&classes),
            );
        }
        self.boot(&resource.stated, &kea.boot);
        self.options(&resource.stated, &facts.options, defs, facts.forwarded.is_some());
    }

    fn class(&mut self, resource: &KeaClientClass, kea: &ClassFacts, is_doubtful: bool) {
        if let Some(test) = &resource.test {
            let (field, agrees) = match &resource.architectures {
                Some(codes) => ("spec.archHex", codes.are_tested_by(&kea.test, &kea.definitions)),
                None => ("spec.test", same_test(test, &kea.test, &kea.definitions)),
            };
            if !agrees {
                self.add(field, Subnet::EVERY_REPLY, quote(test), quote(&kea.test));
            }
        }
        let name = until_nul(&kea.boot.server_name);
        if let Some(here) = resource.server_hostname.as_ref().filter(|here| **here != name) {
            self.add("spec.serverHostname", Subnet::EVERY_REPLY, quote(here), quote(&name));
        }
        self.boot(&resource.stated, &kea.boot);
        self.options(&resource.stated, &kea.options, &kea.definitions, is_doubtful);
    }

    fn boot(&mut self, stated: &Stated, kea: &Boot) {
        self.compare("spec.nextServer", stated.next_server, kea.next_server.into());
        let file = until_nul(&kea.file);
        if let Some(here) = stated.boot_file_name.as_ref().filter(|here| **here != file) {
            self.add("spec.bootFileName", Subnet::EVERY_REPLY, quote(here), quote(&file));
        }
    }

    /// With `incomplete`, Kea has some option that `kea` leaves out.
    fn options(
        &mut self,
        stated: &Stated,
        kea: &BTreeMap<u8, Configured>,
        defs: &Definitions,
        incomplete: bool,
    ) {
        for (option, encoded) in stated.encode(defs) {
            let Encoded { code, data } = match encoded {
                Ok(encoded) => encoded,
                Err(error) if matches!(error.fault, Fault::Unsupported(_)) => continue,
                Err(error) => {
                    self.add(
                        &option.field,
                        Subnet::EVERY_REPLY,
                        error.option,
                        "no definition that fits",
                    );
                    continue;
                }
            };
            let show = |bytes| show(bytes, &option.data.data);
            let in_kea = match kea.get(&code) {
                Some(configured) if configured.data == data => continue,
                Some(configured) => show(&configured.data),
                None if code == SERVER_ID => continue,
                None if incomplete && why_forwarded(code, false).is_some() => continue,
                None => NOTHING.to_owned(),
            };
            let here = format!("{} is {}", defs.describe(code), show(&data));
            self.add(&option.field, code, here, in_kea);
        }
    }
}

fn same_test(here: &str, kea: &str, defs: &Definitions) -> bool {
    let exact = |test| Test::parse(test, defs).ok().filter(|test| test.uncompilable.is_none());
    here == kea.trim() || exact(here).is_some_and(|here| Some(here) == exact(kea))
}

fn list(items: &[impl Display]) -> String {
    match items {
        [] => NOTHING.to_owned(),
        _ => items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "),
    }
}

/// An option's data, in the notation in which the resource has `written` its own.
fn show(data: &[u8], written: &str) -> String {
    let of_addresses = written.split(',').all(|item| item.trim().parse::<Ipv4Addr>().is_ok());
    match (data.as_chunks::<4>(), std::str::from_utf8(data)) {
        ((addresses, []), _) if of_addresses => {
            list(&Vec::from_iter(addresses.iter().copied().map(Ipv4Addr::from)))
        }
        (_, Ok(text)) if !text.contains(char::is_control) => quote(text),
        _ => format!("0x{}", hex::encode(data)),
    }
}
