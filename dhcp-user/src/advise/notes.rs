//! What the forecast takes for granted, and what else to see to before a node can work.

use std::net::IpAddr;

use super::access;
use super::command::Given;
use super::compiled::Compiled;
use super::scopes::{Kind, list, text};
use crate::kea_file::KeaFile;
use crate::text::count;

pub fn of(file: &KeaFile, compiled: &Compiled, given: &Given<'_>) -> Vec<String> {
    let (dhcp4, site) = (&compiled.running, &compiled.site);
    let mut notes = Vec::new();
    if let [(written, found), others @ ..] = &file.moved_includes[..] {
        let mut note = format!("There is no {written} here, so {found} was read in its place.");
        if !others.is_empty() {
            note += &format!(" The same goes for {}.", count(others.len(), "other include"));
        }
        notes.push(note);
    }
    if !file.is_running_config && !list(&dhcp4["config-control"]["config-databases"]).is_empty() {
        notes.push("Part of the config is in a database, which only --kea-api shows.".into());
    }
    if compiled.hides_data {
        notes.push(
            "The forecast is for Kea 2.6, which hides the data of option 43 and other containers from a node. Other versions show more, and --kea-api tells for yours."
                .into(),
        );
    }
    if given.remote_api().is_none() {
        notes.extend(how_to_reach_the_api(compiled).map(String::from));
    }
    let mut links = compiled.each(Kind::Subnet).chain(compiled.each(Kind::Network));
    if links.any(|(_, settings)| !text(&settings["interface"]).is_empty()) {
        notes.push(
            "Some subnets are on Kea's own links. Clients that Kea hears directly pass no node, and gain nothing: put them behind a relay."
                .into(),
        );
    }
    notes.extend(site.exceptions.iter().take(10).map(|exception| format!("{exception}.")));
    if site.stashes_agent_options {
        notes.push("stash-agent-options has no effect behind a node.".into());
    }
    notes.extend(site.hidden_subnets.iter().take(10).map(|prefix| {
        format!(
            "Behind a node, Kea would serve the clients of {prefix} from a subnet around it. Give the inner one the lower id."
        )
    }));
    notes
}

fn how_to_reach_the_api(compiled: &Compiled) -> Option<&'static str> {
    let Some(socket) = access::http_socket(&compiled.running) else {
        return Some(
            "A node reads Kea over HTTP, on port 8000 unless --kea-api says otherwise. Let it reach kea-ctrl-agent, or from Kea 3.0 on an entry of type http in control-sockets, and set a password there.",
        );
    };
    let address = text(&socket["socket-address"]).parse::<IpAddr>().ok();
    address.is_none_or(|address| address.is_loopback()).then_some(
        "Kea's HTTP control socket listens on loopback only. Give it a socket-address that a node can reach, and a password.",
    )
}
