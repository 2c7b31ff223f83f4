//! How foreign text, bytes, tables and times are shown to people.

use std::io::{self, Write};
use std::time::Duration;

use comfy_table::{Table, presets};
pub use dhcp_config::text::{Plain, until_nul};
use dhcp_engine::Family;
use dhcp_engine::history::Client;
use serde::Serialize;

/// Indented JSON that is safe to show on a terminal.
pub fn json(value: &impl Serialize) -> serde_json::Result<String> {
    serde_json::to_string_pretty(value).map(in_ascii)
}

/// The same on one line.
pub fn json_line(value: &impl Serialize) -> serde_json::Result<String> {
    serde_json::to_string(value).map(in_ascii)
}

/// JSON must escape only the first 32 characters. Later ones steer a terminal too, or turn its text
/// around.
fn in_ascii(json: String) -> String {
    let mut ascii = String::with_capacity(json.len());
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => ascii.push(byte.into()),
            _ => ascii += &format!("\\u{unit:04x}"),
        }
    }
    ascii
}

pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| Plain(&cell).to_string())));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// Where IPv6 is served, each family's part has a heading.
pub fn sections<W: Write, T>(
    out: &mut W,
    families: impl IntoIterator<Item = (Family, T)>,
    print: impl Fn(&mut W, Family, T) -> io::Result<()>,
) -> io::Result<()> {
    let families = Vec::from_iter(families);
    let has_headings = families.iter().any(|(family, _)| *family == Family::V6);
    for (place, (family, part)) in families.into_iter().enumerate() {
        if has_headings {
            writeln!(out, "{}== {family} ==", if place == 0 { "" } else { "\n" })?;
        }
        print(out, family, part)?;
    }
    Ok(())
}

/// "1 lease", or "2 leases".
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// A message type. 0 stands for none.
pub fn message_kind(kind: u8) -> String {
    match kind {
        0 => "BOOTP".into(),
        _ => format!("{:?}", dhcproto::v4::MessageType::from(kind)).to_uppercase(),
    }
}

/// The same in the family of `client`.
pub fn message_kind_of(client: Client, kind: u8) -> String {
    match client {
        Client::Mac(_) => message_kind(kind),
        Client::Duid(..) => message_kind6(kind),
    }
}

pub fn message_kind6(kind: u8) -> String {
    match kind {
        11 => "INFORMATION-REQUEST".into(),
        _ => format!("{:?}", dhcproto::v6::MessageType::from(kind)).to_uppercase(),
    }
}

/// The first three, and how many more there are.
pub fn some_of(all: &[String]) -> String {
    match all.split_at_checked(3) {
        Some((first, more @ [_, ..])) => format!("{} and {} more", first.join(", "), more.len()),
        _ => all.join(", "),
    }
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

pub fn percent(part: u64, whole: u64) -> String {
    (u128::from(part) * 100)
        .checked_div(whole.into())
        .map_or("-".into(), |share| format!("{share}%"))
}

/// To the second below an hour, and to the minute above.
pub fn span(seconds: u64) -> String {
    let rounded = if seconds < 3600 { seconds } else { seconds - seconds % 60 };
    humantime::format_duration(Duration::from_secs(rounded)).to_string()
}

/// A MAC or a client id, as Kea shows it.
pub fn colon_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":")
}
