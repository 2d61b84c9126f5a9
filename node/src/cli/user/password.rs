//! Where a new password comes from. It is never an argument, which other users can see.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use rand::distr::{Alphanumeric, SampleString};
use serde_json::json;
use stamplog_client::{Error, ErrorKind, UserInfo, UserSettings};

use super::{user_json, user_text};
use crate::cli::encoding::Decoder;
use crate::cli::failure::{Failure, Result};
use crate::cli::output::Format;

pub(super) const HELP: &str = "Without --password-file or --no-password, the password is that in \
                               STAMPLOG_NEW_PASSWORD, or else it is generated and shown once.";

const VARIABLE: &str = "STAMPLOG_NEW_PASSWORD";
const PASSWORD_BYTES: RangeInclusive<usize> = 8..=1024;
/// Room for the longest password in UTF-16, and an end to `/dev/zero`.
const MAX_FILE_BYTES: usize = 4096;
/// 142 bits, in characters that neither a shell nor a connection string needs escaped.
const GENERATED_CHARS: usize = 24;

#[derive(clap::Args)]
#[group(skip)]
pub(in crate::cli) struct Args {
    /// Read the password from this file, or from standard input for `-`
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Leave it without a password: it logs in with tokens alone
    #[arg(long, conflicts_with_all = ["password_file", "no_scram"])]
    no_password: bool,
    /// Keep no keys for Kafka's SCRAM, which are faster to guess at than the password's hash
    #[arg(long)]
    no_scram: bool,
}

pub(super) struct NewPassword {
    text: Option<String>,
    is_generated: bool,
    scram: bool,
}

impl NewPassword {
    pub(super) fn choose(args: &Args) -> Result<Self> {
        let variable = std::env::var_os(VARIABLE).filter(|text| !text.is_empty());
        let (text, is_generated) = match (&args.password_file, variable) {
            _ if args.no_password => (None, false),
            (Some(path), _) => (Some(read(path)?), false),
            (None, Some(text)) => {
                let text = check(text.as_encoded_bytes());
                (Some(text.map_err(|flaw| Failure::usage(format!("{VARIABLE}: {flaw}")))?), false)
            }
            (None, None) => {
                (Some(Alphanumeric.sample_string(&mut rand::rng(), GENERATED_CHARS)), true)
            }
        };
        Ok(Self { text, is_generated, scram: !args.no_scram })
    }

    pub(super) fn is_absent(&self) -> bool {
        self.text.is_none()
    }

    pub(super) fn add_to(&self, settings: UserSettings) -> UserSettings {
        match &self.text {
            Some(text) => settings.password(text).scram(self.scram),
            None => settings.no_password(),
        }
    }

    /// Prints the user after `done`, and a generated password even if it only may be in force:
    /// the last administrator would otherwise be locked out.
    pub(super) fn report(
        self,
        outcome: Result<UserInfo, Error>,
        done: &str,
        format: &Format,
    ) -> Result {
        match (outcome, self.text.filter(|_| self.is_generated)) {
            (Ok(user), None) => {
                format.print(user_json(&user), format!("{done} {}", user_text(&user)))
            }
            (Ok(user), Some(password)) => {
                let text = format!(
                    "{done} {}\nThe password of the user {} is: {password}",
                    user_text(&user),
                    user.name
                );
                let mut json = user_json(&user);
                json["password"] = password.into();
                format.print(json, text).map_err(Failure::never_success)
            }
            (Err(error), Some(password)) if error.kind() == ErrorKind::Unknown => {
                let text = format!("If the change takes effect, the password is: {password}");
                format
                    .print(json!({"password": password}), text)
                    .map_err(Failure::never_success)?;
                Err(error.into())
            }
            (Err(error), _) => Err(error.into()),
        }
    }
}

/// Its errors leave out the path, where someone may have put the password itself.
fn read(path: &Path) -> Result<String> {
    let mistake = |flaw| Failure::usage(format!("--password-file: {flaw}"));
    let unreadable = |error| mistake(format!("cannot read it: {error}; name a file, or `-`"));
    let input: Box<dyn Read> = if path != Path::new("-") {
        Box::new(File::open(path).map_err(unreadable)?)
    } else if io::stdin().is_terminal() {
        return Err(mistake(format!(
            "the terminal would show the password; pipe it in, or type it after \
             `read -rs {VARIABLE} && export {VARIABLE}` and leave this flag out"
        )));
    } else {
        Box::new(io::stdin())
    };
    let mut saved = Vec::new();
    input.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut saved).map_err(unreadable)?;
    parse_file(&saved).map_err(mistake)
}

fn parse_file(saved: &[u8]) -> Result<String, String> {
    if saved.len() > MAX_FILE_BYTES {
        return Err("it is too long for a password; give a file that holds nothing else".into());
    }
    let mut bytes = Vec::new();
    Decoder::default().push(saved, true, &mut bytes)?;
    while bytes.pop_if(|byte| matches!(byte, b'\r' | b'\n')).is_some() {}
    check(&bytes)
}

fn check(bytes: &[u8]) -> Result<String, String> {
    let text = str::from_utf8(bytes).or(Err("the password is not UTF-8; convert it"))?;
    if text.contains(['\r', '\n']) {
        return Err("it has several lines; give the password alone".into());
    }
    if !PASSWORD_BYTES.contains(&text.len()) {
        let flaw = if text.len() < *PASSWORD_BYTES.start() { "short" } else { "long" };
        let (least, most) = PASSWORD_BYTES.into_inner();
        return Err(format!("the password is too {flaw}; give one of {least} to {most} bytes"));
    }
    Ok(text.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_loses_its_mark_and_its_line_end_and_nothing_else() {
        let utf16 = "\u{feff} größe 12 \r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [" größe 12 ".into(), "\u{feff} größe 12 \n\n".into(), utf16] {
            let saved: Vec<u8> = saved;
            assert_eq!(parse_file(&saved).as_deref(), Ok(" größe 12 "));
        }
    }

    #[test]
    fn a_wrong_file_names_its_cause() {
        for (saved, cause) in [
            (&b""[..], "too short"),
            (b"1234567\n", "too short"),
            (&[b'x'; 1025], "too long"),
            (&[b'\n'; 5000], "too long"),
            (b"alice\npassword\n", "several lines"),
            (b"gr\xf6\xdfe 1234", "not UTF-8"),
        ] {
            let error = parse_file(saved).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
