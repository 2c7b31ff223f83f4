//! The XDP programs that ours is measured against: `reflect` and `pass`.

pub use aya::programs::XdpMode;
use aya::{Ebpf, programs::Xdp};
use dhcp_datapath::REFERENCE_PROGRAMS;

use crate::Host;

/// The object, with the programs of these names loaded.
pub fn load(names: &[&str]) -> Ebpf {
    let mut object = Ebpf::load(REFERENCE_PROGRAMS).unwrap();
    for name in names {
        <&mut Xdp>::try_from(object.program_mut(name).unwrap()).unwrap().load().unwrap();
    }
    object
}

pub fn program<'a>(object: &'a Ebpf, name: &str) -> &'a Xdp {
    object.program(name).unwrap().try_into().unwrap()
}

/// The program stays attached until the result is dropped.
pub fn attach(host: &Host, interfaces: &[&str], name: &str, mode: XdpMode) -> Ebpf {
    let mut object = load(&[name]);
    let program: &mut Xdp = object.program_mut(name).unwrap().try_into().unwrap();
    for interface in interfaces {
        host.enter(|| program.attach(interface, mode)).unwrap();
    }
    object
}
