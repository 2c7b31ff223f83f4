//! The pinned maps outlive the daemon, so a released layout must never change.
//!
//! `tests/layouts` has each version as the kernel describes it.

use std::fs;

use dhcp_ebpf::maps::{LAYOUT_VERSION, Lease};
use dhcp_ebpf::reason::{OUTCOMES, Reason, outcome_at};
use dhcp_lab::*;
use serde_json::Value;
use zerocopy::FromBytes;

use crate::LONG;

const LAST_RELEASED: u32 = 1;

#[test]
fn the_maps_have_the_layout_that_their_version_stands_for() {
    let Site { node, .. } = &Site::start(LONG, &[]);
    let pins = fs::read_dir(&node.pin_path).unwrap();
    let mut pins: Vec<_> =
        pins.map(|pin| pin.unwrap().file_name().into_string().unwrap()).collect();
    pins.retain(|pin| pin != "program" && !pin.starts_with("link-"));
    pins.sort();
    let mut lines: Vec<_> = pins.iter().flat_map(|pin| describe_map(node, pin)).collect();
    // What the bytes mean, where no type says it.
    let outcomes =
        (0..OUTCOMES).filter_map(outcome_at).map(|it| it.map_or_else(Reason::label, |()| "hit"));
    lines.push(format!("outcomes: {}", Vec::from_iter(outcomes).join(" ")));
    let counting = Vec::from_iter((0..=255).cycle().take(size_of::<Lease>()));
    lines.push(format!(
        "seal of the bytes 0, 1, 2 and on: {}",
        Lease::read_from_bytes(&counting).unwrap().digest()
    ));

    let path = tools::workspace().join(format!("tests/layouts/{LAYOUT_VERSION}.txt"));
    let (known, found) = (fs::read_to_string(&path).unwrap_or_default(), lines.join("\n") + "\n");
    let cure = match LAYOUT_VERSION {
        ..=LAST_RELEASED => "is released: raise LAYOUT_VERSION, and migrate from it",
        _ => "is still open: save the lines above as its file",
    };
    assert!(known == found, "{found}\nThis differs from {}, which {cure}.", path.display());
}

fn describe_map(node: &Node, pin: &str) -> Vec<String> {
    let bpftool = |words: &str| {
        let mut command = node.host.tool("bpftool");
        let printed = run(command.arg("-j").args(words.split(' ')).current_dir(&node.pin_path));
        serde_json::from_str::<Value>(&printed).unwrap()
    };
    let map = bpftool(&format!("map show pinned {pin}"));
    let facts = ["type", "bytes_key", "bytes_value", "max_entries", "flags"]
        .map(|it| format!("{it} {}", map[it]));
    let mut lines = vec![format!("{pin}: {}", facts.join(", ").replace('"', ""))];
    // A queue has no types of its own, but the program's have every map's declaration.
    let types = bpftool("btf dump prog pinned program")["types"].take();
    let types = types.as_array().unwrap();
    let variable = types.iter().find(|it| it["kind"] == "VAR" && it["name"] == pin).unwrap();
    for member in with_id(types, &variable["type_id"])["members"].as_array().unwrap() {
        let pointee = &with_id(types, &member["type_id"])["type_id"];
        if let Some(part @ ("key" | "value")) = member["name"].as_str() {
            describe_type(types, pointee, format!("  {part}"), 0, &mut lines);
        }
    }
    lines
}

fn with_id<'a>(types: &'a [Value], id: &Value) -> &'a Value {
    types.iter().find(|it| it["id"] == *id).unwrap()
}

/// One line for each number, with its offset. An array stands as its first element.
fn describe_type(types: &[Value], id: &Value, path: String, offset: u64, lines: &mut Vec<String>) {
    let it = with_id(types, id);
    match it["kind"].as_str().unwrap() {
        "STRUCT" => {
            for member in it["members"].as_array().unwrap() {
                let path = format!("{path}.{}", member["name"].as_str().unwrap());
                let offset = offset + member["bits_offset"].as_u64().unwrap() / 8;
                describe_type(types, &member["type_id"], path, offset, lines);
            }
        }
        "ARRAY" => describe_type(
            types,
            &it["type_id"],
            format!("{path}[{}]", it["nr_elems"]),
            offset,
            lines,
        ),
        _ => lines.push(format!("{path}: {} at {offset}", it["name"].as_str().unwrap())),
    }
}
