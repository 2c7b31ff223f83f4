//! What the world needs to know of DHCPv4 or DHCPv6.

use std::net::IpAddr;

use dhcp_ebpf::maps::Control;
use dhcp_engine::{
    Policy, Protocol, config,
    forward::Arrived,
    leases::{Ia, Leases, Store},
};
use serde_json::Value;

use crate::{
    client::Client,
    kea::{Kea, Pool},
};

pub type Config<F> = <<F as Family>::Protocol as Store>::Config;
pub type Tables<F> = <Config<F> as config::Config>::Tables;

pub trait Family: Sized + 'static {
    type Protocol: Protocol<Config: config::Config<Tables: Clone>>;
    /// The maps of leases.
    type Pinned: Default;
    type Work;
    type Message: Clone;
    type Client: Client<Message = Self::Message>;

    const NAME: &str;
    /// For each seed, unless the environment says otherwise.
    const HOURS: u64;
    const SERVED: IpAddr;
    const KEA: IpAddr;
    const NODE: IpAddr;
    /// In the subnet, and above its pools.
    const FIRST_BALLAST: IpAddr;

    /// In the order of their addresses.
    fn pools(size: usize) -> Vec<Pool>;
    /// What `config-get` would give.
    fn config(kea: &Kea) -> Value;
    fn answer(kea: &mut Kea, request: &Self::Message, now_ms: u64) -> Served<Self::Message>;
    /// What a page says of a lease's IA.
    fn ia(address: IpAddr) -> Option<Ia>;

    fn parse(payload: &[u8]) -> Self::Message;
    fn payload(message: &Self::Message) -> Vec<u8>;
    fn in_frame(frame: &[u8]) -> Self::Message;
    fn gist(message: &Self::Message) -> Gist;
    /// Takes the hold out of a request from a client that has rebooted.
    fn drop_hold(request: &mut Self::Message);

    /// What a daemon makes of the maps at its start.
    fn adopt(pinned: &Self::Pinned, kea: &Kea, policy: &Policy) -> Leases<Self::Protocol>;
    fn new_work() -> Box<Self::Work>;
    /// The product's decision, and what the program writes to the maps after it.
    fn in_kernel(run: Run<'_, Self>) -> Option<Hit<Self::Message>>;
}

pub struct Gist {
    pub mac: [u8; 6],
    /// It is a request for which Kea may commit a lease.
    pub may_commit: bool,
    /// It accepts an offer or, in DHCPv4, follows a reboot.
    pub is_afresh: bool,
    pub released: Vec<IpAddr>,
}

/// What Kea has made of a request.
pub struct Served<M> {
    pub reply: Option<M>,
    pub committed: Vec<IpAddr>,
    /// It had no address, or no prefix, for the client.
    pub is_exhausted: bool,
}

/// One run of the program.
pub struct Run<'a, F: Family> {
    pub work: &'a mut F::Work,
    pub arrived: Arrived<'a>,
    pub tables: &'a Tables<F>,
    pub leases: &'a mut F::Pinned,
    pub control: &'a Control,
    /// What the decision takes for the time, and the truth.
    pub clock_ms: u64,
    pub now_ms: u64,
}

pub struct Hit<M> {
    pub reply: M,
    pub mac: [u8; 6],
    /// Each lease of the reply with its time, unless it only offers them.
    pub granted: Vec<(IpAddr, u32)>,
}
