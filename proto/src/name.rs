//! The names of streams, topics, groups, transactional ids, checkpoints, users and tokens.
//!
//! A stream's or a topic's is 1 to 249 of `A-Z a-z 0-9 . _ -`, and neither `.` nor `..`. That is
//! Kafka's rule, and makes a name safe in a path, a URL and a log line. Kafka's applications give
//! their groups any name, so the others are any printable text, and are never part of a path.

use std::fmt;

/// The stream that always exists.
pub const DEFAULT_STREAM: &str = "default";

const MAX_NAME_BYTES: usize = 249;
const MAX_GROUP_NAME_BYTES: usize = 4096;
const MAX_TRANSACTIONAL_ID_BYTES: usize = 512;
const MAX_CHECKPOINT_NAME_BYTES: usize = 255;
const MAX_QUOTED_CHARS: usize = 64;

/// A topic's full name, known to be valid. It is displayed as `STREAM/TOPIC`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicName {
    stream: String,
    topic: String,
}

impl TopicName {
    /// Reads `STREAM/TOPIC`, or `TOPIC` in `default_stream`.
    ///
    /// ```
    /// # use stamplog_proto::name::TopicName;
    /// assert_eq!(TopicName::parse("orders", "shop")?.to_string(), "shop/orders");
    /// assert!(TopicName::parse("../x", "shop").is_err());
    /// # Ok::<(), stamplog_proto::name::NameError>(())
    /// ```
    pub fn parse(text: &str, default_stream: &str) -> Result<Self, NameError> {
        let (stream, topic) = match text.split_once('/') {
            Some(parts) => parts,
            None => check_stream(default_stream).map(|()| (default_stream, text))?,
        };
        let invalid = |part, flaw| NameError { of: "topic", quoted: quote(text), part, flaw };
        check(stream).map_err(|flaw| invalid("its stream", flaw))?;
        check(topic).map_err(|flaw| invalid("a topic", flaw))?;
        Ok(Self { stream: stream.to_owned(), topic: topic.to_owned() })
    }

    /// The part before the slash.
    pub fn stream(&self) -> &str {
        &self.stream
    }

    /// The part after the slash.
    pub fn topic(&self) -> &str {
        &self.topic
    }
}

impl fmt::Display for TopicName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.stream, self.topic)
    }
}

/// Splits a group's `STREAM/NAME`, or `NAME` in `default_stream`, into its stream and its name.
/// A name that has a slash needs its stream.
pub fn parse_group<'a>(
    text: &'a str,
    default_stream: &'a str,
) -> Result<(&'a str, &'a str), NameError> {
    let (stream, name) = text.split_once('/').unwrap_or((default_stream, text));
    check_stream(stream).and(check_group(name)).map(|()| (stream, name))
}

/// Checks the name of a stream.
pub fn check_stream(name: &str) -> Result<(), NameError> {
    check(name).map_err(|flaw| NameError { of: "stream", quoted: quote(name), part: "it", flaw })
}

/// Checks the name of a group or a lone consumer, without its stream.
pub fn check_group(name: &str) -> Result<(), NameError> {
    check_text("group", name, MAX_GROUP_NAME_BYTES)
}

/// Like [`parse_group`], for a transactional id.
pub fn parse_transactional_id<'a>(
    text: &'a str,
    default_stream: &'a str,
) -> Result<(&'a str, &'a str), NameError> {
    let (stream, name) = text.split_once('/').unwrap_or((default_stream, text));
    check_stream(stream).and(check_transactional_id(name)).map(|()| (stream, name))
}

/// Checks a transactional id, without its stream.
pub fn check_transactional_id(name: &str) -> Result<(), NameError> {
    check_text("transactional id", name, MAX_TRANSACTIONAL_ID_BYTES)
}

/// Checks the name of a checkpoint.
pub fn check_checkpoint(name: &str) -> Result<(), NameError> {
    check_text("checkpoint", name, MAX_CHECKPOINT_NAME_BYTES)
}

/// Checks the name of a user. It may be an e-mail address.
pub fn check_user(name: &str) -> Result<(), NameError> {
    check_account("user", name)
}

/// Checks the name of a token.
pub fn check_token(name: &str) -> Result<(), NameError> {
    check_account("token", name)
}

fn check_account(of: &'static str, name: &str) -> Result<(), NameError> {
    let invalid = |flaw| NameError { of, quoted: quote(name), part: "it", flaw };
    check(&name.replace(['@', '+'], "_")).map_err(invalid)
}

fn check_text(of: &'static str, name: &str, most: usize) -> Result<(), NameError> {
    let flaw = match name.chars().find(|&c| !is_printable(c)) {
        Some(c) => Flaw::Unprintable(c),
        None if name.is_empty() => Flaw::Empty,
        None if name.len() > most => Flaw::TextLength(most, name.len()),
        None => return Ok(()),
    };
    Err(NameError { of, quoted: quote(name), part: "it", flaw })
}

/// Whether a character can neither steer a terminal, nor end a line, nor reverse what follows it.
pub fn is_printable(c: char) -> bool {
    !c.is_control() && !matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Why a name is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid {of} name {quoted}: {part} {flaw}")]
pub struct NameError {
    of: &'static str,
    quoted: String,
    part: &'static str,
    flaw: Flaw,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
enum Flaw {
    #[error("cannot be empty")]
    Empty,
    #[error("cannot be \".\" or \"..\"")]
    Dots,
    #[error("cannot contain {0:?}; use ASCII letters, digits, '.', '_' and '-'")]
    Character(char),
    #[error("can have at most {MAX_NAME_BYTES} characters, not {0}")]
    Length(usize),
    #[error("cannot contain the control character {0:?}")]
    Unprintable(char),
    #[error("can have at most {0} bytes, not {1}")]
    TextLength(usize, usize),
}

fn check(name: &str) -> Result<(), Flaw> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    if let Some(c) = name.chars().find(|&c| !allowed(c)) {
        return Err(Flaw::Character(c));
    }
    match name {
        "" => Err(Flaw::Empty),
        "." | ".." => Err(Flaw::Dots),
        _ if name.len() > MAX_NAME_BYTES => Err(Flaw::Length(name.len())),
        _ => Ok(()),
    }
}

/// Makes a stranger's text fit for a terminal or a log.
fn quote(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}
