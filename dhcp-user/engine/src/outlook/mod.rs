//! What a node would do, worked out before there is one. No rule is repeated here: made-up clients
//! meet the kernel's own decision, and the rules that holds are asked for by.

mod renewals;
mod trial;

pub use renewals::{Renewals, Steady, longest_hold};
pub use trial::{STAND_IN, Trial};
