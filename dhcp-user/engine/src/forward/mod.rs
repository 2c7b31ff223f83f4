//! The relay towards Kea: the edits to a request and to its reply. Nothing here does I/O.

mod edit;
mod frame;
mod message;
mod pending;
#[cfg(test)]
mod tests;

pub use edit::{Cut, Selection, for_client, for_kea, probe, server_id};
pub use frame::{Received, message_in, reply_of};
pub use message::Message;
pub use pending::Pending;
