//! One of Kea's ACKs as an entry of the map `answers`.

use dhcp_ebpf::digest;
use dhcp_ebpf::maps::{Answer, Boot};
use dhcp_ebpf::wire::code;
use zerocopy::{FromZeros, IntoBytes};

use super::MAY_DIFFER;
use crate::forward::Message;

/// The other options that the kernel writes itself.
const DERIVED: [u8; 5] = [
    code::MESSAGE_TYPE,
    code::SUBNET_MASK,
    code::CLIENT_ID,
    code::RELAY_AGENT,
    code::SUBNET_SELECTION,
];

/// With its digest. `None` if the options do not fit.
pub fn of(ack: &Message) -> Option<(u64, Answer)> {
    let mut kept = Message::new(ack.header);
    let options =
        ack.options().filter(|(code, _)| !DERIVED.contains(code) && !MAY_DIFFER.contains(code));
    options.for_each(|(code, data)| kept.push(code, data));
    let (header, options) = (&ack.header, kept.raw_options());
    let mut answer = Answer::new_zeroed();
    answer.boot = Boot { next_server: header.siaddr, server_name: header.sname, file: header.file };
    answer.options.get_mut(..options.len())?.copy_from_slice(options);
    answer.len = options.len() as u32;
    Some((digest::of(0, answer.as_bytes()), answer))
}
