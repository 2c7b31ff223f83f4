//! The system calls that have no safe wrapper.
#![allow(unsafe_code)]

use std::{
    io,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::process::CommandExt,
    },
    process::Command,
    sync::Arc,
};

use aya::maps::MapData;
use aya_obj::generated::{bpf_attr, bpf_cmd};
use nix::{
    net::if_::if_nametoindex,
    sched::{CloneFlags, CpuSet, sched_getaffinity, sched_setaffinity, setns},
    sys::{prctl, signal::Signal},
    unistd::Pid,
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

/// Keeps this thread on the `nth` core that it may use, ahead of the other work there.
pub fn take_core(nth: usize) {
    let this_thread = Pid::from_raw(0);
    let (allowed, mut only) = (sched_getaffinity(this_thread).unwrap(), CpuSet::new());
    let mut cores = (0..CpuSet::count()).filter(|&core| allowed.is_set(core).unwrap());
    only.set(cores.nth(nth).expect("this test needs more cores")).unwrap();
    sched_setaffinity(this_thread, &only).unwrap();
    // SAFETY: the call takes no pointer.
    check(unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, -15) }).unwrap();
}

/// A pinned map that is changed by batches, which aya lacks, at the kernel's own speed.
pub struct BatchMap {
    map: MapData,
    key_size: usize,
    value_size: usize,
}

impl BatchMap {
    pub fn open(pin: &std::path::Path) -> Self {
        let map = MapData::from_pin(pin).unwrap();
        let info = map.info().unwrap();
        Self { map, key_size: info.key_size() as usize, value_size: info.value_size() as usize }
    }

    pub fn update(&self, keys: &[u8], values: &[u8]) {
        assert_eq!(keys.len() * self.value_size, values.len() * self.key_size);
        self.run(bpf_cmd::BPF_MAP_UPDATE_BATCH, keys, values);
    }

    pub fn delete(&self, keys: &[u8]) {
        self.run(bpf_cmd::BPF_MAP_DELETE_BATCH, keys, &[]);
    }

    /// How many entries it has.
    pub fn count(&self) -> usize {
        let (mut key, mut count) = (vec![0_u8; self.key_size], 0);
        loop {
            // SAFETY: zeros are a valid `bpf_attr`. The kernel reads one key, unless the pointer is
            // null, and then writes one.
            let result = unsafe {
                let mut attr: bpf_attr = std::mem::zeroed();
                let (element, key) = (&mut attr.__bindgen_anon_2, key.as_mut_ptr() as u64);
                element.map_fd = self.map.fd().as_fd().as_raw_fd() as u32;
                element.key = if count == 0 { 0 } else { key };
                element.__bindgen_anon_1.next_key = key;
                let command = bpf_cmd::BPF_MAP_GET_NEXT_KEY as u32;
                libc::syscall(libc::SYS_bpf, command, &raw mut attr, size_of::<bpf_attr>())
            };
            if result < 0 {
                return count;
            }
            count += 1;
        }
    }

    fn run(&self, command: bpf_cmd, keys: &[u8], values: &[u8]) {
        // SAFETY: zeros are a valid `bpf_attr`. The kernel reads `count` keys and, for an update,
        // as many values, which both slices hold.
        let result = unsafe {
            let mut attr: bpf_attr = std::mem::zeroed();
            attr.batch.map_fd = self.map.fd().as_fd().as_raw_fd() as u32;
            attr.batch.count = (keys.len() / self.key_size) as u32;
            (attr.batch.keys, attr.batch.values) = (keys.as_ptr() as u64, values.as_ptr() as u64);
            libc::syscall(libc::SYS_bpf, command as u32, &raw mut attr, size_of::<bpf_attr>())
        };
        check(result as i32).unwrap();
    }
}

fn check(result: i32) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
