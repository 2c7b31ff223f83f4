//! Reads a hash map many entries at a time, which aya cannot.
//!
//! Its iterator takes two system calls for each entry, and starts over if that one is deleted.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use aya::maps::IterableMap;
use nix::errno::Errno;

use super::maps::{Bytes, Hash};

const BPF_MAP_LOOKUP_BATCH: libc::c_int = 24;
const BATCH: usize = 1024;

/// The member `batch` of `union bpf_attr`.
#[repr(C)]
#[derive(Default)]
struct Attributes {
    in_batch: u64,
    out_batch: u64,
    keys: u64,
    values: u64,
    count: u32,
    map_fd: u32,
    elem_flags: u64,
    flags: u64,
}

/// Every entry, in no order. An error is the last item.
pub(super) fn entries<K: Bytes, V: Bytes>(
    map: &Hash<K, V>,
) -> impl Iterator<Item = io::Result<(K, V)>> {
    let (mut keys, mut values) = (vec![K::new_zeroed(); BATCH], vec![V::new_zeroed(); BATCH]);
    let (mut unread, mut bucket) = (0..0, Some(0));
    std::iter::from_fn(move || {
        while unread.is_empty() {
            match read(map, bucket.take()?, &mut keys, &mut values) {
                Ok((count, next)) => (unread, bucket) = (0..count, next),
                Err(error) => return Some(Err(error)),
            }
        }
        unread.next().map(|i| Ok((keys[i], values[i])))
    })
}

/// Reads from `bucket` on. Returns how many entries it read, and the next bucket if there is one.
fn read<K: Bytes, V: Bytes>(
    map: &Hash<K, V>,
    mut bucket: u32,
    keys: &mut [K],
    values: &mut [V],
) -> io::Result<(usize, Option<u32>)> {
    let place = &raw mut bucket as u64;
    let mut attributes = Attributes {
        in_batch: place,
        out_batch: place,
        keys: keys.as_mut_ptr() as u64,
        values: values.as_mut_ptr() as u64,
        count: keys.len().min(values.len()) as u32,
        map_fd: map.map().fd().as_fd().as_raw_fd() as u32,
        ..Attributes::default()
    };
    // SAFETY: both buffers have room for `count` items, whose sizes aya checked against the map's
    // when it was opened, and any bytes are a `K` or a `V`.
    let result = unsafe {
        libc::syscall(
            libc::SYS_bpf,
            BPF_MAP_LOOKUP_BATCH,
            &raw mut attributes,
            size_of::<Attributes>(),
        )
    };
    match Errno::result(result) {
        Ok(_) => Ok((attributes.count as usize, Some(bucket))),
        Err(Errno::ENOENT) => Ok((attributes.count as usize, None)),
        Err(error) => Err(error.into()),
    }
}
