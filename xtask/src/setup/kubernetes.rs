//! A real API server and its companions: from PATH, else conda-forge, else their official releases.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{conda, link, release};
use crate::shell;

const SERVER: &str = "kubernetes-server=1.34";
const ETCD: &str = "v3.6.4";
const HELM: &str = "4.2.0";
const KUBERNETES: &str = "v1.34.1";
const KUSTOMIZE: &str = "v5.7.1";

pub fn fetch_api(tools: &Path) -> Result<()> {
    let programs = ["etcd", "kube-apiserver", "kube-proxy", "kubectl", "kustomize"];
    fetch(tools, "kubernetes", &programs, &[SERVER, "kubernetes-client=1.34", "etcd", "kustomize"])
}

pub fn fetch_helm(tools: &Path) -> Result<()> {
    fetch(tools, "helm", &["helm"], &[&format!("kubernetes-helm={HELM}")])
}

/// What it takes to run pods.
pub fn fetch_rest(tools: &Path) -> Result<()> {
    fetch(tools, "cluster", &["kube-controller-manager", "kube-scheduler", "kubelet"], &[SERVER])
}

fn fetch(tools: &Path, folder: &str, programs: &[&str], packages: &[&str]) -> Result<()> {
    let prefix = tools.join(folder);
    let from_conda =
        conda::available() && programs.iter().any(|name| shell::on_path(name).is_none());
    if from_conda {
        conda::unpack(&prefix, packages)?;
    }
    for name in programs {
        // With conda-forge's set at hand, take it whole: its versions match.
        let program = match shell::on_path(name) {
            _ if from_conda => prefix.join("bin").join(name),
            Some(program) => program,
            None => download(&prefix, name)?,
        };
        link(tools, name, &program)?;
    }
    Ok(())
}

fn download(dir: &Path, name: &str) -> Result<PathBuf> {
    let (url, member) = match name {
        "etcd" => (
            format!(
                "https://github.com/etcd-io/etcd/releases/download/{ETCD}/etcd-{ETCD}-linux-amd64.tar.gz"
            ),
            Some(format!("etcd-{ETCD}-linux-amd64/etcd")),
        ),
        "helm" => (
            format!("https://get.helm.sh/helm-v{HELM}-linux-amd64.tar.gz"),
            Some("linux-amd64/helm".into()),
        ),
        "kustomize" => (
            format!(
                "https://github.com/kubernetes-sigs/kustomize/releases/download/kustomize%2F{KUSTOMIZE}/\
                 kustomize_{KUSTOMIZE}_linux_amd64.tar.gz"
            ),
            Some(name.into()),
        ),
        _ => (format!("https://dl.k8s.io/release/{KUBERNETES}/bin/linux/amd64/{name}"), None),
    };
    release::download(dir, name, &url, member.as_deref())
}
