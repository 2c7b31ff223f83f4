//! Kea as the engine sees it: where it is, what it is asked, and what it answers. Every command
//! only reads.

mod clock;
mod counters;
mod status;

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

pub use clock::KeaClock;
pub use counters::Counters;
pub use status::{Life, PeerStatus};

use crate::Instant;
use crate::leases::KeaLease;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Peers {
    pub servers: Vec<Server>,
    pub apis: Vec<Endpoint>,
    /// Kubernetes reports one of them ready, as of now.
    pub reported_ready: bool,
}

/// Where a peer serves DHCP.
#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    pub address: IpAddr,
    /// The node's own address on the route there, or why there is none.
    pub own: Result<IpAddr, String>,
    /// Its control API, if the flags tell which that is.
    pub api: Option<Endpoint>,
}

impl Server {
    /// Whether it is on this machine.
    pub fn is_local(&self) -> bool {
        self.address.is_loopback() || self.own == Ok(self.address)
    }
}

/// A peer's control API.
#[derive(Clone, PartialEq, Eq)]
pub struct Endpoint {
    shown: Arc<str>,
    url: Arc<str>,
}

impl Endpoint {
    /// `shown` is `url` without the password that it may hold.
    pub fn new(shown: &str, url: &str) -> Self {
        Self { shown: shown.into(), url: url.into() }
    }

    pub fn shown(&self) -> &str {
        &self.shown
    }

    pub fn url(&self) -> &str {
        &self.url
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

#[derive(Clone, Debug)]
pub struct Question {
    pub peer: Endpoint,
    pub command: Command,
    pub asked: Instant,
    pub timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Command {
    Status(Asker),
    Config,
    Page { after: Option<IpAddr>, limit: u32 },
    Counters { only_acks: bool },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Asker {
    /// With the peer's place in the round.
    Probe(usize),
    Sync,
}

#[derive(Debug)]
pub enum Answer {
    Status(Asker, Result<PeerStatus, Failure>),
    /// The `arguments`, as text, and [Kea's version](dhcp_config::running::with_version) if known.
    Config(Result<String, Failure>),
    /// In the order of their addresses, and empty after the last.
    Page(Result<Vec<KeaLease>, Failure>),
    Counters(Endpoint, Result<Counters, Failure>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    /// For this long. A peer that is busy looks like this, and so does one that is gone.
    Silence(Duration),
    Error(String),
}

impl Question {
    pub fn failed(&self, failure: Failure) -> Answer {
        match self.command {
            Command::Status(asker) => Answer::Status(asker, Err(failure)),
            Command::Config => Answer::Config(Err(failure)),
            Command::Page { .. } => Answer::Page(Err(failure)),
            Command::Counters { .. } => Answer::Counters(self.peer.clone(), Err(failure)),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Silence(time) => write!(f, "no answer in {time:?}"),
            Self::Error(cause) => f.write_str(cause),
        }
    }
}
