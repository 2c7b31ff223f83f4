//! What a node would do, worked out before there is one. No rule is repeated here: made-up clients
//! meet the kernel's own decision, and the rules that holds are asked for by.

mod renewals;
mod survival;
mod trial;

pub(crate) use renewals::settled_thousandths;
pub use renewals::{Renewals, Steady, longest_hold};
pub use survival::{Cause, Fate, Prospect, Prospects, Survival};
pub use trial::{STAND_IN, Trial};
