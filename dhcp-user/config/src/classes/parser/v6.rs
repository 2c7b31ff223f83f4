//! The terms of a class test that name a part of a DHCPv6 request.

use super::{Expr, Parsed, Parser, Slice, Token, Value};
use crate::classes::v6::{FIRST_TUPLE, VENDOR_CLASS};
use crate::options::v6::{Definitions6, VENDOR_OPTIONS};

/// The server's DUID and the IAs, which forwarding edits, and the relay's message.
const UNREADABLE: [u8; 6] = [0, 2, 3, 4, 9, 25];

impl Parser<'_> {
    /// `None` if `word` means the same for both families.
    pub(super) fn term6(&mut self, word: &str, defs: &Definitions6) -> Option<Parsed<Value>> {
        Some(match word {
            "option" => self.option6(defs),
            "relay6" => self.relay6(defs),
            "pkt6" => self.field(word, &["transid", "msgtype"]).map(|_| {
                self.cannot_compile("pkt6");
                Value::Unknown
            }),
            "vendor" => self.vendor6(defs),
            "vendor-class" => self.vendor_class(),
            "relay4" | "pkt4" => self.fail(format!("{word} is for DHCPv4")),
            _ => return None,
        })
    }

    /// `[code]`, then `.hex`, `.text` or `.exists`, or `.option` where that `may_nest`.
    fn code_and_part(
        &mut self,
        defs: &Definitions6,
        may_nest: bool,
    ) -> Parsed<(u16, &'static str)> {
        self.expect(&["["])?;
        let code = match *self.peek() {
            Token::Word(name) => {
                let Some(code) = defs.code(name) else { return self.expected("an option's name") };
                self.next += 1;
                code
            }
            _ => self.number("an option's name or code")?,
        };
        self.expect(&["]"])?;
        self.expect(&["."])?;
        let parts = ["hex", "text", "exists", "option"];
        let part = self.expect(&parts[..3 + usize::from(may_nest)])?;
        Ok((code, parts.into_iter().find(|known| *known == part).unwrap_or_default()))
    }

    fn option6(&mut self, defs: &Definitions6) -> Parsed<Value> {
        let (code, part) = self.code_and_part(defs, true)?;
        let whole = u8::try_from(code).ok().filter(|it| !UNREADABLE.contains(it)).map(Slice::whole);
        Ok(match (whole, part) {
            (Some(whole), "exists") => Value::Condition(Expr::Exists(whole)),
            (Some(whole), "hex") if defs.is_kept_as_sent(code) => Value::Slice(whole),
            (Some(whole), "text") if !defs.is_text(code) => Value::Described(whole),
            _ => {
                self.cannot_compile(format!("option[{code}].{part}"));
                let part = if part == "option" { self.code_and_part(defs, false)?.1 } else { part };
                Value::unknown_part(whole, part)
            }
        })
    }

    fn relay6(&mut self, defs: &Definitions6) -> Parsed<Value> {
        self.cannot_compile("relay6");
        self.expect(&["["])?;
        self.number::<i8>("a relay's number")?;
        self.expect(&["]"])?;
        self.expect(&["."])?;
        Ok(match self.expect(&["option", "peeraddr", "linkaddr"])? {
            "option" => Value::unknown_part(None, self.code_and_part(defs, false)?.1),
            _ => Value::Unknown,
        })
    }

    /// `[enterprise].` gives the condition that `option` is of that vendor, and `.enterprise` none.
    fn enterprise(&mut self, option: Slice) -> Parsed<Option<Expr>> {
        if self.expect(&[".", "["])? == "." {
            return self.expect(&["enterprise"]).map(|_| None);
        }
        let number: u32 = match self.accept(&["*"]) {
            Some(_) => 0,
            None => self.number("an enterprise number or *")?,
        };
        self.expect(&["]"])?;
        self.expect(&["."])?;
        Ok(Some(match number {
            0 => Expr::Exists(option),
            _ => Expr::Equals(Slice { len: 4, ..option }, number.to_be_bytes().into()),
        }))
    }

    fn vendor6(&mut self, defs: &Definitions6) -> Parsed<Value> {
        let option = Slice::whole(VENDOR_OPTIONS);
        let Some(is_theirs) = self.enterprise(option)? else {
            return Ok(Value::Slice(Slice { len: 4, ..option }));
        };
        if self.expect(&["exists", "option"])? == "exists" {
            return Ok(Value::Condition(is_theirs));
        }
        self.cannot_compile("a vendor's sub-option");
        Ok(match self.code_and_part(defs, false)?.1 {
            "exists" => Value::Condition(Expr::All(vec![is_theirs, Expr::Unknown])),
            _ => Value::If(is_theirs, Value::Unknown.into()),
        })
    }

    fn vendor_class(&mut self) -> Parsed<Value> {
        let option = Slice::whole(VENDOR_CLASS);
        let Some(is_theirs) = self.enterprise(option)? else {
            return Ok(Value::Slice(Slice { len: 4, ..option }));
        };
        if self.expect(&["exists", "data"])? == "exists" {
            return Ok(Value::Condition(is_theirs));
        }
        if self.accept(&["["]).is_some() {
            let index = self.number::<u8>("an index")?;
            self.expect(&["]"])?;
            if index != 0 {
                self.cannot_compile(format!("vendor-class.data[{index}]"));
                return Ok(Value::If(is_theirs, Value::Unknown.into()));
            }
        }
        Ok(Value::If(is_theirs, Value::Slice(FIRST_TUPLE).into()))
    }
}
