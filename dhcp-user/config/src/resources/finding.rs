//! Something that an operator should know about one object, for `status`, `check`, logs and Events.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

use crate::text::Plain;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Finding {
    pub object: Object,
    pub kind: FindingKind,
    /// The cause, and then the cure.
    pub message: String,
}

/// Its name is also the reason of an Event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum FindingKind {
    Invalid,
    /// A name that is nearly a known one. The daemon ignores the field, and `check` fails.
    Misspelt,
    /// Something that only the operator or Kea can judge.
    Unchecked,
    Drift,
    NoRoomForHolds,
    PoolTooFull,
    Collision,
    /// The Kubernetes API does not give what the daemon needs.
    Unavailable,
}

/// What a finding is about, as exactly as is known. Whatever is not known is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Object {
    pub file: Option<String>,
    pub line: Option<u64>,
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// Set only for an object that came from the API server.
    pub uid: Option<String>,
    /// For example `spec.pools[1]`.
    pub field: String,
}

impl Object {
    pub fn finding(self, kind: FindingKind, message: impl Into<String>) -> Finding {
        Finding { object: self, kind, message: message.into() }
    }

    /// Kind, namespace and name: what makes two documents versions of one object.
    pub fn identity(&self) -> (String, String, String) {
        (self.kind.clone(), self.namespace.clone(), self.name.clone())
    }
}

impl Display for Object {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let place = match (&self.file, self.line) {
            (Some(file), Some(line)) => format!("{file}:{line}"),
            (file, _) => file.clone().unwrap_or_default(),
        };
        let name = match self.namespace.as_str() {
            "" => format!("{} {}", self.kind, self.name),
            namespace => format!("{} {namespace}/{}", self.kind, self.name),
        };
        let parts = [place.as_str(), name.trim(), &self.field];
        let known: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
        Plain(&known.join(": ")).fmt(f)
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.object, Plain(&self.message))
    }
}

impl std::error::Error for Finding {}
