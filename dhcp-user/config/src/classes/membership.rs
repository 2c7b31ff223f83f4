//! Which requests Kea puts in which class, and in what order.

use std::collections::{BTreeSet, HashMap};

use dhcp_ebpf::maps::{Fact, MAX_PROBE_BYTES};
use dhcp_ebpf::wire::code::VENDOR_ID;

use super::Test;
use super::logic::{Bounds, Truth};
use super::value::{Expr, Slice};
use crate::options::{Definitions, is_read_late};

pub(super) const VENDOR_CLASS_PREFIX: &str = "VENDOR_CLASS_";
pub(super) const HA_PREFIX: &str = "HA_";
/// Hooks and template classes assign the classes with these prefixes.
pub(super) const ASSIGNED_PREFIXES: [&str; 4] = [HA_PREFIX, "AFTER_", "EXTERNAL_", "SPAWN_"];
const HOST: Slice = Slice::fact(Fact::Host);

/// Kea knows this class without a definition.
pub fn is_built_in(class: &str) -> bool {
    built_in(class).is_some()
}

/// When Kea puts a request in a class. Earlier classes take precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Hook,
    All,
    Vendor,
    /// Kea takes back what it has tested, adds a reservation's classes, and tests again.
    Reserved,
    Tested,
    /// From here on, a class cannot help to select the subnet.
    Known,
    TestedAfterKnown,
    /// From here on, the lease has been allocated.
    ReservedInSharedNetwork,
    Additional,
}

/// How a class is assigned.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Assignment<'a> {
    pub name: &'a str,
    /// Empty if the class has none.
    pub test: &'a str,
    pub is_template: bool,
    pub only_if_required: bool,
}

/// The classes that some reservations give.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Reserved {
    pub classes: Vec<String>,
    /// They are those of a subnet in a shared network, which Kea assigns last.
    pub are_late: bool,
}

/// The classes that Kea evaluates last for some subnets or pools, in order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Additional {
    pub classes: Vec<String>,
    /// Kea 3.0 assigns a class that has no test, and older versions do not.
    pub assigns_untested: bool,
}

/// The servers of an HA pair that have clients. The secondary has some only with load balancing.
#[derive(Clone, Debug)]
pub(crate) struct Pair {
    pub primary: String,
    pub secondary: Option<String>,
}

#[derive(Clone, Debug)]
struct Membership {
    stage: Stage,
    /// Whether a request is in the class, unless a reservation or a scope adds it.
    truth: Truth,
    test: Option<Expr>,
    /// Why the kernel cannot always tell.
    cause: Option<String>,
}

impl Membership {
    fn new(stage: Stage, truth: Truth) -> Self {
        Self { stage, truth, test: None, cause: None }
    }

    fn unknown(cause: impl Into<String>) -> Self {
        // A late stage, so that no class that depends on this one passes for an early one.
        let membership = Self::new(Stage::TestedAfterKnown, Truth::unknown());
        Self { cause: Some(cause.into()), test: Some(Expr::Unknown), ..membership }
    }
}

fn built_in(class: &str) -> Option<Membership> {
    let vendor_id = Slice::whole(VENDOR_ID);
    Some(match (class, class.strip_prefix(VENDOR_CLASS_PREFIX)) {
        ("ALL", _) => Membership::new(Stage::All, Truth::constant(true)),
        ("BOOTP", _) => Membership::new(Stage::All, Truth::constant(false)),
        ("KNOWN", _) => Membership::new(Stage::Known, Truth::exists(HOST)),
        ("UNKNOWN", _) => Membership::new(Stage::Known, Truth::exists(HOST).not()),
        (_, Some(vendor)) if (1..=MAX_PROBE_BYTES).contains(&vendor.len()) => {
            Membership::new(Stage::Vendor, Truth::equals(vendor_id, vendor.as_bytes()))
        }
        (_, Some(vendor)) if !vendor.is_empty() => Membership {
            cause: Some(format!("its vendor class is longer than {MAX_PROBE_BYTES} bytes")),
            ..Membership::new(Stage::Vendor, Truth::exists(vendor_id).and(Truth::unknown()))
        },
        _ if ASSIGNED_PREFIXES.iter().any(|prefix| class.starts_with(prefix)) => Membership {
            stage: Stage::Hook,
            ..Membership::unknown("a hook or a template assigns it")
        },
        _ => return None,
    })
}

/// One way in which requests come to be in a class.
pub(super) struct Step {
    pub class: String,
    pub requests: Bounds,
    /// So its lifetime does not count.
    pub is_after_lease: bool,
}

pub(crate) struct Memberships {
    /// In the order of their definitions.
    names: Vec<String>,
    defined: HashMap<String, Membership>,
    pair: Option<Pair>,
    /// With the value of [`Fact::Host`] or [`Fact::Scope`] that stands for each.
    reserved: Vec<(u32, Reserved)>,
    additional: Vec<(u32, Additional)>,
    /// The values of [`Fact::Host`], by class and by [`Reserved::are_late`].
    reserving: HashMap<(String, bool), Vec<u32>>,
}

impl Memberships {
    pub fn new<'a>(
        classes: impl Iterator<Item = Assignment<'a>>,
        pair: Option<Pair>,
        reserved: Vec<(u32, Reserved)>,
        additional: Vec<(u32, Additional)>,
        defs: &Definitions,
    ) -> Self {
        let mut reserving = HashMap::<_, Vec<_>>::new();
        for (number, Reserved { classes, are_late }) in &reserved {
            for class in classes {
                reserving.entry((class.clone(), *are_late)).or_default().push(*number);
            }
        }
        let (names, defined) = Default::default();
        let mut all = Self { names, defined, pair, reserved, additional, reserving };
        for class in classes {
            all.defined.insert(class.name.into(), all.define(class, defs));
            all.names.push(class.name.into());
        }
        all
    }

    fn define(&self, class: Assignment<'_>, defs: &Definitions) -> Membership {
        let test = match (is_built_in(class.name), class.test) {
            _ if class.is_template => return Membership::unknown("it has a template-test"),
            (_, "") => return self.get(class.name),
            (true, _) => return Membership::unknown("it is built in, and has a test too"),
            (false, test) => match Test::parse(test, defs) {
                Ok(test) => test,
                Err(error) => return Membership::unknown(format!("its test is unread {error}")),
            },
        };
        let members: Vec<_> = test.members.iter().map(|name| (name, self.get(name))).collect();
        let late = members.iter().any(|(_, member)| member.stage >= Stage::Known);
        let inherited = members.iter().find(|(_, member)| member.cause.is_some());
        let part = test.uncompilable.or(inherited.map(|(name, _)| format!("member({name:?})")));
        Membership {
            stage: if late { Stage::TestedAfterKnown } else { Stage::Tested },
            truth: match class.only_if_required {
                true => Truth::constant(false),
                false => evaluate(&test.expr, late, &|name| self.before_lease(name)),
            },
            test: Some(test.expr),
            cause: part.map(|part| format!("its test uses {part}")),
        }
    }

    fn get(&self, class: &str) -> Membership {
        let known = self.defined.get(class).cloned().or_else(|| self.of_pair(class));
        let known = known.or_else(|| built_in(class));
        known.unwrap_or_else(|| Membership::new(Stage::Tested, Truth::constant(false)))
    }

    /// The HA hook names the server whose share the client is in, whichever one answers.
    fn of_pair(&self, class: &str) -> Option<Membership> {
        let (server, Pair { primary, secondary }) =
            class.strip_prefix(HA_PREFIX).zip(self.pair.as_ref())?;
        let to_primary = || Truth::equals(Slice::fact(Fact::Partner), &[0]);
        let truth = match secondary {
            Some(_) if server == primary => to_primary(),
            Some(secondary) if server == secondary => to_primary().not(),
            _ => Truth::constant(server == primary),
        };
        Some(Membership::new(Stage::Hook, truth))
    }

    fn or_reserved(&self, truth: Truth, class: &str, are_late: bool) -> Truth {
        match self.reserving.get(&(class.into(), are_late)) {
            Some(numbers) => truth.or(Truth::is_among(HOST, numbers.iter().copied())),
            None => truth,
        }
    }

    /// Whether a request is in the class when Kea allocates its lease.
    fn before_lease(&self, class: &str) -> Truth {
        self.or_reserved(self.get(class).truth, class, false)
    }

    pub(super) fn why_inexact(&self, class: &str) -> String {
        self.get(class).cause.unwrap_or_else(|| "its test is too involved: simplify it".into())
    }

    /// The requests that pass all `guards` when the lease is allocated, and if asked before that too.
    pub(super) fn admitted(&self, guards: &[&[String]], at_selection: bool) -> Bounds {
        let early = |class: &str| match self.get(class) {
            member if member.stage <= Stage::Tested => member.truth.without(HOST),
            member if member.truth.holds.is_exact() => Truth::constant(false),
            _ => Truth::unknown(),
        };
        let passes = |is_member: &dyn Fn(&str) -> Truth| {
            let admitted = guards.iter().filter(|guard| !guard.is_empty()).map(|guard| {
                guard.iter().map(|class| is_member(class)).fold(Truth::constant(false), Truth::or)
            });
            admitted.fold(Truth::constant(true), Truth::and)
        };
        let late = passes(&|class| self.before_lease(class));
        match at_selection.then(|| passes(&early)) {
            Some(early) if early != late => early.and(late).holds,
            _ => late.holds,
        }
    }

    /// Those of `classes`, in Kea's order.
    pub(super) fn steps(&self, classes: &BTreeSet<&str>) -> Vec<Step> {
        let matters = |class: &str| classes.contains(class);
        let undefined = classes.iter().copied().filter(|class| !self.defined.contains_key(*class));
        let undefined = Vec::from_iter(undefined.map(String::from));
        let mut steps = Vec::new();
        let mut add =
            |stage, class: &String, truth: Truth| steps.push((stage, class.clone(), truth));
        for class in self.names.iter().filter(|class| matters(class)).chain(&undefined) {
            let Membership { stage, truth, .. } = self.get(class);
            add(stage, class, truth);
        }
        for (number, Reserved { classes, are_late }) in &self.reserved {
            let stage = if *are_late { Stage::ReservedInSharedNetwork } else { Stage::Reserved };
            for class in classes.iter().filter(|class| matters(class)) {
                add(stage, class, Truth::is_among(HOST, [*number]));
            }
        }
        for (number, additional) in &self.additional {
            let here = Truth::is_among(Slice::fact(Fact::Scope), [*number]);
            for (class, truth) in self.added_by(additional).into_iter().filter(|it| matters(it.0)) {
                add(Stage::Additional, class, truth.and(here.clone()));
            }
        }
        steps.sort_by_key(|(stage, ..)| *stage);
        let step = |(stage, class, truth): (Stage, String, Truth)| Step {
            class,
            requests: truth.holds,
            is_after_lease: stage >= Stage::ReservedInSharedNetwork,
        };
        steps.into_iter().map(step).collect()
    }

    /// Each test sees the classes that those before it have added.
    fn added_by<'a>(&self, additional: &'a Additional) -> Vec<(&'a String, Truth)> {
        let mut added = Vec::<(&String, Truth)>::new();
        for class in &additional.classes {
            let Some(Membership { truth: before, test, .. }) = self.defined.get(class) else {
                continue;
            };
            let is_member = |name: &str| {
                let so_far = self.or_reserved(self.before_lease(name), name, true);
                let own = added.iter().filter(|(class, _)| *class == name);
                own.fold(so_far, |so_far, (_, truth)| so_far.or(truth.clone()))
            };
            let truth = match test {
                Some(test) => evaluate(test, true, &is_member),
                None => Truth::constant(additional.assigns_untested),
            };
            if truth != *before {
                added.push((class, truth));
            }
        }
        added
    }
}

/// `late` tests run after Kea has read the options that classes may define, which can change them.
fn evaluate(expr: &Expr, late: bool, member: &dyn Fn(&str) -> Truth) -> Truth {
    let inner = |expr: &Expr| evaluate(expr, late, member);
    match expr {
        Expr::Constant(value) => Truth::constant(*value),
        Expr::Exists(source) => Truth::exists(*source),
        Expr::Equals(slice, bytes) if late && is_read_late(slice.code) => {
            inner(&Expr::unknown_with(*slice, bytes.is_empty()))
        }
        Expr::Equals(slice, bytes) => Truth::equals(*slice, bytes),
        Expr::Member(class) => member(class),
        Expr::Not(operand) => inner(operand).not(),
        Expr::All(operands) => operands.iter().map(inner).fold(Truth::constant(true), Truth::and),
        Expr::Any(operands) => operands.iter().map(inner).fold(Truth::constant(false), Truth::or),
        Expr::Unknown => Truth::unknown(),
    }
}
