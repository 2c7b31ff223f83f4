//! What Kea says.

mod clock;
mod status;

pub use clock::KeaClock;
pub use status::PeerStatus;
