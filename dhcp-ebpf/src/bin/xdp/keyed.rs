//! A digest that a client cannot aim at. It is NH, as in RFC 4418: without the secret, two inputs
//! agree in it by a chance of at most 1 in 2^32.

#![allow(unsafe_code)]

use dhcp_ebpf::maps::Setup;
use dhcp_ebpf::verifier::{opaque_word, reload};

/// The loader fills it in.
#[unsafe(no_mangle)]
pub static SETUP: Setup = Setup { secret: [0; _], plan_mask: 0 };

// Where the words of each part have their secrets.
pub const HEADERS: usize = 0;
pub const LEASE: usize = 8;
pub const OPTIONS: usize = 24;

#[derive(Clone, Copy)]
pub struct Keyed(pub u64);

impl Keyed {
    #[inline(always)]
    pub fn add(&mut self, place: usize, word: u64) {
        let word = word.wrapping_add(reload(&SETUP.secret[place]));
        self.0 = opaque_word(self.0.wrapping_add((word >> 32) * u64::from(word as u32)));
    }
}
