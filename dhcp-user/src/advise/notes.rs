//! What the forecast takes for granted, and what else to see to before a node can work.

use std::net::IpAddr;

use serde_json::Value;

use super::access;
use super::command::Given;
use super::compiled::{Advised, Compiled};
use super::scopes::{Kind, list, text};
use crate::kea_file::KeaFile;
use crate::text::count;

pub fn of(file: &KeaFile, compiled: &Compiled<impl Advised>, given: &Given<'_>) -> Vec<String> {
    let (config, site) = (&compiled.running, &compiled.site);
    let (mut notes, flag) = (Vec::new(), given.api_flag());
    if let [(written, found), others @ ..] = &file.moved_includes[..] {
        let mut note = format!("There is no {written} here, so {found} was read in its place.");
        if !others.is_empty() {
            note += &format!(" The same goes for {}.", count(others.len(), "other include"));
        }
        notes.push(note);
    }
    if !file.is_running_config && !list(&config["config-control"]["config-databases"]).is_empty() {
        notes.push(format!("Part of the config is in a database, which only {flag} shows."));
    }
    if compiled.hides_data {
        notes.push(
            "The forecast is for Kea 2.6, which hides the data of option 43 and other containers from a node. Other versions show more, and --kea-api tells for yours."
                .into(),
        );
    }
    if given.remote_api().is_none() {
        notes.extend(how_to_reach_the_api(config, flag));
    }
    let mut links = compiled.each(Kind::Subnet).chain(compiled.each(Kind::Network));
    if links.any(|(_, settings)| !text(&settings["interface"]).is_empty()) {
        notes.push(
            "Some subnets are on Kea's own links. Clients that Kea hears directly pass no node, and gain nothing: put them behind a relay."
                .into(),
        );
    }
    notes.extend(site.notes());
    notes
}

fn how_to_reach_the_api(config: &Value, flag: &str) -> Option<String> {
    let Some(socket) = access::http_socket(config) else {
        return Some(format!(
            "A node reads Kea over HTTP, on port 8000 unless {flag} says otherwise. Let it reach kea-ctrl-agent, or from Kea 3.0 on an entry of type http in control-sockets, and set a password there.",
        ));
    };
    let address = text(&socket["socket-address"]).parse::<IpAddr>().ok();
    address.is_none_or(|address| address.is_loopback()).then(||
        "Kea's HTTP control socket listens on loopback only. Give it a socket-address that a node can reach, and a password.".into(),
    )
}
