//! Finds the variables that look like ours, and that no command reads.

use std::collections::BTreeSet;

use crate::text::Plain;

const PREFIX: &str = "DHCP_FASTPATH_";

/// A warning for each. It never shows a value, which may be a password.
pub fn misspelt(cli: &clap::Command) -> Vec<String> {
    let flags = cli.get_subcommands().flat_map(clap::Command::get_arguments);
    let known = BTreeSet::from_iter(
        flags.filter_map(|flag| flag.get_env()?.to_str()?.strip_prefix(PREFIX)),
    );
    let warn = |name: String| {
        let rest = name
            .strip_prefix(PREFIX)
            .filter(|rest| !known.contains(rest) && !is_of_a_service(rest))?;
        let distance = |known: &str| strsim::osa_distance(&rest.to_uppercase(), known);
        let nearest = known.iter().min_by_key(|known| distance(known));
        let cure = match nearest.filter(|known| distance(known) <= 1 + known.len() / 3) {
            Some(known) => format!("did you mean {PREFIX}{known}?"),
            None => "`--help` names the variable of each flag".into(),
        };
        Some(format!("{} is ignored, as no flag reads it; {cure}", Plain(&name)))
    };
    std::env::vars_os().filter_map(|(name, _)| warn(name.to_string_lossy().into())).collect()
}

/// Kubernetes sets these for each Service whose name starts with `dhcp-fastpath`.
fn is_of_a_service(rest: &str) -> bool {
    let words = Vec::from_iter(rest.split('_'));
    let marks = |pair: &[&str]| match pair {
        ["SERVICE", "HOST" | "PORT"] => true,
        ["PORT", number] => number.parse::<u16>().is_ok(),
        _ => false,
    };
    words.last() == Some(&"PORT") || words.windows(2).any(marks)
}
