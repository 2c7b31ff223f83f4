//! What a part of a class test stands for, as far as the kernel can evaluate it.

use dhcp_ebpf::maps::{Fact, MAX_PROBE_BYTES};

/// How Kea's `.text` begins for every option that is not a string.
const DESCRIPTION: &[u8] = b"type=";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Expr {
    Constant(bool),
    Exists(Slice),
    Equals(Slice, Vec<u8>),
    Member(String),
    Not(Box<Expr>),
    All(Vec<Expr>),
    Any(Vec<Expr>),
    Unknown,
}

impl Expr {
    /// Unknown if the request has what `slice` is cut from, and `otherwise` if not.
    pub fn unknown_with(slice: Slice, otherwise: bool) -> Self {
        let exists = Self::Exists(slice.source());
        let absent = Self::Not(Box::new(exists.clone()));
        Self::Any(vec![
            Self::All(vec![exists, Self::Unknown]),
            Self::All(vec![absent, Self::Constant(otherwise)]),
        ])
    }
}

/// What one [`Probe`](dhcp_ebpf::maps::Probe) reads. It is empty if its source is absent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Slice {
    pub code: u8,
    pub sub: u8,
    pub split_at: u8,
    pub field: u8,
    pub start: u8,
    pub len: u8,
}

impl Slice {
    pub const fn whole(code: u8) -> Self {
        Self { code, sub: 0, split_at: 0, field: 0, start: 0, len: u8::MAX }
    }

    pub const fn fact(fact: Fact) -> Self {
        Self { sub: fact as u8, ..Self::whole(Fact::CODE) }
    }

    /// All of the option, sub-option or fact.
    pub fn source(self) -> Self {
        Self { sub: self.sub, ..Self::whole(self.code) }
    }

    fn part(self, start: i32, len: i32) -> Self {
        let [start, len] = [start, len].map(|number| u8::try_from(number).unwrap_or(u8::MAX));
        let left = if self.len == u8::MAX { self.len } else { self.len.saturating_sub(start) };
        Self { start: self.start.saturating_add(start), len: left.min(len), ..self }
    }
}

#[derive(Clone)]
pub(super) enum Value {
    Condition(Expr),
    Literal(Vec<u8>),
    Slice(Slice),
    /// Two hex digits for each byte.
    Hex {
        of: Slice,
        separator: Vec<u8>,
        is_upper: bool,
    },
    /// The start of a line such as "type=077, len=004: 69:50:58:45", which people mistake for the text.
    Described(Slice),
    /// Unknown bytes, which are empty if the request lacks this.
    From(Slice),
    /// This value if the condition holds, and otherwise empty.
    If(Expr, Box<Value>),
    Unknown,
}

/// The error is a value that says no more than is certain.
type Evaluated = Result<Value, Value>;

impl Value {
    /// The `part` of something that the kernel cannot read, inside `source` if there is one.
    pub fn unknown_part(source: Option<Slice>, part: &str) -> Self {
        match (source, part) {
            (Some(slice), "exists") => Self::Condition(Expr::unknown_with(slice, false)),
            (None, "exists") => Self::Condition(Expr::Unknown),
            (Some(slice), _) => Self::From(slice),
            (None, _) => Self::Unknown,
        }
    }

    /// For a function that keeps an empty value empty.
    fn blurred(&self) -> Self {
        match *self {
            Self::Slice(of) | Self::Hex { of, .. } | Self::Described(of) | Self::From(of) => {
                Self::From(of)
            }
            _ => Self::Unknown,
        }
    }

    /// Also says what the kernel cannot do of it, unless an operand has said so already.
    pub fn equals(self, other: Self) -> (Expr, Option<String>) {
        let ((value, Self::Literal(bytes)) | (Self::Literal(bytes), value)) = (self, other) else {
            return (Expr::Unknown, Some("a comparison of two parts of the request".into()));
        };
        let expr = match value {
            Self::Literal(own) => Expr::Constant(own == bytes),
            Self::Slice(slice) if bytes.len() > slice.len.into() => Expr::Constant(false),
            Self::Slice(slice) if bytes.len() > MAX_PROBE_BYTES => {
                let start = Slice { len: MAX_PROBE_BYTES as u8, ..slice };
                let start = Expr::Equals(start, bytes[..MAX_PROBE_BYTES].into());
                let why = format!("a value longer than {MAX_PROBE_BYTES} bytes");
                return (Expr::All(vec![start, Expr::Unknown]), Some(why));
            }
            Self::Slice(slice) => Expr::Equals(slice, bytes),
            Self::Hex { of, separator, is_upper } => match from_hex(&bytes, &separator, is_upper) {
                Some(bytes) => return Self::Slice(of).equals(Self::Literal(bytes)),
                None => Expr::Constant(false),
            },
            Self::Described(of) if bytes.is_empty() => Expr::Not(Box::new(Expr::Exists(of))),
            Self::Described(_) if bytes.iter().zip(DESCRIPTION).any(|(a, b)| a != b) => {
                Expr::Constant(false)
            }
            Self::Described(of) => {
                return (Expr::unknown_with(of, false), Some(format!("option[{}].text", of.code)));
            }
            Self::From(of) => Expr::unknown_with(of, bytes.is_empty()),
            Self::If(holds, value) => {
                let otherwise =
                    vec![Expr::Not(holds.clone().into()), Expr::Constant(bytes.is_empty())];
                let (equals, why) = value.equals(Self::Literal(bytes));
                return (
                    Expr::Any(vec![Expr::All(vec![holds, equals]), Expr::All(otherwise)]),
                    why,
                );
            }
            Self::Condition(_) | Self::Unknown => Expr::Unknown,
        };
        (expr, None)
    }

    pub fn substring(&self, start: i32, len: i32) -> Evaluated {
        match self {
            _ if start < 0 || len < 0 => Err(self.blurred()),
            Self::Slice(of) => Ok(Self::Slice(of.part(start, len))),
            Self::If(holds, value) => {
                let within = |part| Self::If(holds.clone(), Box::new(part));
                value.substring(start, len).map(within).map_err(within)
            }
            Self::Described(_) if start == 0 && len > 0 => Ok(self.clone()),
            Self::Hex { of, separator, is_upper } => {
                let stride = separator.len().saturating_add(2).try_into().unwrap_or(i32::MAX);
                let with_last = len.saturating_add(stride - 2);
                if start % stride != 0 || (with_last % stride != 0 && len != i32::MAX) {
                    return Err(self.blurred());
                }
                let of = of.part(start / stride, with_last / stride);
                Ok(Self::Hex { of, separator: separator.clone(), is_upper: *is_upper })
            }
            _ => Err(self.blurred()),
        }
    }

    pub fn split(&self, delimiters: &[u8], field: i32) -> Evaluated {
        match (self, delimiters, u8::try_from(field)) {
            (&Self::Slice(of), &[split_at], Ok(field @ 1..)) if of == of.source() => {
                Ok(Self::Slice(Slice { split_at, field, ..of }))
            }
            (Self::Hex { separator, .. }, [split_at], Ok(1..))
                if separator == delimiters && !split_at.is_ascii_hexdigit() =>
            {
                self.substring((field - 1) * 3, 2)
            }
            _ => Err(self.blurred()),
        }
    }

    pub fn in_hex(&self, separator: &[u8]) -> Evaluated {
        let &Self::Slice(of) = self else { return Err(self.blurred()) };
        Ok(Self::Hex { of, separator: separator.into(), is_upper: false })
    }

    pub fn in_case(&self, is_upper: bool) -> Evaluated {
        match self {
            Self::Hex { of, separator, .. } if !separator.iter().any(u8::is_ascii_alphabetic) => {
                Ok(Self::Hex { of: *of, separator: separator.clone(), is_upper })
            }
            _ => Err(self.blurred()),
        }
    }
}

/// The bytes that Kea would spell exactly as `text`, if there are any.
fn from_hex(text: &[u8], separator: &[u8], is_upper: bool) -> Option<Vec<u8>> {
    let digits = text.chunks(2 + separator.len()).map(|chunk| chunk.get(..2));
    let bytes = hex::decode(digits.collect::<Option<Vec<_>>>()?.concat()).ok()?;
    let spell = |byte: &u8| if is_upper { format!("{byte:02X}") } else { format!("{byte:02x}") };
    let spelt = Vec::from_iter(bytes.iter().map(|byte| spell(byte).into_bytes()));
    (spelt.join(separator) == text).then_some(bytes)
}
