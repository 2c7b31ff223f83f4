//! Seeded choices.

use std::{cell::RefCell, ops::RangeInclusive};

use fastrand::Rng;

pub struct Dice(RefCell<Rng>);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(RefCell::new(Rng::with_seed(seed)))
    }

    pub fn roll(&self, range: RangeInclusive<u32>) -> u32 {
        self.0.borrow_mut().u32(range)
    }

    pub fn chance(&self, percent: u32) -> bool {
        self.roll(1..=100) <= percent
    }

    pub fn pick<'a, T>(&self, items: &'a [T]) -> &'a T {
        &items[self.0.borrow_mut().usize(..items.len())]
    }

    pub fn one_of<T: Copy, const N: usize>(&self, items: [T; N]) -> T {
        *self.pick(&items)
    }

    pub fn several<T>(&self, count: RangeInclusive<u32>, mut make: impl FnMut() -> T) -> Vec<T> {
        (0..self.roll(count)).map(|_| make()).collect()
    }

    pub fn byte(&self) -> u8 {
        self.roll(0..=255) as u8
    }

    pub fn bytes(&self, count: RangeInclusive<u32>) -> Vec<u8> {
        self.several(count, || self.byte())
    }

    pub fn shuffle<T>(&self, items: &mut [T]) {
        self.0.borrow_mut().shuffle(items);
    }
}
