//! The checks that need tools beyond Rust's own.

use std::process::Command;

use anyhow::Result;

use crate::{
    setup,
    shell::{self, progress},
};

pub fn run() -> Result<()> {
    let tool = |name: &str| {
        let mut command = Command::new(setup::tools_dir().join("bin").join(name));
        command.current_dir(shell::workspace());
        command
    };
    progress("Checking the dependencies against deny.toml");
    shell::run(tool("cargo-deny").args(["--locked", "check", "licenses", "sources", "bans"]))?;
    progress("Checking the GitHub workflow");
    shell::run(tool("actionlint").arg(".github/workflows/ci.yml"))
}
