//! DHCP messages in words.

use dhcp_ebpf::wire::code::{self, message};
use dhcproto::v4::{DhcpOption, MessageType};
use dhcproto::{Decodable, Decoder};

use super::text::colon_hex;
use crate::forward::Message;

pub fn kind(message: &Message) -> String {
    let header = &message.header;
    match message.kind() {
        None => "BOOTP".into(),
        Some(message::REQUEST) if header.ciaddr != [0; 4] && header.giaddr != [0; 4] => {
            "REQUEST (rebinding)".into()
        }
        Some(message::REQUEST) if header.ciaddr != [0; 4] => "REQUEST (renewing)".into(),
        Some(message::REQUEST) if message.has(code::SERVER_ID) => "REQUEST (selecting)".into(),
        Some(message::REQUEST) => "REQUEST (init-reboot)".into(),
        Some(kind) => format!("{:?}", MessageType::from(kind)).to_uppercase(),
    }
}

/// A field that ends at its first NUL.
pub fn text(field: &[u8]) -> String {
    String::from_utf8_lossy(field.split(|&byte| byte == 0).next().unwrap_or_default()).into()
}

/// An option's value: decoded if its type is known, and else as text or hex.
pub fn value(code: u8, data: &[u8]) -> String {
    let is_text = !data.is_empty() && data.iter().all(|byte| (b' '..=b'~').contains(byte));
    let wire = [&[code, data.len() as u8], data].concat();
    let decoded = match code {
        code::HOST_NAME => return String::from_utf8_lossy(data).into(),
        // Opaque, or in the client's hands.
        43 | 60 | 66 | 67 | code::CLIENT_ID | code::CLIENT_FQDN | code::RELAY_AGENT => None,
        _ => DhcpOption::decode(&mut Decoder::new(&wire))
            .ok()
            .filter(|option| !matches!(option, DhcpOption::Unknown(_))),
    };
    // The variant's own name says no more than the option's.
    let decoded = decoded.and_then(|option| {
        Some(
            format!("{option:?}")
                .split_once('(')?
                .1
                .strip_suffix(')')?
                .trim_matches(['[', ']', '"'])
                .into(),
        )
    });
    decoded.unwrap_or_else(|| if is_text { text(data) } else { colon_hex(data) })
}
