//! What the lab's API server lacks to run pods: the real controller manager and scheduler.

use dhcp_lab::{
    Process,
    kubernetes::{Cluster, PORT},
};
use serde_json::json;

pub fn start(cluster: &Cluster) -> [Process; 2] {
    // Pods reach the API through this Service, whose endpoints the lab's API server does not keep.
    cluster.apply(json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": "kubernetes", "namespace": "default", "labels": {"kubernetes.io/service-name": "kubernetes"}},
        "addressType": "IPv4",
        "endpoints": [{"addresses": [cluster.host.address]}],
        "ports": [{"name": "https", "port": PORT}],
    }));
    let program = |name: &str| {
        let mut command = cluster.host.tool(name);
        command.arg("--kubeconfig").arg(cluster.admin_kubeconfig());
        command.args(["--leader-elect=false", "--secure-port=0"]);
        command
    };
    let mut controllers = program("kube-controller-manager");
    controllers.arg("--root-ca-file").arg(cluster.certificate());
    // It would make the default folder on the machine.
    controllers.arg("--flex-volume-plugin-dir").arg(cluster.host.dir.join("volume-plugins"));
    [
        cluster.host.spawn("controllers", &mut controllers),
        cluster.host.spawn("scheduler", &mut program("kube-scheduler")),
    ]
}
