//! A request that our additions have made longer than Kea may read.

use dhcp_ebpf::wire::{HEADER_LEN, IP_LEN, UDP_LEN, code};

use super::Message;

/// Kea's raw socket reads 1,500 bytes of a frame, and no later fragment. It serves the options
/// that it has got whole.
const READ_BY_RAW_SOCKET: usize = 1500 - 14 - IP_LEN - UDP_LEN;

/// Without option 82 Kea would serve the client from the node's subnet. So that goes first, and
/// the longest option, most likely a vendor's data, goes last.
pub fn put_essentials_first(request: &mut Message) {
    if HEADER_LEN + request.raw_options().len() <= READ_BY_RAW_SOCKET {
        return;
    }
    // By the whole option's length, so that its parts stay in order (RFC 3396).
    let mut lengths = [0; 256];
    request.options().for_each(|(code, data)| lengths[usize::from(code)] += data.len());
    let mut options = Vec::from_iter(request.options());
    options.sort_by_key(|&(code, _)| (code != code::RELAY_AGENT, lengths[usize::from(code)], code));
    let mut sorted = Message::new(request.header);
    options.into_iter().for_each(|(code, data)| sorted.push(code, data));
    *request = sorted;
}
