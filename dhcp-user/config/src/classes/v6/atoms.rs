//! A class test as logic over the kernel's [`Test`]s, with three values.

use dhcp_ebpf::v6::maps::{MAX_TESTS, Test};
use zerocopy::FromZeros;

use super::{FIRST_TUPLE, VENDOR_CLASS};
use crate::classes::value::{Expr, Slice};

/// In option 16, after the enterprise number.
const TUPLES_AT: usize = 4;
/// Kea names the class after these wherever they stand in option 16, and else after the first tuple.
const CABLE_DEVICES: [&str; 2] = ["docsis3.0", "eRouter1.0"];

/// In this order, `and` is the minimum and `or` the maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    No,
    /// Only Kea can tell.
    Maybe,
    Yes,
}

impl From<bool> for Verdict {
    fn from(is: bool) -> Self {
        if is { Self::Yes } else { Self::No }
    }
}

#[derive(Clone, Debug)]
pub enum Logic {
    Is(Verdict),
    /// The request passes the test with this number.
    Passes(usize),
    /// It is in the class with this number.
    Member(usize),
    Not(Box<Logic>),
    All(Vec<Logic>),
    Any(Vec<Logic>),
}

const MAYBE: Logic = Logic::Is(Verdict::Maybe);

impl Logic {
    pub fn verdict(&self, passed: u32, classes: &[Verdict]) -> Verdict {
        let of = |inner: &Self| inner.verdict(passed, classes);
        match self {
            Self::Is(verdict) => *verdict,
            Self::Passes(test) => (passed >> test & 1 != 0).into(),
            Self::Member(class) => classes.get(*class).copied().unwrap_or(Verdict::Maybe),
            Self::Not(inner) => match of(inner) {
                Verdict::Maybe => Verdict::Maybe,
                certain => (certain == Verdict::No).into(),
            },
            Self::All(all) => all.iter().map(of).min().unwrap_or(Verdict::Yes),
            Self::Any(all) => all.iter().map(of).max().unwrap_or(Verdict::No),
        }
    }
}

/// The tests given out so far.
#[derive(Default)]
pub struct Atoms {
    pub tests: Vec<Test>,
    /// One was asked for that did not fit.
    pub overflowed: bool,
}

impl Atoms {
    pub(in crate::classes) fn reduce(
        &mut self,
        expr: &Expr,
        member: &impl Fn(&str) -> Logic,
    ) -> Logic {
        let mut each = |all: &[Expr]| all.iter().map(|it| self.reduce(it, member)).collect();
        match expr {
            Expr::Constant(is) => Logic::Is((*is).into()),
            Expr::Unknown => MAYBE,
            Expr::Member(class) => member(class),
            Expr::All(all) => Logic::All(each(all)),
            Expr::Any(all) => Logic::Any(each(all)),
            Expr::Not(inner) => Logic::Not(self.reduce(inner, member).into()),
            Expr::Exists(slice) if slice.sub == 0 => self.has(slice.code, 0, &[], false),
            Expr::Exists(slice) => self.maybe_if_present(slice.code, false),
            Expr::Equals(slice, bytes) => self.equals(*slice, bytes),
        }
    }

    /// Whether Kea puts a request in the class `VENDOR_CLASS_name`.
    pub fn vendor_is(&mut self, name: &str) -> Logic {
        let tuple = counted(name.as_bytes());
        let is_alone = self.has(VENDOR_CLASS, TUPLES_AT, &tuple, true);
        let is_possible = match CABLE_DEVICES.contains(&name) {
            true => self.has(VENDOR_CLASS, 0, &[], false),
            false => self.has(VENDOR_CLASS, TUPLES_AT, &tuple, false),
        };
        Logic::Any(vec![is_alone, Logic::All(vec![is_possible, MAYBE])])
    }

    fn equals(&mut self, slice: Slice, bytes: &[u8]) -> Logic {
        let (code, start) = (slice.code, usize::from(slice.start));
        // A slice that is longer than its value must have reached the end.
        let ends = bytes.len() < slice.len.into();
        if slice.field != 0 || slice.start == u8::MAX {
            return self.maybe_if_present(code, bytes.is_empty());
        }
        match (slice.sub == FIRST_TUPLE.sub, bytes) {
            (_, []) if !ends => Logic::Is(Verdict::Yes),
            (false, []) => Logic::Not(self.has(code, start + 1, &[], false).into()),
            (false, _) => self.has(code, start, bytes, ends),
            (true, [_, ..]) if start == 0 && ends => {
                self.has(code, TUPLES_AT, &counted(bytes), false)
            }
            // Text cannot run on into the next tuple, whose length would then exceed any packet.
            (true, [_, ..]) if start == 0 && bytes.iter().all(|byte| *byte >= b' ') => {
                self.has(code, TUPLES_AT + 2, bytes, false)
            }
            (true, _) => self.maybe_if_present(code, bytes.is_empty()),
        }
    }

    fn maybe_if_present(&mut self, code: u8, otherwise: bool) -> Logic {
        let present = self.has(code, 0, &[], false);
        match otherwise {
            true => Logic::Any(vec![Logic::Not(present.into()), MAYBE]),
            false => Logic::All(vec![present, MAYBE]),
        }
    }

    /// The option has `bytes` at `offset`, and if it `ends` nothing after them.
    fn has(&mut self, code: u8, offset: usize, bytes: &[u8], ends: bool) -> Logic {
        let Ok(min_len) = u16::try_from(offset + bytes.len()) else { return MAYBE };
        let max_len = if ends { min_len } else { u16::MAX };
        let blank = Test { code: code.into(), min_len, max_len, ..Test::new_zeroed() };
        if bytes.is_empty() {
            return self.number(blank);
        }
        let size = blank.bytes.len();
        let parts = bytes.chunks(size).zip((offset..).step_by(size)).map(|(part, offset)| {
            let mut test = Test { offset: offset as u16, len: part.len() as u64, ..blank };
            test.bytes[..part.len()].copy_from_slice(part);
            self.number(test)
        });
        Logic::All(parts.collect())
    }

    fn number(&mut self, test: Test) -> Logic {
        let number = self.tests.iter().position(|it| *it == test).unwrap_or(self.tests.len());
        if number == MAX_TESTS {
            self.overflowed = true;
            return MAYBE;
        }
        self.tests.extend((number == self.tests.len()).then_some(test));
        Logic::Passes(number)
    }

    /// The sets of tests that a request may pass, less those with two that exclude each other.
    pub fn outcomes(&self) -> impl Iterator<Item = u32> + use<> {
        let excluded_by = |test: &Test| {
            let others = self.tests.iter().zip(0..).filter(|(other, _)| exclude(test, other));
            others.fold(0_u32, |all, (_, number)| all | 1 << number)
        };
        let excluded = Vec::from_iter(self.tests.iter().map(excluded_by));
        (0..1 << self.tests.len()).filter(move |passed| {
            excluded
                .iter()
                .zip(0..)
                .all(|(others, at)| passed >> at & 1 == 0 || passed & others == 0)
        })
    }
}

fn exclude(one: &Test, other: &Test) -> bool {
    let byte = |test: &Test, at: u16| {
        test.bytes[..test.len as usize].get(usize::from(at.checked_sub(test.offset)?)).copied()
    };
    let differ = |at| byte(one, at).zip(byte(other, at)).is_some_and(|(a, b)| a != b);
    one.code == other.code
        && (one.min_len.max(other.min_len) > one.max_len.min(other.max_len)
            || (one.offset..one.min_len).any(differ))
}

fn counted(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}
