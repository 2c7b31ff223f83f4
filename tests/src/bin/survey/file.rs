//! Reads a config file as people keep it. The product's reader is not used, since it is under test.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// The inside of the file's `Dhcp4`.
pub fn read(path: &Path) -> Result<Value> {
    let text = String::from_utf8_lossy(&fs::read(path)?).into_owned();
    let mut whole: Value = serde_json::from_str(&strict(&text))?;
    drop_remarks(&mut whole);
    let config = whole.get_mut("Dhcp4").context("it has no Dhcp4")?.take();
    ensure!(config.is_object(), "its Dhcp4 is not a map");
    Ok(config)
}

/// Kea takes `comment` in a file, and not over its control API.
fn drop_remarks(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.remove("comment");
            members.values_mut().for_each(drop_remarks);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_remarks),
        _ => {}
    }
}

/// Leaves out comments and trailing commas, and keeps the line numbers.
fn strict(mut rest: &str) -> String {
    let mut json = String::new();
    while let Some(first) = rest.chars().next() {
        let comment = match first {
            '#' => Some(rest.find('\n')),
            '/' if rest.starts_with("//") => Some(rest.find('\n')),
            '/' if rest.starts_with("/*") => Some(rest[2..].find("*/").map(|end| end + 4)),
            _ => None,
        };
        let length = match comment {
            Some(end) => end.unwrap_or(rest.len()),
            None if first == '"' => string_length(rest),
            None => first.len_utf8(),
        };
        let token;
        (token, rest) = rest.split_at(length);
        if comment.is_some() {
            json.extend(token.matches('\n'));
            continue;
        }
        if matches!(first, ']' | '}') && json.trim_end().ends_with(',') {
            json.remove(json.trim_end().len() - 1);
        }
        json.push_str(token);
    }
    json
}

/// Of the string that `text` starts with, quotes included.
fn string_length(text: &str) -> usize {
    let mut is_escaped = false;
    let end = text.bytes().skip(1).position(|byte| {
        let ends = byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        ends
    });
    end.map_or(text.len(), |end| end + 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_trailing_commas_go_and_strings_stay() {
        let text = "{ # \"one\n\"a\": [\"http://x/#\\\",]\", /* two\n */ ], // three\n}";
        assert_eq!(strict(text), "{ \n\"a\": [\"http://x/#\\\",]\" \n ] \n}");
    }
}
