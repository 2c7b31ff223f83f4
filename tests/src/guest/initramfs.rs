//! A guest's only file system: busybox, Debian's network tools, modules and `dhcp-fastpath`.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use dhcp_datapath::REFERENCE_PROGRAMS;

use crate::{Host, run, tools};

const NETWORK_TOOLS: [&str; 3] = ["bin/ip", "sbin/tc", "sbin/ethtool"];

/// Packs it in the folder of `host`. The guest loads `modules` in their order.
pub fn pack(host: &Host, modules: &[PathBuf]) -> PathBuf {
    let root = host.dir.join("initramfs");
    let add = |from: &Path, to: &Path| {
        let to = root.join(to.strip_prefix("/").unwrap_or(to));
        fs::create_dir_all(to.parent().unwrap()).unwrap();
        fs::copy(from, to).unwrap();
    };
    add(&tools::tool("busybox"), "bin/busybox".as_ref());
    add(&tools::product(), "bin/dhcp-fastpath".as_ref());
    for library in libraries(Command::new("ldd").arg(tools::product())) {
        add(&library, &library);
    }
    let debian = tools::file("bookworm");
    for file in NETWORK_TOOLS.iter().flat_map(|tool| with_libraries(&debian, tool)) {
        add(&file, &Path::new("debian").join(file.strip_prefix(&debian).unwrap()));
    }
    for (order, module) in modules.iter().enumerate() {
        add(module, &Path::new(&format!("modules/{order:02}")).join(module.file_name().unwrap()));
    }
    fs::write(root.join("reference.o"), REFERENCE_PROGRAMS).unwrap();
    fs::write(root.join("init"), include_str!("init.sh")).unwrap();
    fs::set_permissions(root.join("init"), fs::Permissions::from_mode(0o755)).unwrap();
    let pack = "find . | busybox cpio -o -H newc >../initramfs.cpio";
    run(host.command("sh").args(["-c", pack]).current_dir(&root));
    root.with_extension("cpio")
}

/// A program of the unpacked `tree`, and all that it needs from there.
fn with_libraries(tree: &Path, program: &str) -> Vec<PathBuf> {
    let loader = tree.join("lib/x86_64-linux-gnu/ld-linux-x86-64.so.2");
    let path = format!("{0}/lib/x86_64-linux-gnu:{0}/usr/lib/x86_64-linux-gnu", tree.display());
    let program = tree.join(program);
    let mut files =
        libraries(Command::new(loader).args(["--library-path", &path, "--list"]).arg(&program));
    files.retain(|file| file.starts_with(tree));
    files.push(program);
    files
}

fn libraries(list: &mut Command) -> Vec<PathBuf> {
    run(list).split_whitespace().filter(|word| word.starts_with('/')).map(PathBuf::from).collect()
}
