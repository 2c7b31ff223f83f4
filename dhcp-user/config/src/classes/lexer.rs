//! The tokens of a class test.

use std::net::IpAddr;

use super::TestError;
use crate::options::hex_digits;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Token<'a> {
    /// A keyword, an option's name, or punctuation.
    Word(&'a str),
    Number(i64),
    Text(&'a str),
    /// Hex digits or an address.
    Bytes(Vec<u8>),
    End,
}

/// The tokens of `test` with their offsets, ended by [`Token::End`].
pub(super) fn tokens(test: &str) -> Result<Vec<(usize, Token<'_>)>, TestError> {
    let mut tokens = Vec::new();
    let mut rest = test.trim_ascii_start();
    while !rest.is_empty() {
        let offset = test.len() - rest.len();
        let (token, len) = first(rest).map_err(|cause| TestError::at(test, offset, cause))?;
        tokens.push((offset, token));
        rest = rest[len..].trim_ascii_start();
    }
    tokens.push((test.len(), Token::End));
    Ok(tokens)
}

fn first(text: &str) -> Result<(Token<'_>, usize), String> {
    if let Some(rest) = text.strip_prefix('\'') {
        let (inside, _) = rest.split_once('\'').ok_or("this quote is never closed")?;
        return Ok((Token::Text(inside), inside.len() + 2));
    }
    let punctuation = ["==", ".", "(", ")", "[", "]", ",", "*", "+"];
    if let Some(mark) = punctuation.into_iter().find(|mark| text.starts_with(mark)) {
        return Ok((Token::Word(mark), mark.len()));
    }
    let run = |marks: &str| {
        let end = text.find(|char: char| !char.is_ascii_alphanumeric() && !marks.contains(char));
        &text[..end.unwrap_or(text.len())]
    };
    let (word, address) = (run("-_"), run(".:"));
    let token = match address.parse() {
        Ok(IpAddr::V4(ip)) => return Ok((Token::Bytes(ip.octets().into()), address.len())),
        Ok(IpAddr::V6(ip)) => return Ok((Token::Bytes(ip.octets().into()), address.len())),
        Err(_) if word.starts_with(|char: char| char.is_ascii_alphabetic()) => {
            Some(Token::Word(word))
        }
        Err(_) => match word.strip_prefix("0x").or(word.strip_prefix("0X")) {
            Some("") => None,
            Some(digits) => hex_digits(digits).map(Token::Bytes),
            None => word.parse().ok().map(Token::Number),
        },
    };
    token.map(|token| (token, word.len())).ok_or_else(|| match text.chars().next() {
        Some('"') => "text goes in 'single quotes'".into(),
        Some('=') => "comparison is written ==".into(),
        Some('!') => "write not (a == b)".into(),
        Some(char) if word.is_empty() => format!("unexpected {char:?}"),
        _ => format!("{word:?} is not a number"),
    })
}
