//! What the shared code needs to get past the BPF verifier, and the same for the host.
//!
//! Linux 6.1 follows every path and gives up after a million steps. So a loop keeps its state in
//! map memory, where the verifier tracks no values, and every index is masked where it is used.

#![allow(unsafe_code)]

use core::ops::ControlFlow;

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Hides a value from the optimiser, which would drop a mask that the verifier still needs.
#[inline(always)]
pub fn opaque(value: usize) -> usize {
    #[cfg(target_arch = "bpf")]
    let value = {
        let mut value = value;
        // SAFETY: moves a register to itself. (An empty block fails with "Invalid line_info".)
        unsafe { core::arch::asm!("{0} = {0}", inout(reg) value, options(nomem, nostack, pure)) };
        value
    };
    value
}

/// For neighbouring fields, which LLVM would clear by calling `memset`.
#[inline(always)]
pub fn zero() -> u32 {
    opaque(0) as u32
}

/// [`opaque`] for a running sum. LLVM would otherwise load all of its terms first, and spill them.
#[inline(always)]
pub fn opaque_word(value: u64) -> u64 {
    #[cfg(target_arch = "bpf")]
    let value = {
        let mut value = value;
        // SAFETY: moves a register to itself.
        unsafe { core::arch::asm!("{0} = {0}", inout(reg) value, options(nomem, nostack)) };
        value
    };
    value
}

/// Reads a loop's state from memory, so that the verifier sees every round as the same.
#[inline(always)]
pub fn reload<T: Copy>(place: &T) -> T {
    // SAFETY: a reference is valid for reads.
    unsafe { core::ptr::read_volatile(place) }
}

/// Calls `step` with 0, 1, … until it breaks, at most `times` times. The verifier checks the body
/// once, however many rounds there are.
#[inline(always)]
pub fn repeat<F: FnMut(usize) -> ControlFlow<()>>(times: usize, mut step: F) {
    #[cfg(target_arch = "bpf")]
    {
        extern "C" fn round<F: FnMut(usize) -> ControlFlow<()>>(i: u32, step: *mut F) -> u64 {
            // SAFETY: `step` is the closure below, which outlives the call to `bpf_loop`.
            unsafe { (*step)(i as usize).is_break().into() }
        }
        let (round, step) = (round::<F> as *mut _, (&raw mut step).cast());
        // SAFETY: `round` has the signature that the helper expects.
        unsafe { aya_ebpf::helpers::bpf_loop(times as u32, round, step, 0) };
    }
    #[cfg(not(target_arch = "bpf"))]
    let _ = (0..times).try_for_each(&mut step);
}

/// [`repeat`], with the first `INLINE` rounds in a plain loop. A round of `repeat` is a call, which
/// Spectre mitigations make dear; a round of the loop costs the verifier instead.
#[inline(always)]
pub fn repeat_hot<const INLINE: usize>(
    times: usize,
    mut step: impl FnMut(usize) -> ControlFlow<()>,
) {
    let mut i = 0;
    while i < INLINE {
        if i >= times || step(i).is_break() {
            return;
        }
        i = opaque(i + 1);
    }
    repeat(times - INLINE, |i| step(INLINE + i));
}

/// `*to = *from`, a word at a time. For an assignment LLVM may call `memmove` or `memset`, which
/// on BPF go byte by byte.
#[inline(always)]
pub fn copy<T: FromBytes + IntoBytes + Immutable>(to: &mut T, from: &T) {
    #[cfg(target_arch = "bpf")]
    {
        let (to_words, to_rest) = to.as_mut_bytes().as_chunks_mut::<8>();
        let (from_words, from_rest) = from.as_bytes().as_chunks::<8>();
        for (to, from) in to_words.iter_mut().zip(from_words) {
            let (to, from) = (to.as_mut_ptr().cast::<u64>(), from.as_ptr().cast());
            // SAFETY: both are eight bytes. (A packed `write_volatile` goes by the stack.)
            unsafe {
                core::intrinsics::unaligned_volatile_store(to, core::ptr::read_unaligned(from))
            };
        }
        to_rest.copy_from_slice(from_rest);
    }
    #[cfg(not(target_arch = "bpf"))]
    to.as_mut_bytes().copy_from_slice(from.as_bytes());
}

/// `N` bytes of `bytes` from `at`. The offset wraps at the largest power of two that leaves room.
#[inline(always)]
pub fn chunk<const N: usize, const SIZE: usize>(bytes: &[u8; SIZE], at: usize) -> [u8; N] {
    let at = wrap::<N, SIZE>(at);
    bytes[at..].first_chunk().copied().unwrap_or([0; N])
}

/// The counterpart of [`chunk`].
#[inline(always)]
pub fn set_chunk<const N: usize, const SIZE: usize>(
    bytes: &mut [u8; SIZE],
    at: usize,
    to: [u8; N],
) {
    if let Some(place) = chunk_mut(bytes, at) {
        copy(place, &to);
    }
}

#[inline(always)]
pub fn chunk_mut<const N: usize, const SIZE: usize>(
    bytes: &mut [u8; SIZE],
    at: usize,
) -> Option<&mut [u8; N]> {
    bytes[wrap::<N, SIZE>(at)..].first_chunk_mut()
}

#[inline(always)]
fn wrap<const N: usize, const SIZE: usize>(at: usize) -> usize {
    opaque(at) & const { (1 << (SIZE - N + 1).ilog2()) - 1 }
}

/// The little-endian word at `at`, with only its first `len` bytes kept.
#[inline(always)]
pub fn word<const SIZE: usize>(bytes: &[u8; SIZE], at: usize, len: usize) -> u64 {
    first_bytes(u64::from_le_bytes(chunk(bytes, at)), len)
}

#[inline(always)]
pub fn first_bytes(whole: u64, len: usize) -> u64 {
    // Without a branch, which would double the verifier's paths: two shifts, as 64 is too far.
    let excess = (len.wrapping_sub(8) as i64 >> 63) as usize & 8_usize.wrapping_sub(len);
    whole & (u64::MAX >> (excess * 4) >> (excess * 4))
}

/// Makes the compiler finish its stores here, and forget what it knew of memory.
#[inline(always)]
pub fn barrier() {
    #[cfg(target_arch = "bpf")]
    // SAFETY: moves a register to itself.
    unsafe {
        core::arch::asm!("{0} = {0}", inout(reg) 0_u64 => _, options(nostack));
    }
}
