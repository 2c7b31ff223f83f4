//! libFuzzer on one of the [`properties`](dhcp_lab::properties), which `$DHCP_LAB_FUZZ` names.
//! The first argument is the folder of the corpus, or one input to try again.

#![no_main]

use std::cell::RefCell;
use std::path::Path;
use std::{env, fs};

use dhcp_lab::properties::{self, Property};
use fastrand::Rng;

const SEEDS: u64 = 200;

thread_local! {
    static PROPERTY: RefCell<Box<dyn Property>> =
        RefCell::new(properties::named(&env::var("DHCP_LAB_FUZZ").expect("run `cargo xtask fuzz`")));
}

fn seed_the_corpus(property: &dyn Property) {
    let Some(corpus) = env::args().nth(1).filter(|path| Path::new(path).is_dir()) else { return };
    for seed in 0..SEEDS {
        let input = property.example(&mut Rng::with_seed(seed));
        fs::write(format!("{corpus}/seed-{seed}"), input).unwrap();
    }
}

libfuzzer_sys::fuzz_target!(
    init: PROPERTY.with_borrow(|property| seed_the_corpus(&**property)),
    |input: &[u8]| {
        PROPERTY.with_borrow_mut(|property| property.check(input));
    }
);
