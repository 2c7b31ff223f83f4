//! The system calls that have no safe wrapper.
#![allow(unsafe_code)]

use std::{
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::process::CommandExt,
    },
    process::Command,
    sync::Arc,
};

use nix::{
    net::if_::if_nametoindex,
    sched::{CloneFlags, setns},
    sys::{prctl, signal::Signal},
};
use socket2::{Domain, Socket, Type};

/// Makes `command` start in `netns`, and die with the thread that starts it.
pub fn confine(command: &mut Command, netns: Arc<OwnedFd>) {
    // SAFETY: between fork and exec the closure only makes system calls; it neither allocates nor locks.
    unsafe {
        command.pre_exec(move || {
            setns(&netns, CloneFlags::CLONE_NEWNET)?;
            Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)
        })
    };
}

/// Makes `command` start inside `root`, with no capabilities but those that it `keeps`.
pub fn contain(command: &mut Command, root: &std::path::Path, keeps: Vec<u8>) {
    let root = std::ffi::CString::new(root.as_os_str().as_encoded_bytes()).unwrap();
    // SAFETY: between fork and exec the closure only makes system calls; it neither allocates nor locks.
    unsafe {
        command.pre_exec(move || {
            check(libc::chroot(root.as_ptr()))?;
            check(libc::chdir(c"/".as_ptr()))?;
            // On exec, root gets exactly the bounding set. Past the last capability, this fails.
            for capability in (0..64).filter(|capability| !keeps.contains(capability)) {
                libc::prctl(libc::PR_CAPBSET_DROP, libc::c_ulong::from(capability), 0, 0, 0);
            }
            Ok(prctl::set_no_new_privs()?)
        })
    };
}

/// A packet socket on `interface` that receives frames of `protocol`; 0 receives none.
pub fn packet_socket(interface: &str, protocol: u16) -> io::Result<Socket> {
    let socket = Socket::new(Domain::PACKET, Type::RAW, None)?;
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: protocol.to_be(),
        sll_ifindex: if_nametoindex(interface)? as i32,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    // SAFETY: the pointer and the length describe `address`.
    check(unsafe {
        libc::bind(socket.as_raw_fd(), (&raw const address).cast(), size_of_val(&address) as u32)
    })?;
    Ok(socket)
}

pub fn enable_packet_option(socket: &Socket, option: i32) -> io::Result<()> {
    let on = 1_i32;
    // SAFETY: the pointer and the length describe `on`.
    check(unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_PACKET, option, (&raw const on).cast(), 4)
    })
}

fn check(result: i32) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
