//! The shell that `--keep` ends in.

use dhcp_lab::{SERVED, kubernetes::chart};

use crate::{
    rig::{RELEASE, Rig},
    worker::NEXT_TAG,
};

pub fn open(rig: &Rig) {
    let Rig { lab, cluster, keas, workers, .. } = rig;
    let peers = keas.each_ref().map(|kea| kea.id().map_or("(dead)".into(), |id| id.to_string()));
    println!(
        "
The clients go on renewing, and three minutes after the install they can outlast an outage.
This shell is on the router; leaving it removes the cluster. Try:

  kubectl get nodes,pods -o wide
  kubectl exec daemonset/dhcp-fastpath -- dhcp-fastpath status
  kubectl exec daemonset/dhcp-fastpath -- dhcp-fastpath trace --count 10
  helm upgrade {RELEASE} {3} --reuse-values --set image.tag={NEXT_TAG}    # a rolling update
  ip route show {SERVED}
  birdc -s bird.ctl show protocols
  kill -STOP {0}    # Kea hangs, until kill -CONT
  nsenter --net={1} ip link    # the first node
  tail {2}/*/*.log
",
        peers.join(" "),
        workers[0].host.netns_path(),
        lab.dir().display(),
        chart().display(),
    );
    let mut shell = lab.router.command("bash");
    shell.args(["--norc", "-i"]).env("PS1", "router# ").env("HOME", &lab.router.dir);
    shell.env("KUBECONFIG", cluster.admin_kubeconfig()).status().expect("cannot start bash");
}
