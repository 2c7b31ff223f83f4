//! cargo-deny and actionlint: from conda-forge, else their official releases.

use std::path::Path;

use anyhow::Result;

use super::{conda, link, release};

const CARGO_DENY: &str = "0.19.0";
const ACTIONLINT: &str = "1.7.12";

pub fn fetch(tools: &Path) -> Result<()> {
    let prefix = tools.join("linters");
    if conda::available() {
        let packages = [format!("cargo-deny={CARGO_DENY}"), format!("actionlint={ACTIONLINT}")];
        conda::unpack(&prefix, &packages.each_ref().map(String::as_str))?;
        let mut names = ["cargo-deny", "actionlint"].into_iter();
        return names.try_for_each(|name| link(tools, name, &prefix.join("bin").join(name)));
    }
    let folder = format!("cargo-deny-{CARGO_DENY}-x86_64-unknown-linux-musl");
    let releases = [
        (
            "cargo-deny",
            format!("EmbarkStudios/cargo-deny/releases/download/{CARGO_DENY}/{folder}"),
            format!("{folder}/cargo-deny"),
        ),
        (
            "actionlint",
            format!(
                "rhysd/actionlint/releases/download/v{ACTIONLINT}/actionlint_{ACTIONLINT}_linux_amd64"
            ),
            "actionlint".into(),
        ),
    ];
    releases.into_iter().try_for_each(|(name, path, member)| {
        let url = format!("https://github.com/{path}.tar.gz");
        link(tools, name, &release::download(&prefix, name, &url, Some(&member))?)
    })
}
