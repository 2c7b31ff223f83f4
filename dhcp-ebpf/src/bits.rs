//! A set of byte values.

use core::ops::{BitAnd, BitOr, Not};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::verifier::{opaque_word, reload};

/// A set of option codes, or of class rules.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Bits {
    pub words: [u64; 4],
}

impl Bits {
    pub const NONE: Self = Self { words: [0; 4] };

    pub const fn of(members: &[u8]) -> Self {
        let mut set = Self::NONE;
        let mut i = 0;
        while i < members.len() {
            set.insert(members[i]);
            i += 1;
        }
        set
    }

    #[inline(always)]
    pub const fn contains(&self, member: u8) -> bool {
        self.words[member as usize >> 6] >> (member & 63) & 1 != 0
    }

    #[inline(always)]
    pub const fn insert(&mut self, member: u8) {
        self.words[member as usize >> 6] |= 1 << (member & 63);
    }

    /// Inserts each byte of `members`. Most option codes are under 64, and then it takes one store.
    #[inline(always)]
    pub fn insert_four(&mut self, members: u32) {
        let bytes = members.to_le_bytes();
        if members & 0xc0c0_c0c0 == 0 {
            self.words[0] |= bytes.iter().fold(0, |all, member| all | 1 << (member & 63));
        } else {
            bytes.iter().for_each(|&member| self.insert(member));
        }
    }

    #[inline(always)]
    pub const fn remove(&mut self, member: u8) {
        self.words[member as usize >> 6] &= !(1 << (member & 63));
    }

    #[inline(always)]
    pub const fn is_empty(&self) -> bool {
        let [a, b, c, d] = self.words;
        a | b | c | d == 0
    }

    #[inline(always)]
    pub fn meets(&self, other: &Self) -> bool {
        let words = self.words.iter().zip(&other.words);
        words.fold(0, |any, (ours, theirs)| opaque_word(any | reload(ours) & reload(theirs))) != 0
    }

    /// Combines `other` into this set a word at a time. The operators hold both sets in registers,
    /// and what BPF spills of them counts against a stack of 512 bytes.
    #[inline(always)]
    fn merge(&mut self, other: &Self, how: fn(u64, u64) -> u64) {
        for (word, other) in self.words.iter_mut().zip(&other.words) {
            *word = how(reload(word), reload(other));
        }
    }

    #[inline(always)]
    pub fn keep(&mut self, other: &Self) {
        self.merge(other, |ours, theirs| ours & theirs);
    }

    #[inline(always)]
    pub fn include(&mut self, other: &Self) {
        self.merge(other, |ours, theirs| ours | theirs);
    }

    #[inline(always)]
    pub fn exclude(&mut self, other: &Self) {
        self.merge(other, |ours, theirs| ours & !theirs);
    }

    #[inline(always)]
    pub fn first(&self) -> Option<u8> {
        let (base, word) = match self.words {
            [0, 0, 0, 0] => return None,
            [0, 0, 0, word] => (192, word),
            [0, 0, word, _] => (128, word),
            [0, word, ..] => (64, word),
            [word, ..] => (0, word),
        };
        // BPF has no instruction for `trailing_zeros`, and LLVM would use a table in `.rodata`.
        Some(base + ((word - 1) & !word).count_ones() as u8)
    }

    pub fn iter(self) -> impl Iterator<Item = u8> {
        (0..=u8::MAX).filter(move |&member| self.contains(member))
    }
}

impl BitAnd for Bits {
    type Output = Self;

    #[inline(always)]
    fn bitand(self, other: Self) -> Self {
        let ([a, b, c, d], [e, f, g, h]) = (self.words, other.words);
        Self { words: [a & e, b & f, c & g, d & h] }
    }
}

impl BitOr for Bits {
    type Output = Self;

    #[inline(always)]
    fn bitor(self, other: Self) -> Self {
        !(!self & !other)
    }
}

impl Not for Bits {
    type Output = Self;

    #[inline(always)]
    fn not(self) -> Self {
        let [a, b, c, d] = self.words;
        Self { words: [!a, !b, !c, !d] }
    }
}
