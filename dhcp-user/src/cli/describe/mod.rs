//! DHCP messages in words.

pub mod v6;

use dhcp_ebpf::reason::Reason;
use dhcp_ebpf::wire::code::{self, message};
use dhcproto::v4::DhcpOption;
use dhcproto::{Decodable, Decoder};

use crate::text::{colon_hex, message_kind, until_nul};
use dhcp_engine::Family;
use dhcp_engine::forward::Message;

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
        Some(kind) => message_kind(kind),
    }
}

/// What to do about many misses for a reason, if anything helps.
pub fn cure(family: Family, reason: Reason) -> Option<&'static str> {
    let is_v6 = family == Family::V6;
    Some(match reason {
        Reason::HostName if is_v6 => {
            "It hits once Kea has answered this very request through this node; a Solicit never does"
        }
        Reason::NotWitnessed if is_v6 => {
            "Only a repeat of the last Request, Renew or Rebind that Kea answered can hit"
        }
        Reason::OtherClient | Reason::SeveralLeases if is_v6 => {
            "Look for a client whose DUID or IAID changes, as between firmware and system"
        }
        Reason::SyncDeadline if is_v6 => "Make kea-dhcp6's control API reachable; check --kea6-api",
        Reason::LeaseShort => "Clients hit once they have earned a hold, after a renewal or two",
        Reason::Refill => {
            "That is by design. A longer --max-hold or a larger pool makes it rarer, and so does --alone if this is the only node"
        }
        Reason::NoLease => "That is normal for new clients; `explain ADDRESS` tells for others",
        Reason::HostName => "It hits once Kea has acknowledged a REQUEST with this name",
        Reason::NotWitnessed => "Only a repeat of the last REQUEST that Kea acknowledged can hit",
        Reason::OtherClient | Reason::SeveralLeases => {
            "If firmware and system use different client ids, set match-client-id to false in Kea"
        }
        Reason::SyncDeadline => "Make Kea's control API reachable",
        Reason::ClientLimit | Reason::MissLimit => {
            "Find the sender with `trace`, or raise the limit"
        }
        Reason::Shadow => "Drop --shadow, or run `bypass off`, to let the kernel answer",
        _ => return None,
    })
}

/// An option's value: decoded if its type is known, and else as text or hex.
pub fn value(code: u8, data: &[u8]) -> String {
    let wire = [&[code, data.len() as u8], data].concat();
    let decoded = match code {
        code::HOST_NAME => return String::from_utf8_lossy(data).into(),
        // Opaque, or of a kind at whose bad length dhcproto may panic.
        43 | 60 | code::CLIENT_ID | 66 | 67 | 80..=118 | 120 | 122.. => None,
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
    decoded.unwrap_or_else(|| text_or_hex(data))
}

fn text_or_hex(data: &[u8]) -> String {
    let is_text = !data.is_empty() && data.iter().all(|byte| (b' '..=b'~').contains(byte));
    if is_text { until_nul(data) } else { colon_hex(data) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_option_can_be_shown() {
        for (code, len, byte) in (1..255).flat_map(|code| {
            (0..12).flat_map(move |len| [0, 1, 33, 0xc0, 255].map(|byte| (code, len, byte)))
        }) {
            assert!(value(code, &vec![byte; len]).len() < 1000);
        }
        assert_eq!(value(3, &[10, 0, 0, 1, 10, 0, 0, 2]), "10.0.0.1, 10.0.0.2");
    }
}
