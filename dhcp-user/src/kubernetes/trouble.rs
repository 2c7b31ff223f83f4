//! Why the API server does not give what was asked, in words that name the cure.

use std::time::Duration;

use dhcp_config::resources::{Finding, FindingKind, Object};

const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Trouble {
    #[error("the API server has no such kind in {group}; install the operator's CRDs")]
    Absent { group: &'static str },
    #[error("not allowed to {verb} {resource}; grant that verb to the daemon's account")]
    Denied { verb: &'static str, resource: String },
    #[error("the API server refuses the daemon's credentials; check its token or kubeconfig")]
    Unauthorized,
    #[error("the API server does not answer ({0}); what it said last still holds")]
    Away(String),
}

impl Trouble {
    pub fn of(error: &kube::Error, verb: &'static str, resource: &str) -> Self {
        match error {
            kube::Error::Api(status) if status.code == 401 => Self::Unauthorized,
            kube::Error::Api(status) if status.code == 403 => {
                Self::Denied { verb, resource: resource.to_owned() }
            }
            kube::Error::Api(status) => Self::Away(format!("status {}", status.code)),
            _ => {
                let first: &dyn std::error::Error = error;
                let root = std::iter::successors(Some(first), |error| error.source()).last();
                Self::Away(root.unwrap_or(first).to_string())
            }
        }
    }

    pub fn timed_out() -> Self {
        Self::Away("timed out".to_owned())
    }

    /// Trouble with the server itself gives the same finding for every kind.
    pub fn finding(&self, kind: &str) -> Finding {
        let kind = match self {
            Self::Absent { .. } | Self::Denied { .. } => kind,
            Self::Unauthorized | Self::Away(_) => "Kubernetes",
        };
        let object = Object { kind: kind.to_owned(), ..Object::default() };
        object.finding(FindingKind::Unavailable, self.to_string())
    }
}

pub async fn promptly<T>(request: impl Future<Output = T>) -> Result<T, Trouble> {
    tokio::time::timeout(PATIENCE, request).await.map_err(|_| Trouble::timed_out())
}
