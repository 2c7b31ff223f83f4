//! The spellings of a pool.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PoolError {
    #[error("{0:?} is not a pool: write \"FIRST - LAST\" or a prefix such as 192.0.2.64/26")]
    Syntax(String),
    #[error("the pool starts at {0}, after its end at {1}: swap the two")]
    Backwards(Ipv4Addr, Ipv4Addr),
}

/// The first and last address of `a - b`, `a-b` or `a/len`.
pub fn parse_pool(pool: &str) -> Result<(Ipv4Addr, Ipv4Addr), PoolError> {
    let compact = pool.replace([' ', '\t'], "");
    let range = match compact.split_once('-') {
        Some((first, last)) => first.parse().ok().zip(last.parse().ok()),
        // Kea starts the pool at the address as written, even if it has host bits.
        None => compact.parse().ok().map(|prefix: Ipv4Net| (prefix.addr(), prefix.broadcast())),
    };
    match range {
        Some((first, last)) if first > last => Err(PoolError::Backwards(first, last)),
        range => range.ok_or_else(|| PoolError::Syntax(pool.into())),
    }
}
