//! deploy/chart: it says what the kustomize folders say, takes only right values, and works.

use std::collections::BTreeMap;

use clap::ValueEnum;
use dhcp_datapath::XdpMode;
use dhcp_lab::kubernetes::{Cluster, NAMESPACE, Pod, chart, helm, kustomize};
use dhcp_lab::*;
use serde_json::{Value, json};

use crate::{LONG, launch, settle, status};

/// By kind and name.
type Objects = BTreeMap<String, Value>;

fn parse(manifests: &str) -> Objects {
    let all: Vec<Value> = serde_saphyr::from_multiple(manifests).unwrap();
    let name = |it: &Value| format!("{}/{}", it["kind"], it["metadata"]["name"]).replace('"', "");
    all.into_iter().map(|object| (name(&object), object)).collect()
}

/// The chart's objects for the served address and `values`, or Helm's complaint.
fn render(host: &Host, values: &Value) -> Result<Objects, String> {
    let served = host.write("served.json", json!({"serverIP": SERVED}).to_string());
    let mut command = helm(host);
    command.args(["template", "any-name", "--namespace", NAMESPACE]).arg(chart());
    command.arg("-f").arg(served).arg("-f").arg(host.write("values.json", values.to_string()));
    let done = output(&mut command);
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if done.status.success() { Ok(parse(&text(done.stdout))) } else { Err(text(done.stderr)) }
}

/// Every value, at something other than its default.
fn all_values() -> Value {
    json!({
        "image": {"repository": "example.org/fast", "tag": "2", "digest": format!("sha256:{:064}", 0), "pullPolicy": "Always"},
        "imagePullSecrets": [{"name": "pull"}],
        "service": {"annotations": {"purelb.io/service-group": "dhcp"}},
        "extraServerIPs": [{"address": "198.18.19.5", "annotations": {"purelb.io/allow-local": "true"}}],
        "kea": {"namespace": "kea", "cluster": "main", "services": ["a", "b"], "api": ["https://kea:8000"]},
        "ipv6": {"serverIP": "2001:db8::10", "service": {"annotations": {"a": "b"}}, "kea": {"addresses": ["kea6"], "api": ["http://[::1]:8000"]}},
        "interfaces": ["bond0", "eth2"],
        "xdpMode": "tc",
        "shadow": true,
        "maxHold": 0,
        "maxLeases": 2_000_000,
        "extraArgs": ["--on-link"],
        "extraEnv": [{"name": "DHCP_FASTPATH_PIN_PATH", "value": "/sys/fs/bpf/other"}],
        "extraVolumes": [{"name": "ca", "secret": {"secretName": "ca"}}],
        "extraVolumeMounts": [{"name": "ca", "mountPath": "/ca"}],
        "resources": {"limits": {"memory": "1Gi"}},
        "nodeSelector": {"dhcp": "yes"},
        "affinity": {"nodeAffinity": {}},
        "tolerations": [{"key": "edge", "operator": "Exists"}],
        "priorityClassName": "high",
        "podLabels": {"team": "net"},
        "podAnnotations": {"note": "1"},
        "seccompProfile": {"type": "Localhost", "localhostProfile": "bpf.json"},
        "seLinuxOptions": {"type": "dhcp_t"},
        "monitoring": {"enabled": true, "labels": {"release": "main"}, "runbookURL": "https://example.org/help"},
    })
}

const DAEMONS: &str = "DaemonSet/dhcp-fastpath";

#[test]
fn the_chart_renders_the_same_objects_as_kustomize() {
    let lab = Lab::new();
    for (folder, values) in [
        ("base", json!({})),
        ("overlays/monitoring", json!({"monitoring": {"enabled": true}})),
        ("overlays/cri-o", json!({"seccompProfile": {"type": "Unconfined"}})),
        (
            "overlays/dual-stack",
            json!({"ipv6": {"serverIP": "2001:db8:200::10", "kea": {"addresses": ["2001:db8:19::11", "2001:db8:19::12"]}}}),
        ),
        ("detach", json!({"detach": true})),
    ] {
        let mut text = kustomize(&lab.router, folder);
        let mut charts = render(&lab.router, &values).unwrap();
        // A change of settings rolls the pods by a hash: in a name there, and in an annotation here.
        if let Some(daemons) = charts.get_mut(DAEMONS) {
            let pod = daemons["spec"]["template"]["metadata"].as_object_mut().unwrap();
            assert_eq!(pod.remove("annotations").unwrap().as_object().unwrap().len(), 1);
            let container = &parse(&text)[DAEMONS]["spec"]["template"]["spec"]["containers"][0];
            let hashed = container["envFrom"][0]["configMapRef"]["name"].as_str().unwrap();
            text = text.replace(hashed, "dhcp-fastpath");
        }
        let folders = parse(&text);

        assert!(!folders.is_empty());
        assert_eq!(Vec::from_iter(charts.keys()), Vec::from_iter(folders.keys()), "{folder}");
        for (name, object) in &folders {
            assert_eq!(&charts[name], object, "{name} of {folder}");
        }
    }
}

#[test]
fn the_charts_schema_refuses_typos_and_wrong_values() {
    let lab = Lab::new();
    for (values, named) in [
        (json!({"serverIp": "198.18.200.10"}), "serverIp"),
        (json!({"serverIP": ""}), "serverIP"),
        (json!({"serverIP": "198.18.200.256"}), "serverIP"),
        (json!({"serverIP": "2001:db8::1"}), "serverIP"),
        (json!({"extraServerIPs": ["198.18.19.5"]}), "extraServerIPs"),
        (json!({"extraServerIPs": [{"address": SERVED}]}), "an address twice"),
        (json!({"ipv6": {"serverIP": SERVED, "kea": {"addresses": ["kea"]}}}), "serverIP"),
        (json!({"ipv6": {"serverIP": "2001:db8::1"}}), "ipv6.kea.addresses"),
        (json!({"image": {"tags": "1"}}), "tags"),
        (json!({"image": {"tag": 1.10}}), "tag"),
        (json!({"kea": {"address": ["kea"]}}), "address"),
        (json!({"kea": {"api": ["kea:8000"]}}), "api"),
        (json!({"kea": {"api": ["http://user:secret@kea:8000"]}}), "api"),
        (json!({"kea": {"addresses": ["kea"], "services": ["kea"]}}), "not both"),
        (json!({"interfaces": "eth0"}), "interfaces"),
        (json!({"xdpMode": "skb"}), "xdpMode"),
        (json!({"shadow": "yes"}), "shadow"),
        (json!({"maxHold": 3600}), "maxHold"),
        (json!({"maxLeases": 0}), "maxLeases"),
        (json!({"extraEnv": [{"name": "A", "value": 1}]}), "extraEnv"),
        (json!({"resources": {"limit": {}}}), "limit"),
        (json!({"resources": {"limits": {"memory": "1GB"}}}), "memory"),
        (json!({"tolerations": [{"effect": "NoSchedul"}]}), "effect"),
        (json!({"monitoring": {"enable": true}}), "enable"),
    ] {
        let complaint = render(&lab.router, &values).expect_err(&values.to_string());
        assert!(complaint.contains(named), "{values}: {complaint}");
    }
    for mode in XdpMode::value_variants() {
        render(&lab.router, &json!({"xdpMode": mode})).unwrap();
    }
}

#[test]
fn each_of_the_charts_values_has_an_effect() {
    let lab = Lab::new();
    let (values, defaults) = (all_values(), render(&lab.router, &json!({})).unwrap());
    for (name, value) in values.as_object().unwrap() {
        assert!(render(&lab.router, &json!({name: value})).unwrap() != defaults, "{name}");
    }

    let objects = render(&lab.router, &values).unwrap();
    let settings = json!({
        "DHCP_FASTPATH_SERVER_IP": "198.18.200.10,198.18.19.5,2001:db8::10",
        "DHCP_FASTPATH_KEA6": "kea6",
        "DHCP_FASTPATH_KEA6_API": "http://[::1]:8000",
        "DHCP_FASTPATH_NAMESPACE": "kea",
        "DHCP_FASTPATH_CLUSTER": "main",
        "DHCP_FASTPATH_KEA_SERVICE": "a,b",
        "DHCP_FASTPATH_KEA_API": "https://kea:8000",
        "DHCP_FASTPATH_INTERFACE": "bond0,eth2",
        "DHCP_FASTPATH_XDP_MODE": "tc",
        "DHCP_FASTPATH_SHADOW": "true",
        "DHCP_FASTPATH_MAX_HOLD": "0",
        "DHCP_FASTPATH_MAX_LEASES": "2000000",
    });
    assert_eq!(objects["ConfigMap/dhcp-fastpath"]["data"], settings);
    let help = run(lab.router.command(tools::product()).args(["run", "--help"]));
    for name in settings.as_object().unwrap().keys() {
        assert!(help.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').any(|it| it == name));
    }
    let annotations =
        json!({"purelb.io/addresses": "198.18.19.5", "purelb.io/allow-local": "true"});
    assert_eq!(
        objects["Service/dhcp-fastpath-198-18-19-5"]["metadata"]["annotations"],
        annotations
    );
    let alerts = objects["PrometheusRule/dhcp-fastpath"].to_string();
    assert!(alerts.contains("https://example.org/help#kea-is-down") && !alerts.contains(".md"));

    let by_address = render(&lab.router, &json!({"kea": {"addresses": ["a", "b"]}})).unwrap();
    assert_eq!(by_address["ConfigMap/dhcp-fastpath"]["data"]["DHCP_FASTPATH_KEA"], "a,b");
    assert_ne!(by_address[DAEMONS], defaults[DAEMONS], "new settings would not roll the pods");
}

#[test]
fn a_release_of_any_name_works_in_any_namespace_beside_another() {
    let lab = Lab::new();
    let mut cluster = Cluster::with_service_ranges(&lab, "10.96.0.0/24,fd00:96::/112");
    let kea = Kea::start(&lab, site::config(LONG));
    cluster.install_site("v1alpha1");
    cluster.report_kea(&[&kea], true);
    let kinds = [("PodMonitor", "podmonitors"), ("PrometheusRule", "prometheusrules")];
    cluster.define("monitoring.coreos.com", "v1", &kinds);
    cluster.kubectl(&["create", "namespace", "kea"]);
    let values = cluster.host.write("values.json", all_values().to_string());
    let served = format!("--set=serverIP={SERVED}");
    run(cluster.helm().args(["install", "other", &served, "-f"]).arg(values).arg(chart()));

    cluster.kubectl(&["create", "namespace", "edge"]);
    cluster.namespace = "edge";
    cluster.install_chart("site-a", &[&format!("kea.namespace={NAMESPACE}")]);
    let mut nodes = [Node::new(&lab), Node::new(&lab)];
    let endpoints = nodes.iter().map(|node| json!({"addresses": [node.host.address]}));
    cluster.report_endpoints("dhcp-fastpath", Value::from_iter(endpoints), json!([]));
    for node in &mut nodes {
        let pod = Pod::new(&cluster, node);
        launch(node, &pod);
    }

    nodes.iter().for_each(Node::wait_until_in_touch);
    settle(&nodes[0], &Client::new(1));
    assert!(!status(&nodes[0]).contains("not allowed"));
    let account = cluster.kubeconfig("account", &cluster.url(), &cluster.token());
    run(nodes[0].cli("bypass").args(["on", "--all"]).env("KUBECONFIG", account));
    assert_eq!(nodes[1].status()["bypass"], true);

    cluster.install_chart("site-a", &["maxHold=8h"]);
    assert_eq!(cluster.get("configmap/dhcp-fastpath-orders")["data"]["bypass"], "on");
}
