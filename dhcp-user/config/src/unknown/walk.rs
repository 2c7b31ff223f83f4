//! One pass over a config's text, which builds no tree and keeps only the names that are unknown.

use std::borrow::Cow;
use std::fmt::{self, Display, Formatter};

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::Unknown;
use super::names::{Level, Service, Setting};

/// The way from `Dhcp4` or `Dhcp6` to a value.
#[derive(Clone, Copy)]
pub enum Path<'a> {
    Top(Service),
    Field(&'a Path<'a>, &'a str),
    Item(&'a Path<'a>, usize),
}

impl<'a> Path<'a> {
    /// The top-level list that it leads through, and the place in that.
    pub fn first_item(self) -> Option<(&'a str, usize)> {
        match self {
            Self::Top(_) => None,
            Self::Item(Self::Field(Self::Top(_), list), place) => Some((list, place)),
            Self::Field(outer, _) | Self::Item(outer, _) => outer.first_item(),
        }
    }
}

impl Display for Path<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Top(service) => write!(f, "{service:?}"),
            Self::Field(outer, name) => write!(f, "{outer}.{name}"),
            Self::Item(outer, place) => write!(f, "{outer}[{place}]"),
        }
    }
}

/// Reads an object of `level`, or a list of them.
pub struct Walk<'a> {
    pub level: Level,
    pub path: Path<'a>,
    pub found: &'a mut Unknown,
}

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, text: D) -> Result<(), D::Error> {
        text.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = ();

    fn expecting(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "an object or a list for {}", self.path)
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        for place in 0.. {
            let path = Path::Item(&self.path, place);
            let item = Walk { level: self.level, path, found: self.found };
            if items.next_element_seed(item)?.is_none() {
                break;
            }
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some(Name(name)) = fields.next_key()? {
            let setting = self.level.setting(self.found.service, &name);
            if let Some(Setting::Holds(level)) = setting {
                let path = Path::Field(&self.path, &name);
                fields.next_value_seed(Walk { level, path, found: self.found })?;
                continue;
            }
            fields.next_value::<IgnoredAny>()?;
            if setting.is_none() {
                self.found.note(self.path, &name);
            }
        }
        Ok(())
    }
}
