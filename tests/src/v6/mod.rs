//! DHCPv6 in the lab. Nothing here shares code with the product.
//!
//! ```ignore
//! let Site { node, kea, lab: _lab } = Site::start(site::config(1200), &[]);
//! let renewal = node.v6().settle(&Client::new(1).with_prefix());
//!
//! node.hit6(&renewal).assert_same_as(&kea.v6().reply(&renewal));
//! ```

mod client;
mod endpoint;
mod frame;
mod ia;
mod leases;
pub mod matrix;
mod message;
mod real_client;
pub mod site;

pub use self::{
    client::Client,
    endpoint::Endpoint,
    frame::{Frame, SERVER_PORT},
    ia::{Ia, Lease},
    leases::KeaLease,
    message::{Kind, Message, Relay, code},
    real_client::RealClient,
    site::{SERVED, Site},
};
