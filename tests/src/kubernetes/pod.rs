//! The DaemonSet's container on one node, as a kubelet would run it: its arguments, environment,
//! volumes, ServiceAccount and capabilities, in a read-only root. It has no seccomp filter.

use std::{
    fs,
    net::{IpAddr, Ipv4Addr},
    path::{Path, PathBuf},
    process::Command,
};

use nix::mount::{MsFlags, mount};
use serde_json::Value;

use super::{Cluster, PORT};
use crate::{
    Host, Node,
    lab::{bind, mount_new, remount},
    run, sys, tools,
};

const PROGRAM: &str = "usr/bin/dhcp-fastpath";
const SERVICE_ACCOUNT: &str = "var/run/secrets/kubernetes.io/serviceaccount";

/// Stands for [`Pod::host_ip`] in the environment, until the container starts.
const HOST_IP: &str = "<status.hostIP>";

pub struct Pod {
    /// The node's primary address. At first it is 0.0.0.0, since the lab probes a node on its
    /// loopback, and its siblings use its address.
    pub host_ip: IpAddr,
    host: Host,
    root: PathBuf,
    words: Vec<String>,
    environment: Vec<(String, String)>,
    capabilities: Vec<u8>,
}

impl Pod {
    /// With the binary under test, and this machine's libraries.
    pub fn new(cluster: &Cluster, node: &Node) -> Self {
        let root = new_root(node);
        for libraries in ["lib", "lib64", "usr/lib"].map(Path::new) {
            if Path::new("/").join(libraries).exists() {
                bind(&Path::new("/").join(libraries), &root.join(libraries), MsFlags::MS_RDONLY);
            }
        }
        bind(&tools::product(), &root.join(PROGRAM), MsFlags::MS_RDONLY);
        Self::assemble(cluster, node, root, format!("/{PROGRAM}"))
    }

    /// With nothing but the contents of an OCI archive.
    pub fn from_image(cluster: &Cluster, node: &Node, archive: &Path) -> Self {
        let (root, layout) = (new_root(node), node.host.dir.join("layout"));
        let unpack = |archive: &Path, to: &Path| {
            fs::create_dir_all(to).unwrap();
            run(Command::new("tar").arg("-xf").arg(archive).arg("-C").arg(to));
        };
        unpack(archive, &layout);
        let read = |path| serde_json::from_slice::<Value>(&fs::read(path).unwrap()).unwrap();
        let blob = |descriptor: &Value| {
            layout.join("blobs").join(text(&descriptor["digest"]).replace(':', "/"))
        };
        let manifest = read(blob(&read(layout.join("index.json"))["manifests"][0]));
        items(&manifest["layers"]).for_each(|layer| unpack(&blob(layer), &root));
        let entry = text(&read(blob(&manifest["config"]))["config"]["Entrypoint"][0]);
        Self::assemble(cluster, node, root, entry)
    }

    fn assemble(cluster: &Cluster, node: &Node, root: PathBuf, entry: String) -> Self {
        let spec = cluster.get("daemonset/dhcp-fastpath")["spec"]["template"]["spec"].take();
        let container = &spec["containers"][0];
        let security = &container["securityContext"];
        assert!(spec["hostNetwork"] == true && security["privileged"].is_null());
        assert!(
            security["readOnlyRootFilesystem"] == true
                && security["capabilities"]["drop"][0] == "ALL"
        );

        let account = root.join(SERVICE_ACCOUNT);
        fs::create_dir_all(&account).unwrap();
        let token = cluster.kubectl(&["create", "token", &text(&spec["serviceAccountName"])]);
        fs::write(account.join("token"), token.trim()).unwrap();
        fs::write(account.join("namespace"), cluster.namespace).unwrap();
        fs::copy(cluster.certificate(), account.join("ca.crt")).unwrap();

        for kind in ["proc", "sysfs"] {
            let path = root.join(kind.trim_end_matches("fs"));
            fs::create_dir_all(&path).unwrap();
            node.host
                .enter(|| mount(Some(kind), &path, Some(kind), MsFlags::empty(), None::<&str>))
                .unwrap();
            remount(&path, MsFlags::MS_RDONLY);
        }
        // Every container runtime supplies these, and a static binary seeds its hashes from them.
        for device in ["dev/null", "dev/random", "dev/urandom"] {
            bind(&Path::new("/").join(device), &root.join(device), MsFlags::empty());
        }
        for wanted in items(&container["volumeMounts"]) {
            let volume =
                items(&spec["volumes"]).find(|volume| volume["name"] == wanted["name"]).unwrap();
            let source = match volume["hostPath"]["path"].as_str() {
                Some("/sys/fs/bpf") => node.pin_path.parent().unwrap().to_owned(),
                Some(other) => panic!("the lab's nodes have no {other}"),
                None => node.host.dir.join(text(&volume["name"])),
            };
            fs::create_dir_all(&source).unwrap();
            bind(&source, &root.join(&text(&wanted["mountPath"])[1..]), MsFlags::empty());
        }
        remount(&root, MsFlags::MS_RDONLY);

        Self {
            host_ip: Ipv4Addr::UNSPECIFIED.into(),
            host: node.host.clone(),
            root,
            words: [entry].into_iter().chain(items(&container["args"]).map(text)).collect(),
            environment: environment(cluster, container),
            capabilities: items(&security["capabilities"]["add"]).map(capability).collect(),
        }
    }

    /// Starts the container anew, with the volumes as it left them. See [`Node::launch`].
    pub fn command(&self) -> Command {
        let mut command = self.host.command(&self.words[0]);
        command.args(&self.words[1..]).args(["--interface", self.host.interface]);
        command.env_clear();
        for (name, value) in &self.environment {
            command.env(name, value.replace(HOST_IP, &self.host_ip.to_string()));
        }
        sys::contain(&mut command, &self.root, self.capabilities.clone());
        command
    }
}

fn environment(cluster: &Cluster, container: &Value) -> Vec<(String, String)> {
    let mut all = vec![
        ("KUBERNETES_SERVICE_HOST".to_owned(), cluster.host.address.to_string()),
        ("KUBERNETES_SERVICE_PORT".to_owned(), PORT.to_string()),
    ];
    for source in items(&container["envFrom"]) {
        let map = cluster.get(&format!("configmap/{}", text(&source["configMapRef"]["name"])));
        all.extend(
            map["data"]
                .as_object()
                .unwrap()
                .iter()
                .map(|(name, value)| (name.clone(), text(value))),
        );
    }
    for variable in items(&container["env"]) {
        let value = match variable["valueFrom"]["fieldRef"]["fieldPath"].as_str() {
            Some("status.hostIP") => HOST_IP.to_owned(),
            Some(other) => panic!("the lab's pods have no {other}"),
            None => all.iter().fold(text(&variable["value"]), |value, (name, earlier)| {
                value.replace(&format!("$({name})"), earlier)
            }),
        };
        all.push((text(&variable["name"]), value));
    }
    all
}

/// The numbers of linux/capability.h.
fn capability(name: &Value) -> u8 {
    match text(name).as_str() {
        "NET_BIND_SERVICE" => 10,
        "NET_ADMIN" => 12,
        "NET_RAW" => 13,
        "PERFMON" => 38,
        "BPF" => 39,
        other => panic!("the DaemonSet should not need {other}"),
    }
}

fn new_root(node: &Node) -> PathBuf {
    let root = node.host.dir.join("root");
    mount_new("tmpfs", &root);
    root
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text")).to_owned()
}
