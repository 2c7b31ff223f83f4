//! Test runs of the real bytecode, with no daemon and no Kea.

mod hits;
mod misses;
mod properties;
mod races;
mod remembered;
mod v6;

use std::net::Ipv4Addr;

use dhcp_lab::bytecode::{Bytecode, XDP_TX};
use dhcp_lab::{Client, Frame, Lab, Request, site};

const ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 13, 10);
const HOLD: u32 = 14_400;

fn client() -> Client {
    Client::new(1).with(61, b"\0first").with(12, "node-1")
}

/// The reference site, where [`client`] has a fresh hold on [`ADDRESS`].
fn reference_site(lab: &Lab) -> Bytecode {
    let mut bytecode = Bytecode::load(lab, &site::config(1200), 1024);
    bytecode.lease(&client(), ADDRESS, HOLD, HOLD);
    bytecode
}

#[track_caller]
fn hit(bytecode: &Bytecode, request: &Request) -> Frame {
    let (run, outcome) = bytecode.run_counted(&request.arriving());
    assert_eq!((run.action, outcome), (XDP_TX, Some(Ok(()))), "{request:?}");
    let reply = Frame::decode(&run.frame).unwrap();
    assert!(reply.checksums_ok);
    reply
}
