//! The Internet checksum.

/// RFC 1071: the sum is the same in either byte order, and can be taken 32 bits at a time.
#[inline(always)]
pub fn sum<const N: usize>(bytes: &[u8; N]) -> u64 {
    bytes.as_chunks().0.iter().map(|word| u64::from(u32::from_ne_bytes(*word))).sum()
}

#[inline(always)]
pub fn fold(sum: u64) -> u64 {
    (sum & 0xffff) + (sum >> 16)
}

#[inline(always)]
pub fn complement(sum: u64) -> [u8; 2] {
    (!(fold(fold(fold(sum))) as u16)).to_ne_bytes()
}

/// As UDP sends it: there 0 would mean "none".
#[inline(always)]
pub fn for_udp(sum: u64) -> [u8; 2] {
    match complement(sum) {
        [0, 0] => [255, 255],
        checksum => checksum,
    }
}

/// What to add to a finished checksum, in ones' complement, to get the pseudo-header's sum.
#[inline(always)]
pub fn to_unfinished(checksum: [u8; 2], pseudo_header_sum: u64) -> u32 {
    fold(fold(fold(pseudo_header_sum + u64::from(!u16::from_ne_bytes(checksum))))) as u32
}
