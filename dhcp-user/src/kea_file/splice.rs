//! Joins a config's files into one text, and remembers where each piece came from.
//!
//! It also takes out what only Kea's dialect has: comments that start with `#`, and a comma after a
//! comma. An include may stand between any two tokens, so this comes before parsing.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::Place;
use super::includes::Files;
use crate::text::Plain;

const MAX_DEPTH: usize = 64;
/// Each takes about 200 bytes once it is parsed.
const MAX_VALUES: usize = 3_000_000;

#[derive(Default)]
pub struct Spliced {
    pub text: String,
    files: Vec<String>,
    /// In the order of `text`.
    marks: Vec<Mark>,
}

/// From `offset` on, the text is from this line of this file.
#[derive(Clone, Copy, Default)]
struct Mark {
    offset: u32,
    file: u32,
    line: u32,
}

impl Spliced {
    /// That of the first file.
    pub fn name(&self) -> &str {
        self.files.first().map_or("", String::as_str)
    }

    pub fn place(&self, offset: usize) -> Place {
        let after = self.marks.partition_point(|mark| mark.offset as usize <= offset);
        let mark = self.marks.get(after.saturating_sub(1)).copied().unwrap_or_default();
        self.place_of(mark.file, mark.line.max(1))
    }

    fn place_of(&self, file: u32, line: u32) -> Place {
        Place { file: self.files.get(file as usize).cloned().unwrap_or_default(), line }
    }
}

/// The text, and [`Files::moved`].
pub fn read(path: &Path) -> Result<(Spliced, Vec<(String, String)>)> {
    let name = if path == "-" { "<stdin>".into() } else { path.display().to_string() };
    let mut splicer = Splicer::default();
    let text = splicer.files.first(path).with_context(|| Plain(&name).to_string())?;
    splicer.add_file(name, &text)?;
    Ok((splicer.out, splicer.files.moved))
}

#[derive(Default)]
struct Splicer {
    out: Spliced,
    files: Files,
    depth: usize,
    values: usize,
    after_comma: bool,
}

enum Piece<'a> {
    /// White space, or a comment.
    Gap,
    Include(&'a str),
    Token,
}

impl Splicer {
    fn add_file(&mut self, name: String, mut rest: &str) -> Result<()> {
        let (file, mut line) = (self.out.files.len() as u32, 1);
        self.out.files.push(name);
        while !rest.is_empty() {
            let here = |out: &Spliced| out.place_of(file, line).to_string();
            let (piece, after) = next_piece(rest).with_context(|| here(&self.out))?;
            let text = &rest[..rest.len() - after.len()];
            match piece {
                Piece::Gap => self.out.text.push(' '),
                Piece::Token => {
                    self.add_token(text, file, line).with_context(|| here(&self.out))?
                }
                Piece::Include(written) => {
                    let context = || format!("{}: cannot include {written:?}", here(&self.out));
                    let (path, text) = self.files.include(written).with_context(context)?;
                    self.add_file(path.display().to_string(), &text)?;
                    self.files.close();
                }
            }
            line += text.bytes().filter(|&byte| byte == b'\n').count() as u32;
            rest = after;
        }
        Ok(())
    }

    fn add_token(&mut self, token: &str, file: u32, line: u32) -> Result<()> {
        match token {
            "{" | "[" => self.depth += 1,
            "}" | "]" => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        self.values += usize::from(matches!(token, "{" | "[" | ","));
        ensure!(self.depth <= MAX_DEPTH, "brackets nest more than {MAX_DEPTH} deep");
        ensure!(
            self.values <= MAX_VALUES,
            "there are more than {MAX_VALUES} values; use --kea-api"
        );
        if std::mem::replace(&mut self.after_comma, token == ",") && token == "," {
            return Ok(());
        }
        let Spliced { text, marks, .. } = &mut self.out;
        if marks.last().is_none_or(|mark| (mark.file, mark.line) != (file, line)) {
            marks.push(Mark { offset: text.len() as u32, file, line });
        }
        text.push_str(token);
        Ok(())
    }
}

/// The piece that `text` starts with, and what follows it.
fn next_piece(text: &str) -> Result<(Piece<'_>, &str)> {
    const MARKS: [char; 6] = ['{', '}', '[', ']', ',', ':'];
    let from = |found: Option<usize>| &text[found.unwrap_or(text.len())..];
    Ok(match text.as_bytes() {
        [b'#', ..] | [b'/', b'/', ..] => (Piece::Gap, from(text.find('\n'))),
        [b'/', b'*', ..] => {
            (Piece::Gap, text[2..].split_once("*/").context("this comment has no */")?.1)
        }
        [b'<', b'?', ..] => {
            let (path, after) =
                include(&text[2..]).context("expected <?include \"PATH\"?> after <?")?;
            (Piece::Include(path), after)
        }
        [b'"', ..] => (Piece::Token, after_string(&text[1..])?),
        _ if text.starts_with(char::is_whitespace) => (Piece::Gap, text.trim_start()),
        _ if text.starts_with(MARKS) => (Piece::Token, &text[1..]),
        // A number, a word, or something for the parser to refuse.
        _ => {
            let ends = |c: char| c.is_whitespace() || MARKS.contains(&c) || "\"#/<".contains(c);
            let end = text.char_indices().skip(1).find(|&(_, c)| ends(c));
            (Piece::Token, from(end.map(|(at, _)| at)))
        }
    })
}

fn include(directive: &str) -> Option<(&str, &str)> {
    let quoted = directive.trim_start().strip_prefix("include")?.trim_start();
    let (path, after) = quoted.strip_prefix('"')?.split_once('"')?;
    (path.len() < 4096 && !path.contains('\n')).then_some(())?;
    Some((path, after.trim_start().strip_prefix("?>")?))
}

fn after_string(inside: &str) -> Result<&str> {
    let mut is_escaped = false;
    for (at, byte) in inside.bytes().enumerate().take_while(|&(_, byte)| byte != b'\n') {
        if byte == b'"' && !is_escaped {
            return Ok(&inside[at + 1..]);
        }
        is_escaped = byte == b'\\' && !is_escaped;
    }
    bail!("a string on this line has no closing quote")
}
