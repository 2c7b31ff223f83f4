//! How foreign text, bytes, tables and times are shown to people.

use std::fmt::{self, Display, Formatter, Write};
use std::time::Duration;

use comfy_table::{Table, presets};

/// Text from outside, shown so that it cannot start a line or steer a terminal.
pub struct Plain<'a>(pub &'a str);

impl Display for Plain<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '"' | '\'' | '\\' => f.write_char(c),
            _ => c.escape_debug().fmt(f),
        })
    }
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

/// "1 lease", or "2 leases".
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

pub fn percent(part: u64, whole: u64) -> String {
    (part * 100).checked_div(whole).map_or("-".into(), |share| format!("{share}%"))
}

/// To the second below an hour, and to the minute above.
pub fn span(seconds: u64) -> String {
    let rounded = if seconds < 3600 { seconds } else { seconds - seconds % 60 };
    humantime::format_duration(Duration::from_secs(rounded)).to_string()
}

/// A field that ends at its first NUL.
pub fn until_nul(field: &[u8]) -> String {
    String::from_utf8_lossy(field.split(|&byte| byte == 0).next().unwrap_or_default()).into()
}

/// A MAC or a client id, as Kea shows it.
pub fn colon_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":")
}
