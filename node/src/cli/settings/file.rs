//! The settings file: TOML, with the flags' names as keys.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use toml::{Spanned, Value};

use super::Given;
use super::flags::keys;
use crate::cli::encoding::Decoder;
use crate::cli::output::join;

pub(super) struct File {
    path: PathBuf,
    /// Each value as its flag would be written, and its line.
    values: BTreeMap<&'static str, (String, usize)>,
}

impl File {
    pub(super) fn read(path: PathBuf) -> Result<File, String> {
        let name = path.display();
        let saved = fs::read(&path)
            .map_err(|error| format!("cannot read the settings file {name}: {error}"))?;
        let mut bytes = Vec::new();
        let decoded = Decoder::default().push(&saved, true, &mut bytes);
        let line_at =
            |position| 1 + bytes.iter().take(position).filter(|&&byte| byte == b'\n').count();
        let mistake = |position, cause: &str| format!("{name} line {}: {cause}", line_at(position));

        decoded.map_err(|flaw| mistake(bytes.len(), flaw))?;
        let text = str::from_utf8(&bytes)
            .map_err(|error| mistake(error.valid_up_to(), "not UTF-8; save the file as UTF-8"))?;
        let table: BTreeMap<Spanned<String>, Value> = toml::from_str(text).map_err(|error| {
            let cause = format!(
                "{}; write a setting as `shards = 4` or `sync-interval = \"1s\"`",
                error.message().trim_end()
            );
            mistake(error.span().map_or(0, |span| span.start), &cause)
        })?;

        let mut values = BTreeMap::new();
        for (key, value) in &table {
            let (position, key) = (key.span().start, key.get_ref());
            let Some(setting) = keys().find(|setting| *setting == key.replace('_', "-")) else {
                let cause = format!("unknown key `{key}`; the keys are {}", join(keys(), ", "));
                return Err(mistake(position, &cause));
            };
            let text = if setting == "peers" { list_text(value) } else { scalar_text(value) };
            let text = text.ok_or_else(|| {
                let cause = format!("`{key}` cannot be this {}; give a string", value.type_str());
                mistake(position, &cause)
            })?;
            if values.insert(setting, (text, line_at(position))).is_some() {
                return Err(mistake(position, &format!("`{setting}` is set twice; keep one")));
            }
        }
        Ok(File { path, values })
    }

    pub(super) fn find(&self, setting: &str) -> Option<Given<'_>> {
        let (text, line) = self.values.get(setting)?;
        Some(Given {
            text: text.into(),
            origin: format!("`{setting}` in {} line {line}", self.path.display()),
            folder: self.path.parent()?,
        })
    }
}

fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Integer(number) => Some(number.to_string()),
        Value::Boolean(switch) => Some(switch.to_string()),
        _ => None,
    }
}

/// Takes `"0=a:1,1=b:1"`, `["0=a:1", "1=b:1"]` and `{ 0 = "a:1", 1 = "b:1" }` alike.
fn list_text(value: &Value) -> Option<String> {
    let entries: Option<Vec<_>> = match value {
        Value::Array(items) => items.iter().map(scalar_text).collect(),
        Value::Table(table) => {
            table.iter().map(|(key, item)| Some(format!("{key}={}", scalar_text(item)?))).collect()
        }
        scalar => return scalar_text(scalar),
    };
    Some(entries?.join(","))
}
