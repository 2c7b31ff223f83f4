//! A Kubernetes node: containerd, a kubelet, kube-proxy and BIRD, which `boot.sh` fences in and starts.

use std::{
    fs,
    path::{Path, PathBuf},
    thread,
};

use dhcp_lab::{Host, Lab, Process, SERVED, tools};
use serde_json::json;

use crate::{
    bgp,
    cgroups::{Cgroup, Made},
};

/// The names that xtask has written into the archives. The manifests must use the first.
const IMAGE: &str = concat!("registry.example.com/dhcp-fastpath:", env!("CARGO_PKG_VERSION"));
const PAUSE: &str = concat!("registry.example.com/busybox:", env!("CARGO_PKG_VERSION"));
/// Another tag of the same image, to update to.
pub const NEXT_TAG: &str = "next";
const LOG_LINES_SHOWN: usize = 60;

/// The cgroup namespace has its root where the process is when it is made, so joining comes first.
const JOIN_AND_BOOT: &str =
    r#"for entrance; do echo $$ >"$entrance" || exit; done; exec unshare --cgroup sh boot.sh"#;

pub struct Worker {
    pub host: Host,
    cgroup: Cgroup,
    kubeconfig: PathBuf,
    /// In this order, since the cgroup can go only after its processes.
    running: Option<(Process, Made)>,
}

impl Worker {
    /// A node that is switched off. It imports the images in `archives` when it boots.
    pub fn new(host: Host, parent: &Cgroup, kubeconfig: PathBuf, archives: &[&Path]) -> Self {
        let cgroup = parent.child(&host.name);
        let lines = archives.iter().map(|archive| format!("{}\n", archive.display()));
        host.write("archives", String::from_iter(lines));
        host.write("boot.sh", include_str!("boot.sh"));
        host.write("announce.sh", include_str!("announce.sh"));
        host.write("cgroups.fstab", cgroup.fstab());
        host.write("bird.conf", bgp::node_config(&host));
        configure_containerd(&host);
        configure_kubelet(&host);
        Self { host, cgroup, kubeconfig, running: None }
    }

    pub fn boot(&mut self) {
        let made = self.cgroup.make();
        let mut command = self.host.command("unshare");
        command.args(["--pid", "--uts", "--ipc", "--mount-proc", "--kill-child"]);
        command.args(["sh", "-c", JOIN_AND_BOOT, "sh"]).args(self.cgroup.entrances());
        // A proxy of the machine's, for one, would be out of reach.
        let path = command.get_envs().find_map(|(name, value)| value.filter(|_| name == "PATH"));
        let path = path.unwrap().to_owned();
        command.env_clear().env("PATH", path).env("KUBECONFIG", &self.kubeconfig);
        command.env("NODE", &self.host.name).env("ADDRESS", self.host.address.to_string());
        command.env("SERVED", SERVED.to_string()).env("IMAGE", IMAGE).env("NEXT_TAG", NEXT_TAG);
        self.running = Some((self.host.spawn("boot", &mut command), made));
    }

    /// As a power cut: nobody is told, and only the node's files are left.
    pub fn power_off(&mut self) {
        self.host.ip("link set eth0 down");
        self.running = None;
    }

    pub fn power_on_again(&mut self, lab: &Lab) {
        self.host = lab.recreate_server(&self.host);
        self.boot();
    }

    /// Whether the daemon's folder is on the node's own bpffs.
    pub fn has_pins(&self) -> bool {
        let (init, _) = self.running.as_ref().expect("the node is switched off");
        fs::exists(format!("/proc/{}/root/sys/fs/bpf/dhcp-fastpath", init.id())).unwrap()
    }

    pub fn is_running(&self) -> bool {
        self.running.as_ref().is_some_and(|(init, _)| init.is_running())
    }
}

impl Drop for Worker {
    /// The containers' logs lie deeper than the lab looks.
    fn drop(&mut self) {
        if thread::panicking() {
            print_logs(&self.host.dir.join("pods"));
        }
    }
}

fn print_logs(path: &Path) {
    if let Ok(entries) = fs::read_dir(path) {
        entries.flatten().for_each(|entry| print_logs(&entry.path()));
    } else if let Ok(text) = fs::read_to_string(path) {
        let lines: Vec<&str> = text.lines().collect();
        let tail = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
        eprintln!("\n── {} ──\n{}", path.display(), tail.join("\n"));
    }
}

fn configure_containerd(host: &Host) {
    let (dir, plugins) = (host.dir.display(), tools::file("bookworm/usr/lib/cni"));
    let config = format!(
        r#"version = 2
root = "{dir}/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE}"
restrict_oom_score_adj = true
disable_hugetlb_controller = true
# It would load its profile into the machine's kernel.
disable_apparmor = true
cni = {{ bin_dir = {plugins:?}, conf_dir = "{dir}/cni" }}
"#
    );
    host.write("containerd.toml", config);

    // The DaemonSet has no use for a pod network, but a node without one is never ready.
    let pods = format!("10.244.{}.0/24", host.address.octets()[3]);
    let ptp = json!({"type": "ptp", "ipam": {"type": "host-local", "subnet": pods}});
    fs::create_dir(host.dir.join("cni")).unwrap();
    let network = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [ptp]});
    host.write("cni/pods.conflist", network.to_string());
}

fn configure_kubelet(host: &Host) {
    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        // It checks the sysctls instead of setting them, and leaves cgroups to containerd.
        "protectKernelDefaults": true,
        "cgroupDriver": "cgroupfs",
        "cgroupsPerQOS": false,
        "enforceNodeAllocatable": [],
        "oomScoreAdj": 0,
        "featureGates": {"KubeletInUserNamespace": true},
        // The machine's memory, swap and disks are not its business.
        "failSwapOn": false,
        "evictionHard": {"memory.available": "0%", "nodefs.available": "0%", "imagefs.available": "0%"},
        "imageGCHighThresholdPercent": 100,
        "podLogsDir": host.dir.join("pods"),
        "volumePluginDir": host.dir.join("volume-plugins"),
        // Only the lab can reach it.
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        // Nothing answers there. The daemon looks no name up.
        "clusterDNS": ["10.96.0.10"],
        "resolvConf": "",
    });
    host.write("kubelet.json", format!("{config:#}"));
}
