//! Classic BPF, for the sockets' filters.

use socket2::SockFilter;

pub const LOAD_BYTE: u32 = libc::BPF_LD | libc::BPF_B | libc::BPF_ABS;
pub const LOAD_HALF: u32 = libc::BPF_LD | libc::BPF_H | libc::BPF_ABS;
pub const LOAD_WORD: u32 = libc::BPF_LD | libc::BPF_W | libc::BPF_ABS;
pub const ACCEPT: SockFilter = op(libc::BPF_RET, u32::MAX);
pub const REJECT: SockFilter = op(libc::BPF_RET, 0);

pub const fn op(code: u32, value: u32) -> SockFilter {
    SockFilter::new(code as u16, 0, 0, value)
}

/// Skips `skip` instructions unless the last load gave `value`.
pub const fn unless(value: u32, skip: u8) -> SockFilter {
    SockFilter::new((libc::BPF_JMP | libc::BPF_JEQ) as u16, 0, skip, value)
}

/// Skips them if it did.
pub const fn when(value: u32, skip: u8) -> SockFilter {
    SockFilter::new((libc::BPF_JMP | libc::BPF_JEQ) as u16, skip, 0, value)
}
