//! The objects of a config that can have settings. The config may be of any shape.

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Global,
    Class,
    Network,
    Subnet,
    Pool,
    PrefixPool,
    Reservation,
}

pub struct Scope {
    pub kind: Kind,
    /// A JSON pointer into `Dhcp4` or `Dhcp6`.
    pub pointer: String,
    /// The place in the list of the scope around it.
    pub parent: Option<usize>,
}

/// Each scope comes after the one around it, and subnets in the order in which Kea numbers them.
pub fn all(config: &Value) -> Vec<Scope> {
    let mut scopes = Vec::new();
    add(Scope::GLOBAL, config, &mut scopes);
    scopes
}

fn add(scope: Scope, value: &Value, scopes: &mut Vec<Scope>) {
    let lists: &[_] = match scope.kind {
        Kind::Global => &[
            ("subnet4", Kind::Subnet),
            ("subnet6", Kind::Subnet),
            ("shared-networks", Kind::Network),
            ("client-classes", Kind::Class),
            ("reservations", Kind::Reservation),
        ],
        Kind::Network => &[("subnet4", Kind::Subnet), ("subnet6", Kind::Subnet)],
        Kind::Subnet => &[
            ("pools", Kind::Pool),
            ("pd-pools", Kind::PrefixPool),
            ("reservations", Kind::Reservation),
        ],
        Kind::Class | Kind::Pool | Kind::PrefixPool | Kind::Reservation => &[],
    };
    let (outer, parent) = (scope.pointer.clone(), Some(scopes.len()));
    scopes.push(scope);
    for &(key, kind) in lists {
        for (i, item) in list(&value[key]).iter().enumerate().filter(|it| it.1.is_object()) {
            add(Scope { kind, pointer: format!("{outer}/{key}/{i}"), parent }, item, scopes);
        }
    }
}

impl Scope {
    pub const GLOBAL: Self = Self { kind: Kind::Global, pointer: String::new(), parent: None };

    pub fn of<'a>(&self, config: &'a Value) -> &'a Value {
        config.pointer(&self.pointer).unwrap_or(&Value::Null)
    }

    /// Such as "subnet 192.0.2.0/24". Empty for the global one, whose name only the file knows.
    pub fn name(&self, config: &Value) -> String {
        let (noun, key) = match self.kind {
            Kind::Global => return String::new(),
            Kind::Class => ("class", "name"),
            Kind::Network => ("shared network", "name"),
            Kind::Subnet => ("subnet", "subnet"),
            Kind::Pool => ("pool", "pool"),
            Kind::PrefixPool => ("pd-pool", "prefix"),
            Kind::Reservation => ("the reservation of", "ip-address"),
        };
        format!("{noun} {}", text(&self.of(config)[key]))
    }
}

/// Empty unless it is a list.
pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Empty unless it is a string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn number(value: &Value) -> Option<u32> {
    value.as_u64()?.try_into().ok()
}
