//! A quick 64-bit digest, the same in the kernel and on the host. It is not cryptographic.

/// Folds one word into a digest. Changing either argument alone always changes the result.
#[inline(always)]
pub const fn mix(digest: u64, word: u64) -> u64 {
    (digest ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
}

/// Folds `bytes` and their length into a digest.
pub fn of(digest: u64, bytes: &[u8]) -> u64 {
    bytes.chunks(8).fold(mix(digest, bytes.len() as u64 + 1), |digest, chunk| {
        let mut word = [0; 8];
        word[..chunk.len()].copy_from_slice(chunk);
        mix(digest, u64::from_le_bytes(word))
    })
}
