//! A real etcd and kube-apiserver. There are no controllers and no kubelet: tests write the
//! EndpointSlices, and a [`Pod`] runs the DaemonSet's container.

mod pod;

use std::{net::Ipv4Addr, path::PathBuf, process::Command};

use serde_json::{Value, json};

use crate::{Host, Kea, Lab, Process, SERVED, run, tools, wait_until};
pub use pod::Pod;

pub const NAMESPACE: &str = "dhcp-system";
const ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 19, 41);
pub const PORT: u16 = 6443;
const ADMIN_TOKEN: &str = "lab-admin";

pub fn chart() -> PathBuf {
    tools::workspace().join("deploy/chart")
}

/// Helm, with nothing of the user's own settings.
pub fn helm(host: &Host) -> Command {
    let mut command = host.tool("helm");
    command.env_clear().env("HOME", &host.dir);
    command
}

/// The manifests that a folder of deploy/ stands for.
#[track_caller]
pub fn kustomize(host: &Host, folder: &str) -> String {
    run(host.tool("kustomize").arg("build").arg(tools::workspace().join("deploy").join(folder)))
}

pub struct Cluster {
    pub host: Host,
    /// The one that kubectl, Helm and new pods work in.
    pub namespace: &'static str,
    service_ranges: &'static str,
    api_server: Option<Process>,
    _etcd: Process,
}

impl Cluster {
    pub fn start(lab: &Lab) -> Self {
        Self::with_service_ranges(lab, "10.96.0.0/24")
    }

    /// The family of the first range is that of a Service that asks for none.
    pub fn with_service_ranges(lab: &Lab, service_ranges: &'static str) -> Self {
        let host = lab.server("api", ADDRESS);
        let etcd =
            host.spawn("etcd", host.tool("etcd").args(["--data-dir=etcd", "--log-level=warn"]));
        host.run("openssl ecparam -name prime256v1 -genkey -noout -out accounts.key");
        host.write("tokens.csv", format!("{ADMIN_TOKEN},admin,admin,system:masters\n"));
        let mut cluster =
            Self { host, namespace: NAMESPACE, service_ranges, api_server: None, _etcd: etcd };
        cluster.restart();
        cluster.kubectl(&["create", "namespace", NAMESPACE]);
        cluster
    }

    pub fn api_server(&self) -> &Process {
        self.api_server.as_ref().expect("the API server is not running")
    }

    pub fn kill(&mut self) {
        self.api_server = None;
    }

    pub fn restart(&mut self) {
        self.kill();
        let mut command = self.host.tool("kube-apiserver");
        command.arg(format!("--advertise-address={}", self.host.address)).args([
            "--etcd-servers=http://127.0.0.1:2379",
            "--endpoint-reconciler-type=none",
            "--cert-dir=.",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://lab.invalid",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--kubelet-preferred-address-types=InternalIP",
        ]);
        command.arg(format!("--service-cluster-ip-range={}", self.service_ranges));
        self.api_server = Some(self.host.spawn("apiserver", &mut command));
        wait_until("the API server to be ready", || {
            assert!(self.api_server().is_running(), "the API server refused to start");
            crate::output(self.command().args(["get", "--raw=/readyz"])).status.success()
        });
    }

    pub fn url(&self) -> String {
        format!("https://{}:{PORT}", self.host.address)
    }

    pub fn certificate(&self) -> PathBuf {
        self.host.dir.join("apiserver.crt")
    }

    /// Writes a kubeconfig for `token` at `server`.
    pub fn kubeconfig(&self, name: &str, server: &str, token: &str) -> PathBuf {
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": {"server": server, "certificate-authority": self.certificate()}}],
            "users": [{"name": "lab", "user": {"token": Some(token).filter(|token| !token.is_empty())}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab", "namespace": self.namespace}}],
            "current-context": "lab",
        });
        // Running programs read it, and must never find it half written.
        let path = self.host.dir.join(format!("{name}.kubeconfig"));
        std::fs::rename(self.host.write("draft", config.to_string()), &path).unwrap();
        path
    }

    pub fn admin_kubeconfig(&self) -> PathBuf {
        self.kubeconfig("admin", &self.url(), ADMIN_TOKEN)
    }

    /// A token of the ServiceAccount in deploy/.
    pub fn token(&self) -> String {
        self.kubectl(&["create", "token", "dhcp-fastpath"]).trim().to_owned()
    }

    /// kubectl, as the administrator.
    pub fn command(&self) -> Command {
        let mut command = self.host.tool("kubectl");
        command.env("HOME", &self.host.dir).env("KUBECONFIG", self.admin_kubeconfig());
        command
    }

    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> String {
        run(self.command().args(args))
    }

    /// Watches a kind of the operator's, which has an object, until the server ends the watch.
    pub fn watch(&self, plural: &str) -> Process {
        let path = format!("--raw=/apis/kea.unkin.net/v1alpha1/{plural}?watch=1&resourceVersion=0");
        let watch = self.host.spawn("watch", self.command().args(["get", &path]));
        watch.wait_for_log("ADDED");
        watch
    }

    #[track_caller]
    pub fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.kubectl(&["get", what, "--output=json"])).unwrap()
    }

    /// Applies manifests on the server's side, with strict validation.
    #[track_caller]
    pub fn apply(&self, manifests: impl ToString) {
        let file = self.host.write("apply.yaml", manifests.to_string());
        let flags = ["apply", "--server-side", "--force-conflicts", "--validate=strict", "-f"];
        run(self.command().args(flags).arg(file));
    }

    #[track_caller]
    pub fn patch(&self, object: &str, patch: Value) {
        self.kubectl(&["patch", object, "--type=merge", "--patch", &patch.to_string()]);
    }

    /// Applies a folder of deploy/, such as `base`.
    #[track_caller]
    pub fn deploy(&self, folder: &str) {
        self.apply(kustomize(&self.host, folder));
    }

    /// Helm, as the administrator.
    pub fn helm(&self) -> Command {
        let mut command = helm(&self.host);
        command.env("KUBECONFIG", self.admin_kubeconfig());
        command
    }

    /// Installs or upgrades deploy/chart for the served address. Values that were set before stay.
    #[track_caller]
    pub fn install_chart(&self, release: &str, values: &[&str]) {
        let mut command = self.helm();
        command.args(["upgrade", "--install", "--reuse-values", release]).arg(chart());
        command.arg(format!("--set=serverIP={SERVED}"));
        run(command.args(values.iter().map(|value| format!("--set={value}"))));
    }

    /// Defines kinds that accept any field, given as kind and plural.
    pub fn define(&self, group: &str, version: &str, kinds: &[(&str, &str)]) {
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let definition = |(kind, plural): &(&str, &str)| {
            json!({
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": format!("{plural}.{group}")},
                "spec": {
                    "group": group,
                    "scope": "Namespaced",
                    "names": {"kind": kind, "plural": plural},
                    "versions": [{"name": version, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
                },
            })
        };
        self.apply(json!({"apiVersion": "v1", "kind": "List", "items": Value::from_iter(kinds.iter().map(definition))}));
        // `kubectl wait` can fail on an object that has no conditions yet.
        let is_established = |definition: &Value| {
            let mut conditions =
                definition["status"]["conditions"].as_array().into_iter().flatten();
            conditions.any(|each| each["type"] == "Established" && each["status"] == "True")
        };
        wait_until("the kinds to be established", || {
            self.get("crd")["items"].as_array().unwrap().iter().all(is_established)
        });
    }

    /// Installs the operator's kinds in `version`, the reference site, and the KeaCluster's Service.
    pub fn install_site(&self, version: &str) {
        let kinds = [
            ("KeaSubnet", "keasubnets"),
            ("KeaClientClass", "keaclientclasses"),
            ("KeaCluster", "keaclusters"),
            ("KeaAPI", "keaapis"),
        ];
        self.define("kea.unkin.net", version, &kinds);
        let site = std::fs::read_to_string(crate::site::manifests()).unwrap();
        self.apply(site.replace("/v1alpha1", &format!("/{version}")));
        let owner = self.get("keacluster/kea");
        self.apply(json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": "kea-peers", "ownerReferences": [
                {"apiVersion": owner["apiVersion"], "kind": "KeaCluster", "name": "kea", "uid": owner["metadata"]["uid"]},
            ]},
            "spec": {"clusterIP": "None", "publishNotReadyAddresses": true},
        }));
    }

    /// Reports Kea's pods as the EndpointSlice controller would: behind this Service, `ready` is
    /// always true.
    pub fn report_kea(&self, pods: &[&Kea], serving: bool) {
        let endpoint = |kea: &&Kea| json!({"addresses": [kea.host.address], "conditions": {"ready": true, "serving": serving}});
        self.report_endpoints("kea-peers", pods.iter().map(endpoint).collect(), json!([]));
    }

    pub fn report_endpoints(&self, service: &str, endpoints: Value, ports: Value) {
        self.apply(json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": service, "labels": {"kubernetes.io/service-name": service}},
            "addressType": "IPv4",
            "endpoints": endpoints,
            "ports": ports,
        }));
    }

    /// The notes of the Events on the object called `name` that have this reason.
    pub fn events(&self, name: &str, reason: &str) -> Vec<String> {
        let events = self.get("events.events.k8s.io");
        let events = events["items"].as_array().unwrap().iter();
        let events =
            events.filter(|event| event["regarding"]["name"] == name && event["reason"] == reason);
        events.map(|event| event["note"].as_str().unwrap().to_owned()).collect()
    }
}
