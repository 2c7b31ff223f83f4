//! Writing at the end of a reply.

use core::ops::ControlFlow::Continue;

use super::OPTIONS_ROOM;
use crate::verifier::{chunk, repeat, set_chunk};

/// Bytes are copied and summed this many at a time.
pub const STRIDE: usize = 32;

pub trait Append {
    /// The bytes, and how many have been written.
    fn buffer(&mut self) -> (&mut [u8; OPTIONS_ROOM], &mut u32);

    #[inline(always)]
    fn push<const N: usize>(&mut self, bytes: [u8; N]) {
        let (buffer, end) = self.buffer();
        set_chunk(buffer, *end as usize, bytes);
        *end += N as u32;
    }

    /// Appends `len` bytes of `source` from `at`.
    #[inline(always)]
    fn push_from<const SIZE: usize>(&mut self, source: &[u8; SIZE], at: usize, len: usize) {
        let (buffer, &mut end) = self.buffer();
        set_chunk::<STRIDE, _>(buffer, end as usize, chunk(source, at));
        if len > STRIDE {
            set_chunk::<STRIDE, _>(buffer, end as usize + STRIDE, chunk(source, at + STRIDE));
        }
        if len > 2 * STRIDE {
            repeat((len - 1) / STRIDE - 1, |i| {
                let ((buffer, &mut end), skip) = (self.buffer(), (i + 2) * STRIDE);
                set_chunk::<STRIDE, _>(buffer, end as usize + skip, chunk(source, at + skip));
                Continue(())
            });
        }
        *self.buffer().1 += len as u32;
    }

    /// Appends the first stride of those bytes, and returns its length.
    #[inline(always)]
    fn push_stride<const SIZE: usize>(&mut self, source: &[u8; SIZE], at: usize, len: u32) -> u32 {
        let ((buffer, end), len) = (self.buffer(), len.min(STRIDE as u32));
        set_chunk::<STRIDE, _>(buffer, *end as usize, chunk(source, at));
        *end += len;
        len
    }
}
