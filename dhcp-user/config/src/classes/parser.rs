//! Kea's language of class tests. All of it is parsed, and what the kernel cannot evaluate is kept
//! as an unknown.

mod v6;

use dhcp_ebpf::maps::Fact;
use dhcp_ebpf::wire::ETHERNET;
use dhcp_ebpf::wire::code::{self, relay};

use super::lexer::{Token, tokens};
use super::value::{Expr, Slice, Value};
use crate::options::v6::Definitions6;
use crate::options::{Definitions, is_read_late};

const MAX_TEST_BYTES: usize = 65_536;
const MAX_NESTING: usize = 64;

/// Forwarding edits these options, so a test sees one thing here and another in Kea.
const EDITED: [u8; 4] = [50, 51, 54, 82];

/// A well-formed class test.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Test {
    pub(super) expr: Expr,
    /// The classes that it names in `member()`.
    pub members: Vec<String>,
    /// The first part that the kernel cannot evaluate, such as "pkt4.giaddr".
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

impl Test {
    pub fn parse(test: &str, defs: &Definitions) -> Result<Self, TestError> {
        Self::read(test, defs, None)
    }

    pub(super) fn parse_dhcp6(test: &str, defs: &Definitions6) -> Result<Self, TestError> {
        Self::read(test, &Definitions::default(), Some(defs))
    }

    fn read(test: &str, defs: &Definitions, dhcp6: Option<&Definitions6>) -> Parsed<Self> {
        if test.len() > MAX_TEST_BYTES {
            return Err(TestError::at(test, 0, format!("longer than {MAX_TEST_BYTES} bytes")));
        }
        let mut parser = Parser {
            test,
            defs,
            dhcp6,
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
    /// Set for a test of kea-dhcp6, which names the parts of a request differently.
    dhcp6: Option<&'a Definitions6>,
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
        let (equals, why) = left.equals(right);
        why.into_iter().for_each(|part| self.cannot_compile(part));
        Ok(Value::Condition(equals))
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
        if let Some(term) = self.dhcp6.and_then(|defs| self.term6(word, defs)) {
            return term;
        }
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
            "relay4" => self.sub_option(code::RELAY_AGENT),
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
        if part == "option" {
            return self.sub_option(code);
        }
        if code == code::PAD || EDITED.contains(&code) {
            self.cannot_compile(format!("option[{code}], which forwarding edits"));
            return Ok(Value::unknown_part(None, part));
        }
        let whole = Slice::whole(code);
        Ok(match part {
            "exists" => Value::Condition(Expr::Exists(whole)),
            "hex" if code == code::MESSAGE_TYPE => {
                Value::Slice(Slice { start: 3, len: 1, ..Slice::fact(Fact::MessageType) })
            }
            "hex" if !self.defs.is_rewritten(code) => Value::Slice(whole),
            "text" if self.defs.is_text(code, 0) => Value::Slice(whole),
            "text" if !is_read_late(code) => Value::Described(whole),
            _ => {
                self.cannot_compile(format!("option[{code}].{part}"));
                Value::From(whole)
            }
        })
    }

    /// `[code]`, then `.hex`, `.text` or `.exists`, inside the option `outer`.
    fn sub_option(&mut self, outer: u8) -> Parsed<Value> {
        self.expect(&["["])?;
        let sub = self.number::<u8>("a sub-option's code up to 255")?;
        self.expect(&["]"])?;
        self.expect(&["."])?;
        let part = self.expect(&["hex", "text", "exists"])?;
        let is_relays = outer == code::RELAY_AGENT;
        if is_relays && matches!(sub, 0 | relay::LINK_SELECTION | relay::SERVER_ID_OVERRIDE) {
            self.cannot_compile(format!("relay4[{sub}], which forwarding edits"));
            return Ok(Value::unknown_part(None, part));
        }
        let slice = Slice { sub, ..Slice::whole(outer) };
        let is_readable = is_relays || (sub != 0 && self.defs.containers().any(|it| it == outer));
        Ok(match part {
            "exists" if is_readable => Value::Condition(Expr::Exists(slice)),
            "hex" if is_readable => Value::Slice(slice),
            "text" if is_readable && self.defs.is_text(outer, sub) => Value::Slice(slice),
            // The circuit id and the remote id, which no version of Kea reads as text.
            "text" if is_relays && sub <= 2 => Value::Described(slice),
            _ => {
                self.cannot_compile(format!("option[{outer}].option[{sub}].{part}"));
                let within = if is_readable { slice } else { Slice::whole(outer) };
                Value::unknown_part(Some(within).filter(|_| outer != code::PAD), part)
            }
        })
    }

    fn field(&mut self, object: &str, fields: &[&str]) -> Parsed<Value> {
        self.expect(&["."])?;
        Ok(match self.expect(fields)? {
            "mac" => Value::Slice(Slice::fact(Fact::Mac)),
            "msgtype" => Value::Slice(Slice::fact(Fact::MessageType)),
            // No other kind of client gets this far.
            "htype" => Value::Literal(vec![0, 0, 0, ETHERNET]),
            "hlen" => Value::Literal(vec![0, 0, 0, 6]),
            field => {
                self.cannot_compile(format!("{object}.{field}"));
                Value::Unknown
            }
        })
    }

    /// `.enterprise`, or `[enterprise]` and then `.exists` or the option's `contents`.
    fn vendor(&mut self, word: &str, code: u8, contents: &str) -> Parsed<Value> {
        self.cannot_compile(word);
        if self.expect(&[".", "["])? == "." {
            return self.expect(&["enterprise"]).map(|_| Value::From(Slice::whole(code)));
        }
        if self.accept(&["*"]).is_none() {
            self.number::<u32>("an enterprise number or *")?;
        }
        self.expect(&["]"])?;
        self.expect(&["."])?;
        let part = self.expect(&["exists", contents])?;
        if part == "option" {
            return self.sub_option(code);
        }
        if part == "data" && self.accept(&["["]).is_some() {
            self.number::<u8>("an index")?;
            self.expect(&["]"])?;
        }
        Ok(Value::unknown_part(Some(Slice::whole(code)), part))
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
        Ok(of.substring(start, len).unwrap_or_else(|unknown| {
            self.cannot_compile("such a substring");
            unknown
        }))
    }

    fn function(&mut self, name: &str) -> Parsed<Value> {
        let (count, may_fail) = match name {
            "lcase" | "ucase" => (1, false),
            "concat" | "hexstring" | "match" => (2, false),
            "ifelse" | "sifelse" | "split" => (3, false),
            "addrtotext" | "int8totext" | "int16totext" | "int32totext" | "uint8totext"
            | "uint16totext" | "uint32totext" => (1, true),
            _ => {
                self.next -= 1;
                return self.fail(format!("expected a value or a condition, not {name:?}"));
            }
        };
        self.may_fail |= may_fail;
        let (mut arguments, mut field) = (Vec::new(), 0);
        for position in 0..count {
            self.expect(&[if position == 0 { "(" } else { "," }])?;
            match (name, position) {
                ("ifelse" | "sifelse", 0) => drop(self.condition()?),
                ("split", 2) => field = self.number::<i32>("a field's number")?,
                _ => arguments.push(self.bytes()?),
            }
        }
        self.expect(&[")"])?;
        let value = match (name, &arguments[..]) {
            ("match", _) => Err(Value::Condition(Expr::Unknown)),
            ("split", [of, Value::Literal(at)]) => of.split(at, field),
            ("hexstring", [of, Value::Literal(separator)]) => of.in_hex(separator),
            ("lcase" | "ucase", [of]) => of.in_case(name == "ucase"),
            _ => Err(Value::Unknown),
        };
        Ok(value.unwrap_or_else(|unknown| {
            self.cannot_compile(format!("{name}()"));
            unknown
        }))
    }
}
