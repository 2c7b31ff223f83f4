//! The kernel's decision never puts a request in a class that its test does not, nor the reverse.
//!
//! If the first byte is even, the rest describes [`Model`]s. Otherwise it is the text of a test, up
//! to a NUL. What remains describes requests.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use arbitrary::{Result, Unstructured};
use dhcp_config::classes::Test;
use dhcp_config::options::Definitions;
use dhcp_config::site::Site;
use dhcp_ebpf::maps::Control;
use dhcp_engine::host::HostMaps;
use fastrand::Rng;
use serde_json::{Value, json};
use zerocopy::FromZeros;

use super::{Property, jumble, noise};
use crate::bytecode::decide_on_host;
use crate::{Client, Frame, SERVED};

/// Kea has no definition for these, so any data is valid.
const CODES: [u8; 4] = [175, 176, 177, 178];
const REQUESTS: usize = 6;

#[rustfmt::skip]
const PIECES: &[&str] = &[
    "option[", "175", "user-class", "].", "hex", "text", "exists", "option[175].hex", "option[176].exists",
    "substring(", "member(", "split(", "ifelse(", "lcase(", "concat(", "match(", "addrtotext(", "all",
    "vendor[*].exists", "vendor-class[4491].data[0]", "relay4[1].hex", "pkt4.mac", "pkt.iface",
    "not ", " and ", " or ", " == ", "(", ")", ",", "'", "+", ".", "[", "]", "*", "é", "\"", "-1", "0",
    "99999999999", "0x61", "0xg", "::1", "10.0.0.1", "'a'", "'KNOWN'", "'VENDOR_CLASS_a'",
];

pub struct Classes;

type Options = BTreeMap<u8, String>;

/// A test whose meaning is known without the parser.
#[derive(Debug)]
enum Model {
    Exists(u8),
    Equals {
        code: u8,
        start: usize,
        len: usize,
        text: String,
    },
    /// An earlier class.
    Member(usize),
    /// Something that only Kea can evaluate, and its value there.
    Hidden(bool),
    Not(Box<Self>),
    And(Box<Self>, Box<Self>),
    Or(Box<Self>, Box<Self>),
}

fn letters(bytes: &mut Unstructured, most: usize) -> Result<String> {
    (0..bytes.int_in_range(0..=most)?).map(|_| bytes.choose(&['a', 'b']).copied()).collect()
}

fn any_options(bytes: &mut Unstructured) -> Result<Options> {
    let count = bytes.int_in_range(0..=4)?;
    (0..count).map(|_| Ok((*bytes.choose(&CODES)?, letters(bytes, 4)?))).collect()
}

impl Model {
    fn read(bytes: &mut Unstructured, earlier: usize, depth: u8) -> Result<Self> {
        let kind = bytes.int_in_range(0..=if depth == 0 { 15 } else { 31 })?;
        let mut inner = || Self::read(bytes, earlier, depth - 1).map(Box::new);
        Ok(match kind {
            16..20 => Self::Not(inner()?),
            20..26 => Self::And(inner()?, inner()?),
            26.. => Self::Or(inner()?, inner()?),
            0..3 => Self::Exists(*bytes.choose(&CODES)?),
            3 => Self::Hidden(bytes.arbitrary()?),
            4 | 5 if earlier > 0 => Self::Member(bytes.choose_index(earlier)?),
            _ => Self::Equals {
                code: *bytes.choose(&CODES)?,
                start: bytes.int_in_range(0..=2)?,
                len: bytes.int_in_range(0..=2)?,
                text: letters(bytes, 2)?,
            },
        })
    }

    fn text(&self) -> String {
        match self {
            Self::Exists(code) => format!("option[{code}].exists"),
            Self::Equals { code, start, len, text } => {
                format!("substring(option[{code}].hex, {start}, {len}) == '{text}'")
            }
            Self::Member(class) => format!("member('{class}')"),
            Self::Hidden(_) => "pkt.iface == 'eth0'".into(),
            Self::Not(a) => format!("not {}", a.text()),
            Self::And(a, b) => format!("({} and {})", a.text(), b.text()),
            Self::Or(a, b) => format!("({} or {})", a.text(), b.text()),
        }
    }

    fn holds(&self, options: &Options, earlier: &[bool]) -> bool {
        match self {
            Self::Exists(code) => options.contains_key(code),
            Self::Equals { code, start, len, text } => {
                let data = options.get(code).map_or("", String::as_str);
                data.chars().skip(*start).take(*len).eq(text.chars())
            }
            Self::Member(class) => earlier[*class],
            Self::Hidden(value) => *value,
            Self::Not(a) => !a.holds(options, earlier),
            Self::And(a, b) => a.holds(options, earlier) && b.holds(options, earlier),
            Self::Or(a, b) => a.holds(options, earlier) || b.holds(options, earlier),
        }
    }
}

impl Property for Classes {
    fn example(&self, rng: &mut Rng) -> Vec<u8> {
        let rest = noise(rng, 400);
        let text = match rng.u8(..4) {
            0 => jumble(rng, PIECES, 14),
            1 => Model::read(&mut Unstructured::new(&rest), 1, 2).unwrap().text(),
            _ => return [&[0], &rest[..]].concat(),
        };
        [&[1], text.as_bytes(), &[0], &rest[..40]].concat()
    }

    fn check(&mut self, input: &[u8]) -> bool {
        let Some((mode, rest)) = input.split_first() else { return false };
        if mode & 1 == 0 {
            return check_models(&mut Unstructured::new(rest)).unwrap();
        }
        let (text, rest) = rest.split_at(rest.iter().take_while(|&&byte| byte != 0).count());
        check_text(&String::from_utf8_lossy(text), &mut Unstructured::new(rest)).unwrap()
    }
}

/// The boot file is that of the first class that matches, and a guard lets no other request in.
fn check_models(bytes: &mut Unstructured) -> Result<bool> {
    let (count, guarded) = (bytes.int_in_range(1..=4)?, bytes.ratio(1, 4)?);
    let models: Vec<_> = (0..count).map(|n| Model::read(bytes, n, 5)).collect::<Result<_>>()?;
    let classes = models.iter().enumerate().map(|(n, model)| {
        json!({"name": n.to_string(), "test": model.text(), "boot-file-name": n.to_string()})
    });
    let site = compile(classes.collect(), if guarded { "0" } else { "" });
    let mut hit = false;
    for _ in 0..REQUESTS {
        let options = any_options(bytes)?;
        let Some(reply) = inform(&site, &options) else { continue };
        let mut members = Vec::new();
        models.iter().for_each(|model| members.push(model.holds(&options, &members)));
        let first = members.iter().position(|&member| member);
        let file = first.map(|n| n.to_string()).unwrap_or_default();
        assert_eq!(reply.file(), file, "{options:?} in {models:?}");
        assert!(!guarded || members[0], "{options:?} passed {:?}", models[0]);
        hit = true;
    }
    Ok(hit)
}

/// A text is refused at a place inside it, or else a request is in its class or in the opposite one.
fn check_text(test: &str, bytes: &mut Unstructured) -> Result<bool> {
    let opposite = format!("not ({test})");
    let parse = |test| Test::parse(test, &Definitions::default());
    let parsed = match (parse(test), parse(&opposite)) {
        (Err(error), _) => {
            assert!((1..=test.chars().count() + 1).contains(&error.column), "{error}");
            return Ok(false);
        }
        (_, Err(error)) => {
            assert!(error.cause.starts_with("nested"), "{opposite}: {error}");
            return Ok(false);
        }
        (Ok(parsed), _) => parsed,
    };
    if parsed.members.iter().any(|name| name == "yes") {
        return Ok(false);
    }
    let classes = json!([
        {"name": "yes", "test": test, "boot-file-name": "yes"},
        {"name": "no", "test": opposite, "next-server": "10.0.0.1"},
    ]);
    let (site, mut hit) = (compile(classes, ""), false);
    for _ in 0..REQUESTS {
        let options = any_options(bytes)?;
        let Some(reply) = inform(&site, &options) else { continue };
        let (yes, no) = (reply.file() == "yes", !reply.message.siaddr().is_unspecified());
        assert_ne!(yes, no, "{options:?} in {test}");
        hit = true;
    }
    Ok(hit)
}

fn compile(classes: Value, guard: &str) -> Site {
    let mut subnet = json!({"id": 1, "subnet": "198.18.13.0/24"});
    if !guard.is_empty() {
        subnet["client-class"] = guard.into();
    }
    crate::site::compile(
        &json!({"valid-lifetime": 600, "client-classes": classes, "subnet4": [subnet]}),
    )
}

fn inform(site: &Site, options: &Options) -> Option<Frame> {
    let request = Client::new(1).inform(Ipv4Addr::new(198, 18, 13, 10));
    let request = options.iter().fold(request, |request, (code, data)| request.with(*code, data));
    let control = Control {
        generation: 1,
        sync_deadline_ms: u64::MAX,
        served: [SERVED.octets(); _],
        ..Control::new_zeroed()
    };
    let maps = HostMaps { tables: &site.tables, leases: None };
    let (outcome, reply) = decide_on_host(&request.arriving(), &maps, &control);
    outcome.unwrap().ok().map(|()| Frame::decode(&reply).unwrap())
}
