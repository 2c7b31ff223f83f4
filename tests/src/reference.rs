//! The XDP programs that ours is measured against: `reflect` and `pass`.

pub use aya::programs::XdpMode;
use aya::{Ebpf, programs::Xdp};
use dhcp_datapath::REFERENCE_PROGRAMS;

use crate::Host;

/// The program stays attached until the result is dropped.
pub fn attach(host: &Host, interfaces: &[&str], name: &str, mode: XdpMode) -> Ebpf {
    let mut object = Ebpf::load(REFERENCE_PROGRAMS).unwrap();
    let program: &mut Xdp = object.program_mut(name).unwrap().try_into().unwrap();
    program.load().unwrap();
    for interface in interfaces {
        host.enter(|| program.attach(interface, mode)).unwrap();
    }
    object
}
