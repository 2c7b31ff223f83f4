//! Kea's language of class tests. All of it is parsed, and what the kernel cannot evaluate is kept
//! as an unknown.

use dhcp_ebpf::maps::MAX_PROBE_BYTES;
use dhcp_ebpf::wire::code::CLIENT_FQDN;

use super::lexer::{Token, tokens};
use crate::options::Definitions;

const MAX_TEST_BYTES: usize = 65_536;
const MAX_NESTING: usize = 64;

/// Forwarding edits these options, so a test sees one thing here and another in Kea.
const EDITED: [u8; 5] = [50, 51, 53, 54, 82];

/// A well-formed class test.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Test {
    pub(super) expr: Expr,
    /// The classes that it names in `member()`.
    pub members: Vec<String>,
    /// The first part that the kernel cannot evaluate, such as "pkt4.mac".
    pub uncompilable: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("at character {column}: {cause}")]
pub struct TestError {
    /// From 1.
    pub column: usize,
    pub cause: String,
    /// The name that is at fault, which an `option-def` could define.
    pub unknown_option: Option<String>,
}

impl TestError {
    pub(super) fn at(test: &str, offset: usize, cause: String) -> Self {
        Self { column: test[..offset].chars().count() + 1, cause, unknown_option: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Expr {
    Constant(bool),
    Exists(u8),
    Equals(Slice, Vec<u8>),
    Member(String),
    Not(Box<Expr>),
    All(Vec<Expr>),
    Any(Vec<Expr>),
    Unknown,
}

/// At most `len` bytes of an option from `start`. It is empty if the option is absent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Slice {
    pub code: u8,
    pub start: u8,
    pub len: u8,
}

impl Slice {
    pub fn whole(code: u8) -> Self {
        Self { code, start: 0, len: u8::MAX }
    }
}

impl Expr {
    /// Unknown if the request has the option, and `otherwise` if not.
    pub fn unknown_with(code: u8, otherwise: bool) -> Self {
        let absent = Self::Not(Box::new(Self::Exists(code)));
        Self::Any(vec![
            Self::All(vec![Self::Exists(code), Self::Unknown]),
            Self::All(vec![absent, Self::Constant(otherwise)]),
        ])
    }
}

enum Value {
    Condition(Expr),
    Literal(Vec<u8>),
    Slice(Slice),
    /// Unknown bytes, which are empty if the request lacks this option.
    From(u8),
    Unknown,
}

impl Test {
    pub fn parse(test: &str, defs: &Definitions) -> Result<Self, TestError> {
        if test.len() > MAX_TEST_BYTES {
            return Err(TestError::at(test, 0, format!("longer than {MAX_TEST_BYTES} bytes")));
        }
        let mut parser = Parser {
            test,
            defs,
            tokens: tokens(test)?,
            next: 0,
            depth: 0,
            members: Vec::new(),
            uncompilable: None,
            may_fail: false,
        };
        let mut expr = parser.condition()?;
        if *parser.peek() != Token::End {
            return parser.expected("\"and\", \"or\" or the end");
        }
        if parser.may_fail {
            // Kea evaluates every operand, and a failure in any makes the whole test false.
            expr = Expr::All(vec![expr, Expr::Unknown]);
        }
        Ok(Self { expr, members: parser.members, uncompilable: parser.uncompilable })
    }
}

struct Parser<'a> {
    test: &'a str,
    defs: &'a Definitions,
    tokens: Vec<(usize, Token<'a>)>,
    next: usize,
    depth: usize,
    members: Vec<String>,
    uncompilable: Option<String>,
    may_fail: bool,
}

type Parsed<T> = Result<T, TestError>;

impl<'a> Parser<'a> {
    fn peek(&self) -> &Token<'a> {
        &self.tokens[self.next].1
    }

    fn fail<T>(&self, cause: String) -> Parsed<T> {
        Err(TestError::at(self.test, self.tokens[self.next].0, cause))
    }

    fn expected<T>(&self, what: &str) -> Parsed<T> {
        self.fail(format!("expected {what}"))
    }

    fn accept(&mut self, words: &[&str]) -> Option<&'a str> {
        let Token::Word(word) = *self.peek() else { return None };
        words.contains(&word).then(|| self.next += 1).map(|()| word)
    }

    fn expect(&mut self, words: &[&str]) -> Parsed<&'a str> {
        let quoted = || words.iter().map(|word| format!("{word:?}")).collect::<Vec<_>>();
        self.accept(words).map_or_else(|| self.expected(&quoted().join(" or ")), Ok)
    }

    fn number<T: TryFrom<i64>>(&mut self, what: &str) -> Parsed<T> {
        let Token::Number(number) = *self.peek() else { return self.expected(what) };
        let number = T::try_from(number).or_else(|_| self.expected(what))?;
        self.next += 1;
        Ok(number)
    }

    fn text(&mut self) -> Parsed<&'a str> {
        let Token::Text(text) = *self.peek() else { return self.expected("'quoted text'") };
        self.next += 1;
        Ok(text)
    }

    fn cannot_compile(&mut self, part: impl Into<String>) {
        self.uncompilable.get_or_insert_with(|| part.into());
    }

    fn as_condition(&self, value: Value) -> Parsed<Expr> {
        match value {
            Value::Condition(expr) => Ok(expr),
            _ => self.expected("\"==\""),
        }
    }

    fn as_bytes(&self, value: Value) -> Parsed<Value> {
        match value {
            Value::Condition(_) => self.fail("a value is needed here, not a condition".into()),
            bytes => Ok(bytes),
        }
    }

    fn condition(&mut self) -> Parsed<Expr> {
        self.expression().and_then(|value| self.as_condition(value))
    }

    fn bytes(&mut self) -> Parsed<Value> {
        self.expression().and_then(|value| self.as_bytes(value))
    }

    fn expression(&mut self) -> Parsed<Value> {
        self.chain(&["or", "sor"], Expr::Any, |parser| {
            parser.chain(&["and", "sand"], Expr::All, Self::negation)
        })
    }

    fn chain(
        &mut self,
        operators: &[&str],
        join: fn(Vec<Expr>) -> Expr,
        operand: fn(&mut Self) -> Parsed<Value>,
    ) -> Parsed<Value> {
        let first = operand(self)?;
        if !matches!(self.peek(), Token::Word(word) if operators.contains(word)) {
            return Ok(first);
        }
        let mut operands = vec![self.as_condition(first)?];
        while self.accept(operators).is_some() {
            operands.push(operand(self).and_then(|value| self.as_condition(value))?);
        }
        Ok(Value::Condition(join(operands)))
    }

    /// Every recursion passes through here.
    fn negation(&mut self) -> Parsed<Value> {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            return self.fail(format!("nested more than {MAX_NESTING} deep"));
        }
        let value = if self.accept(&["not"]).is_some() {
            let operand = self.negation().and_then(|value| self.as_condition(value))?;
            Value::Condition(Expr::Not(Box::new(operand)))
        } else {
            self.comparison()?
        };
        self.depth -= 1;
        Ok(value)
    }

    fn comparison(&mut self) -> Parsed<Value> {
        let left = self.sum()?;
        if *self.peek() != Token::Word("==") {
            return Ok(left);
        }
        let left = self.as_bytes(left)?;
        self.next += 1;
        let right = self.sum().and_then(|value| self.as_bytes(value))?;
        Ok(Value::Condition(match (left, right) {
            (Value::Literal(a), Value::Literal(b)) => Expr::Constant(a == b),
            (Value::Slice(slice), Value::Literal(bytes))
            | (Value::Literal(bytes), Value::Slice(slice)) => {
                if bytes.len() > slice.len.into() {
                    Expr::Constant(false)
                } else if bytes.len() > MAX_PROBE_BYTES {
                    self.cannot_compile(format!("a value longer than {MAX_PROBE_BYTES} bytes"));
                    let start = Slice { len: MAX_PROBE_BYTES as u8, ..slice };
                    let start = Expr::Equals(start, bytes[..MAX_PROBE_BYTES].into());
                    Expr::All(vec![start, Expr::Unknown])
                } else {
                    Expr::Equals(slice, bytes)
                }
            }
            (Value::From(code), Value::Literal(bytes))
            | (Value::Literal(bytes), Value::From(code)) => {
                Expr::unknown_with(code, bytes.is_empty())
            }
            _ => {
                self.cannot_compile("a comparison of two parts of the request");
                Expr::Unknown
            }
        }))
    }

    fn sum(&mut self) -> Parsed<Value> {
        let mut value = self.primary()?;
        while self.accept(&["+"]).is_some() {
            self.as_bytes(value)?;
            self.primary().and_then(|value| self.as_bytes(value))?;
            self.cannot_compile("+");
            value = Value::Unknown;
        }
        Ok(value)
    }

    fn primary(&mut self) -> Parsed<Value> {
        let literal = match self.peek().clone() {
            Token::Word(word) => return self.term(word),
            Token::Number(_) => {
                let number: u32 = self.number("a number from 0 to 4294967295")?;
                return Ok(Value::Literal(number.to_be_bytes().into()));
            }
            Token::Text(text) => text.into(),
            Token::Bytes(bytes) => bytes,
            Token::End => return self.expected("a value or a condition"),
        };
        self.next += 1;
        Ok(Value::Literal(literal))
    }

    fn term(&mut self, word: &str) -> Parsed<Value> {
        self.next += 1;
        match word {
            "(" => self.expression().and_then(|value| self.expect(&[")"]).map(|_| value)),
            "option" => self.option(),
            "substring" => self.substring(),
            "member" => {
                self.expect(&["("])?;
                let class = self.text()?;
                self.expect(&[")"])?;
                self.members.push(class.into());
                Ok(Value::Condition(Expr::Member(class.into())))
            }
            "relay4" => {
                self.cannot_compile("relay4, which forwarding edits");
                self.sub_option(None)
            }
            "pkt" => self.field(word, &["iface", "src", "dst", "len"]),
            "pkt4" => self.field(
                word,
                &[
                    "mac", "hlen", "htype", "ciaddr", "giaddr", "yiaddr", "siaddr", "msgtype",
                    "transid",
                ],
            ),
            "vendor" => self.vendor(word, 125, "option"),
            "vendor-class" => self.vendor(word, 124, "data"),
            _ => self.function(word),
        }
    }

    /// `[code]`, then `.hex`, `.text`, `.exists` or a sub-option.
    fn option(&mut self) -> Parsed<Value> {
        self.expect(&["["])?;
        let code = match *self.peek() {
            Token::Word(name) if name != "]" => {
                let Some(code) = self.defs.code(name) else {
                    let failed = self.fail(format!("no option is named {name:?}"));
                    return failed
                        .map_err(|error| TestError { unknown_option: Some(name.into()), ..error });
                };
                self.next += 1;
                code
            }
            _ => self.number("an option's name, or its code up to 255")?,
        };
        self.expect(&["]"])?;
        self.expect(&["."])?;
        let part = self.expect(&["hex", "text", "exists", "option"])?;
        let source = Some(code).filter(|code| !EDITED.contains(code));
        match (source, part) {
            (None, _) => self.cannot_compile(format!("option[{code}], which forwarding edits")),
            (_, "exists") => return Ok(Value::Condition(Expr::Exists(code))),
            // Kea rewrites option 81 as it reads it.
            (_, "hex") if code != CLIENT_FQDN => return Ok(Value::Slice(Slice::whole(code))),
            (_, "text") if self.defs.is_text(code) => return Ok(Value::Slice(Slice::whole(code))),
            _ => self.cannot_compile(format!("option[{code}].{part}")),
        }
        if part == "option" { self.sub_option(source) } else { Ok(unknown_part(source, part)) }
    }

    /// `[code]`, then `.hex`, `.text` or `.exists`.
    fn sub_option(&mut self, source: Option<u8>) -> Parsed<Value> {
        self.expect(&["["])?;
        self.number::<u8>("a sub-option's code up to 255")?;
        self.expect(&["]"])?;
        self.expect(&["."])?;
        Ok(unknown_part(source, self.expect(&["hex", "text", "exists"])?))
    }

    fn field(&mut self, object: &str, fields: &[&str]) -> Parsed<Value> {
        self.expect(&["."])?;
        let field = self.expect(fields)?;
        self.cannot_compile(format!("{object}.{field}"));
        Ok(Value::Unknown)
    }

    /// `.enterprise`, or `[enterprise]` and then `.exists` or the option's `contents`.
    fn vendor(&mut self, word: &str, code: u8, contents: &str) -> Parsed<Value> {
        self.cannot_compile(word);
        if self.expect(&[".", "["])? == "." {
            return self.expect(&["enterprise"]).map(|_| Value::From(code));
        }
        if self.accept(&["*"]).is_none() {
            self.number::<u32>("an enterprise number or *")?;
        }
        self.expect(&["]"])?;
        self.expect(&["."])?;
        let part = self.expect(&["exists", contents])?;
        if part == "option" {
            return self.sub_option(Some(code));
        }
        if part == "data" && self.accept(&["["]).is_some() {
            self.number::<u8>("an index")?;
            self.expect(&["]"])?;
        }
        Ok(unknown_part(Some(code), part))
    }

    fn substring(&mut self) -> Parsed<Value> {
        self.expect(&["("])?;
        let of = self.bytes()?;
        self.expect(&[","])?;
        let start: i32 = self.number("a start")?;
        self.expect(&[","])?;
        let len: i32 = match self.accept(&["all"]) {
            Some(_) => i32::MAX,
            None => self.number("a length or \"all\"")?,
        };
        self.expect(&[")"])?;
        let byte = |number: i32| u8::try_from(number).unwrap_or(u8::MAX);
        Ok(match of {
            Value::Slice(of) if start >= 0 && len >= 0 => {
                let left =
                    if of.len == u8::MAX { of.len } else { of.len - of.len.min(byte(start)) };
                let start = of.start.saturating_add(byte(start));
                Value::Slice(Slice { code: of.code, start, len: left.min(byte(len)) })
            }
            Value::Slice(Slice { code, .. }) | Value::From(code) => {
                self.cannot_compile("a substring that counts backwards");
                Value::From(code)
            }
            _ => {
                self.cannot_compile("a substring of a constant");
                Value::Unknown
            }
        })
    }

    /// A function that the kernel does not evaluate.
    fn function(&mut self, name: &str) -> Parsed<Value> {
        let (arguments, may_fail) = match name {
            "lcase" | "ucase" => (1, false),
            "concat" | "hexstring" | "match" => (2, false),
            "ifelse" | "sifelse" => (3, false),
            "split" => (3, true),
            "addrtotext" | "int8totext" | "int16totext" | "int32totext" | "uint8totext"
            | "uint16totext" | "uint32totext" => (1, true),
            _ => {
                self.next -= 1;
                return self.fail(format!("expected a value or a condition, not {name:?}"));
            }
        };
        self.cannot_compile(format!("{name}()"));
        self.may_fail |= may_fail;
        let mut last = Value::Unknown;
        for position in 0..arguments {
            self.expect(&[if position == 0 { "(" } else { "," }])?;
            match (name, position) {
                ("ifelse" | "sifelse", 0) => drop(self.condition()?),
                ("split", 2) => drop(self.number::<i64>("a field's number")?),
                _ => last = self.bytes()?,
            }
        }
        self.expect(&[")"])?;
        Ok(match (name, last) {
            ("match", _) => Value::Condition(Expr::Unknown),
            ("lcase" | "ucase", Value::Slice(Slice { code, .. }) | Value::From(code)) => {
                Value::From(code)
            }
            _ => Value::Unknown,
        })
    }
}

/// The `part` of something that the kernel cannot read, inside the option `source` if there is one.
fn unknown_part(source: Option<u8>, part: &str) -> Value {
    match (source, part) {
        (Some(code), "exists") => Value::Condition(Expr::unknown_with(code, false)),
        (None, "exists") => Value::Condition(Expr::Unknown),
        (Some(code), _) => Value::From(code),
        (None, _) => Value::Unknown,
    }
}
