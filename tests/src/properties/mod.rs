//! What must hold for any input to our parsers. The tests check it on seeded examples, and the
//! fuzzer on what it makes of them.

mod classes;
mod edits;
mod edits6;
mod engine;
mod feeds;
mod options;
mod packets;
mod packets6;

use fastrand::Rng;

pub trait Property {
    /// An input that is likely to get deep into the code.
    fn example(&self, rng: &mut Rng) -> Vec<u8>;

    /// Panics if the property does not hold. Returns whether the product took the input: a hit, a
    /// lease cut back, an option encoded.
    fn check(&mut self, input: &[u8]) -> bool;
}

pub fn named(name: &str) -> Box<dyn Property> {
    match name {
        "packets" => Box::new(packets::Packets::load()),
        "packets6" => Box::new(packets6::Packets6::load()),
        "edits" => Box::new(edits::Edits),
        "edits6" => Box::new(edits6::Edits6),
        "classes" => Box::new(classes::Classes),
        "options" => Box::new(options::Options),
        "feeds" => Box::new(feeds::Feeds),
        _ => panic!("no property is named {name}"),
    }
}

fn noise(rng: &mut Rng, len: usize) -> Vec<u8> {
    (0..len).map(|_| rng.u8(..)).collect()
}

/// Up to `most` of `pieces`, in any order.
fn jumble(rng: &mut Rng, pieces: &[&str], most: usize) -> String {
    (0..rng.usize(..=most)).map(|_| *rng.choice(pieces).unwrap()).collect()
}
