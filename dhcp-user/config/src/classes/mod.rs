//! Kea's client classes, compiled to the kernel's probes and rules.
//!
//! The tables describe a client that has no reservation: it is `UNKNOWN`, and in no class that only
//! a reservation assigns. [`Site::standing`](crate::site::Site::standing) keeps the others apart.

mod alternatives;
mod lexer;
mod logic;
mod parser;
mod rules;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use dhcp_ebpf::bits::Bits;
use dhcp_ebpf::maps::{Classifier, MAX_PROBE_BYTES, MatchKey};

use crate::options::{Definitions, is_read_late};
use logic::Truth;
use parser::{Expr, Slice};
pub use parser::{Test, TestError};
use rules::Rules;

const VENDOR_CLASS_PREFIX: &str = "VENDOR_CLASS_";
const VENDOR_CLASS_OPTION: u8 = 60;
/// Hooks and template classes assign the classes with these prefixes.
const ASSIGNED_PREFIXES: [&str; 4] = ["HA_", "AFTER_", "EXTERNAL_", "SPAWN_"];

/// Kea knows this class without a definition.
pub fn is_built_in(class: &str) -> bool {
    built_in(class).is_some()
}

/// When Kea puts a request in a class. Earlier classes take precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    All,
    Vendor,
    Tested,
    /// From here on, the subnet has been selected.
    Reservation,
    TestedAfterReservation,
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

#[derive(Clone, Debug)]
struct Membership {
    stage: Stage,
    /// Whether a request is in the class, unless a subnet requires it.
    usual: Truth,
    /// Whether it is, once a subnet has required it.
    required: Truth,
    /// Why the kernel cannot always tell.
    cause: Option<String>,
}

impl Membership {
    fn new(stage: Stage, truth: Truth) -> Self {
        Self { stage, usual: truth.clone(), required: truth, cause: None }
    }

    fn unknown(cause: impl Into<String>) -> Self {
        // The latest stage, so that no class that depends on this one passes for an early one.
        let membership = Self::new(Stage::TestedAfterReservation, Truth::unknown());
        Self { cause: Some(cause.into()), ..membership }
    }
}

fn built_in(class: &str) -> Option<Membership> {
    Some(match (class, class.strip_prefix(VENDOR_CLASS_PREFIX)) {
        ("ALL", _) => Membership::new(Stage::All, Truth::constant(true)),
        ("BOOTP", _) => Membership::new(Stage::All, Truth::constant(false)),
        ("KNOWN", _) => Membership::new(Stage::Reservation, Truth::constant(false)),
        ("UNKNOWN", _) => Membership::new(Stage::Reservation, Truth::constant(true)),
        (_, Some(vendor)) if (1..=MAX_PROBE_BYTES).contains(&vendor.len()) => {
            let slice = Slice::whole(VENDOR_CLASS_OPTION);
            Membership::new(Stage::Vendor, Truth::equals(slice, vendor.as_bytes()))
        }
        (_, Some(vendor)) if !vendor.is_empty() => Membership {
            cause: Some(format!("its vendor class is longer than {MAX_PROBE_BYTES} bytes")),
            ..Membership::new(
                Stage::Vendor,
                Truth::exists(VENDOR_CLASS_OPTION).and(Truth::unknown()),
            )
        },
        _ if ASSIGNED_PREFIXES.iter().any(|prefix| class.starts_with(prefix)) => Membership {
            stage: Stage::All,
            ..Membership::unknown("a hook or a template assigns it")
        },
        _ => return None,
    })
}

/// All classes of a config, and the rules given out for them so far.
pub(crate) struct Classes {
    members: HashMap<String, Membership>,
    /// Some class tells clients with a reservation from those without.
    pub depend_on_known: bool,
    rules: Rules,
}

impl Classes {
    /// `classes` are in the order of their definitions.
    pub fn new<'a>(classes: impl Iterator<Item = Assignment<'a>>, defs: &Definitions) -> Self {
        let mut all = Self { members: HashMap::new(), depend_on_known: false, rules: Rules::new() };
        for class in classes {
            let membership = all.define(class, defs);
            all.depend_on_known |= membership.stage >= Stage::Reservation;
            all.members.insert(class.name.into(), membership);
        }
        all
    }

    fn define(&self, class: Assignment<'_>, defs: &Definitions) -> Membership {
        let test = match (built_in(class.name), class.test) {
            _ if class.is_template => return Membership::unknown("it has a template-test"),
            // Where a class without a test is required, Kea 3.0 assigns it and older versions do not.
            (_, "") => {
                let untested = self.get(class.name);
                let required = untested.usual.clone().or(Truth::unknown());
                return Membership { required, ..untested };
            }
            (Some(_), _) => return Membership::unknown("it is built in, and has a test too"),
            (None, test) => match Test::parse(test, defs) {
                Ok(test) => test,
                Err(error) => return Membership::unknown(format!("its test is unread {error}")),
            },
        };
        let members: Vec<_> = test.members.iter().map(|name| (name, self.get(name))).collect();
        let late = members.iter().any(|(_, member)| member.stage >= Stage::Reservation);
        let inherited = members.iter().find(|(_, member)| !member.usual.holds.is_exact());
        let part = test.uncompilable.or(inherited.map(|(name, _)| format!("member({name:?})")));
        let usual = if class.only_if_required {
            Truth::constant(false)
        } else {
            evaluate(&test.expr, late, &|name| self.get(name).usual)
        };
        let retested = evaluate(&test.expr, true, &|name| {
            let Membership { usual, required, .. } = self.get(name);
            if usual == required { usual } else { usual.or(required.and(Truth::unknown())) }
        });
        Membership {
            stage: if late { Stage::TestedAfterReservation } else { Stage::Tested },
            required: if retested == usual { retested } else { usual.clone().or(retested) },
            usual,
            cause: part.map(|part| format!("its test uses {part}")),
        }
    }

    fn get(&self, class: &str) -> Membership {
        let known = self.members.get(class).cloned().or_else(|| built_in(class));
        known.unwrap_or_else(|| Membership::new(Stage::Tested, Truth::constant(false)))
    }

    /// A stable sort by this key puts defined classes in their order of precedence.
    pub fn precedence(&self, class: &str) -> impl Ord + use<> {
        self.members.get(class).map(|membership| membership.stage)
    }

    /// Rules of its own that match exactly the class's requests, or why there are none.
    /// Call this in order of precedence.
    pub fn exact_rules(&mut self, class: &str) -> Result<Bits, String> {
        let Membership { usual, cause, .. } = self.get(class);
        if !usual.holds.is_exact() {
            return Err(cause.unwrap_or_else(|| "its test is too involved: simplify it".into()));
        }
        let full = || "the kernel's tables are full: use fewer classes or substrings".into();
        self.rules.own(&usual.holds.certain).ok_or_else(full)
    }

    /// Rules that match every request that may be in the class.
    pub fn possible_rules(&mut self, class: &str) -> Bits {
        self.rules.at_least(&self.get(class).usual.holds.possible)
    }

    /// Rules that match every request that may join the class because a subnet requires it.
    pub fn required_rules(&mut self, class: &str) -> Bits {
        let Membership { usual, required, .. } = self.get(class);
        if usual == required { Bits::NONE } else { self.rules.at_least(&required.holds.possible) }
    }

    /// Rules whose requests are certain to pass all `guards` when Kea selects a subnet, and whether
    /// all others are certain to fail. A guard admits the members of any of its classes, or
    /// everyone if it has none.
    pub fn subnet_guard(&mut self, guards: &[&[String]]) -> (Bits, bool) {
        self.guard(guards, Stage::Tested)
    }

    /// The same rules for a pool's guard, which Kea checks once all classes are assigned.
    pub fn pool_guard(&mut self, guard: &[String]) -> Bits {
        self.guard(&[guard], Stage::TestedAfterReservation).0
    }

    fn guard(&mut self, guards: &[&[String]], by: Stage) -> (Bits, bool) {
        let assigned = |member: Membership| match member.usual {
            usual if member.stage <= by => usual,
            usual if usual.holds.is_exact() => Truth::constant(false),
            _ => Truth::unknown(),
        };
        let admitted = guards.iter().filter(|guard| !guard.is_empty()).map(|guard| {
            let members = guard.iter().map(|class| assigned(self.get(class)));
            members.fold(Truth::constant(false), Truth::or)
        });
        let admitted = admitted.fold(Truth::constant(true), Truth::and).holds;
        let rules = self.rules.at_most(&admitted.certain);
        (rules, admitted.is_exact() && rules.iter().count() == admitted.certain.len())
    }

    /// Fills in `classifier`, but for `effective` and `doubt`, and returns the `matches` map.
    pub fn build(
        &self,
        defs: &Definitions,
        classifier: &mut Classifier,
    ) -> HashMap<MatchKey, Bits> {
        self.rules.build(defs, classifier)
    }
}

/// `late` tests run after Kea has read the options that classes may define, which can change them.
fn evaluate(expr: &Expr, late: bool, member: &dyn Fn(&str) -> Truth) -> Truth {
    let inner = |expr: &Expr| evaluate(expr, late, member);
    match expr {
        Expr::Constant(value) => Truth::constant(*value),
        Expr::Exists(code) => Truth::exists(*code),
        Expr::Equals(slice, bytes) if late && is_read_late(slice.code) => {
            inner(&Expr::unknown_with(slice.code, bytes.is_empty()))
        }
        Expr::Equals(slice, bytes) => Truth::equals(*slice, bytes),
        Expr::Member(class) => member(class),
        Expr::Not(operand) => inner(operand).not(),
        Expr::All(operands) => operands.iter().map(inner).fold(Truth::constant(true), Truth::and),
        Expr::Any(operands) => operands.iter().map(inner).fold(Truth::constant(false), Truth::or),
        Expr::Unknown => Truth::unknown(),
    }
}
