//! The names of streams, topics and groups.
//!
//! Each is 1 to 249 of `A-Z a-z 0-9 . _ -`, and neither `.` nor `..`. That is Kafka's rule, and
//! makes a name safe in a path, a URL and a log line.

use std::fmt;

/// The stream that always exists.
pub const DEFAULT_STREAM: &str = "default";

const MAX_NAME_BYTES: usize = 249;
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
    check(name).map_err(|flaw| NameError { of: "group", quoted: quote(name), part: "it", flaw })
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
