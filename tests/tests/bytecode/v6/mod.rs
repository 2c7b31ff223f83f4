//! DHCPv6, through the IPv4 program's hand-over.

mod hits;
mod misses;
mod observed;
mod pins;

use dhcp_ebpf::reason::Reason;
use dhcp_lab::Lab;
use dhcp_lab::bytecode::{XDP_PASS, XDP_TX};
use dhcp_lab::bytecode6::{Bytecode6, arriving};
use dhcp_lab::v6::{Client, Frame, Message, site};

use crate::HOLD;

fn client() -> Client {
    Client::new(1).with_prefix()
}

/// The reference site, and the Reply that gave [`client`] fresh holds on an address and a prefix.
fn reference_site(lab: &Lab) -> (Bytecode6, Message) {
    let mut bytecode = Bytecode6::load(lab, &site::config(1200));
    let reply = bytecode.lease(&client(), 1, HOLD, HOLD);
    (bytecode, reply)
}

#[track_caller]
fn hit_frame(bytecode: &Bytecode6, frame: &[u8]) -> Frame {
    let (run, outcome) = bytecode.run(frame);
    assert_eq!((outcome, run.action), (Some(Ok(())), XDP_TX));
    let reply = Frame::decode(&run.frame).unwrap();
    assert!(reply.checksum_ok);
    reply
}

#[track_caller]
fn hit(bytecode: &Bytecode6, request: &Message) -> Frame {
    let reply = hit_frame(bytecode, &arriving(request));
    assert!(reply.answers(request));
    reply
}

/// The frame must pass as it came. `None` is other traffic.
#[track_caller]
fn passes(bytecode: &Bytecode6, frame: &[u8]) -> Option<Reason> {
    let (run, outcome) = bytecode.run(frame);
    assert_eq!((run.action, &run.frame[..]), (XDP_PASS, frame), "{outcome:?}");
    outcome.map(Result::unwrap_err)
}

#[track_caller]
fn miss(bytecode: &Bytecode6, request: &Message) -> Reason {
    passes(bytecode, &arriving(request)).expect("it was taken for other traffic")
}
