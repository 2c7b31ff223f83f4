//! Where the programs are: those that `cargo xtask setup` unpacks, and the product.

use std::{
    env,
    path::{Path, PathBuf},
};

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the lab is inside the workspace")
}

/// A file or folder among the unpacked tools, such as `bookworm/usr/share/OVMF`.
pub fn file(relative: &str) -> PathBuf {
    let path = env::var_os("DHCP_LAB_TOOLS")
        .map_or(workspace().join("target/lab"), PathBuf::from)
        .join(relative);
    assert!(path.exists(), "{} is missing: run `cargo xtask setup`", path.display());
    path
}

pub fn tool(name: &str) -> PathBuf {
    file(&format!("bin/{name}"))
}

/// The `dhcp-fastpath` binary that was built with this program, or `$DHCP_LAB_BINARY`.
pub fn product() -> PathBuf {
    if let Some(path) = env::var_os("DHCP_LAB_BINARY") {
        return path.into();
    }
    let program = env::current_exe().unwrap();
    let found = program
        .ancestors()
        .skip(1)
        .take(2)
        .map(|dir| dir.join("dhcp-fastpath"))
        .find(|path| path.is_file());
    found.expect("dhcp-fastpath is not built: run `cargo xtask test`")
}

/// The last released `dhcp-fastpath`, which xtask builds on request.
pub fn released() -> PathBuf {
    let program = env::current_exe().unwrap();
    let mut places = program.ancestors().take(4).map(|dir| dir.join("released/dhcp-fastpath"));
    places.find(|path| path.is_file()).expect("the released commit is not built: use `cargo xtask`")
}

/// A number from the environment, such as a seed.
pub fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| {
        value.parse().unwrap_or_else(|_| panic!("{name} must be a number"))
    })
}
