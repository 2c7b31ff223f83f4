//! The programs that ours is measured against, or has to live beside.

pub use aya::programs::XdpMode;
use aya::programs::tc::TcAttachOptions;
use aya::programs::{LinkOrder, SchedClassifier, TcAttachType};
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

/// Puts a program that drops UDP to port 9 before all others at TCX, until the result is dropped.
pub fn attach_firewall(host: &Host) -> Ebpf {
    let mut object = load(&[]);
    let program: &mut SchedClassifier = object.program_mut("firewall").unwrap().try_into().unwrap();
    program.load().unwrap();
    let first = TcAttachOptions::TcxOrder(LinkOrder::first());
    host.enter(|| program.attach_with_options(host.interface, TcAttachType::Ingress, first))
        .unwrap();
    object
}
