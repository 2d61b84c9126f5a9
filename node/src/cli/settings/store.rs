//! The settings of the object store.

use super::Sources;
use crate::{Bucket, StoreSettings};

const S3_SETTINGS: [&str; 5] =
    ["s3-endpoint", "s3-region", "s3-access-key", "s3-secret-key", "s3-secret-key-file"];

impl Sources<'_> {
    pub(super) fn object_store(&self) -> Result<Option<StoreSettings>, String> {
        let is_url =
            self.find("object-store").is_some_and(|it| it.text.to_string_lossy().contains("://"));
        let Some(bucket) = (if is_url { self.get("object-store", bucket)? } else { None }) else {
            if let Some(given) = S3_SETTINGS.iter().find_map(|name| self.find(name)) {
                return Err(format!("{} is set, but object-store is no s3://BUCKET", given.origin));
            }
            return Ok(self.path("object-store")?.map(StoreSettings::Directory));
        };
        let keys = match (self.get("s3-access-key", word)?, &self.secrets("s3-secret-key")?[..]) {
            (Some(id), [secret]) => Some((id, secret.clone())),
            (None, []) => None,
            _ => return Err("give both s3-access-key and one s3-secret-key, or neither".into()),
        };
        let (endpoint, region) = (self.get("s3-endpoint", endpoint)?, self.get("s3-region", word)?);
        Ok(Some(StoreSettings::S3(Bucket { endpoint, region, keys, ..bucket })))
    }
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// The HTTP client puts it into a header.
fn word(text: &str) -> Result<String, String> {
    is_word(text)
        .then(|| text.to_owned())
        .ok_or("expected letters, digits, '-', '_' and '.'".into())
}

fn bucket(text: &str) -> Result<Bucket, String> {
    let place = text.split_once("://").filter(|(scheme, _)| scheme.eq_ignore_ascii_case("s3"));
    let place =
        place.ok_or("expected a directory, or s3://BUCKET[/PREFIX]")?.1.trim_end_matches('/');
    if !place.split('/').all(|part| is_word(part) && !part.starts_with('.')) {
        return Err("a bucket and a prefix have letters, digits, '-', '_' and '.'".into());
    }
    let (name, prefix) = place.split_once('/').unwrap_or((place, ""));
    Ok(Bucket { name: name.to_owned(), prefix: prefix.to_owned(), ..Bucket::default() })
}

fn endpoint(text: &str) -> Result<String, String> {
    let url = reqwest::Url::parse(text).ok();
    let url = url.filter(|url| ["http", "https"].contains(&url.scheme()) && url.query().is_none());
    let url =
        url.ok_or("expected a URL, such as https://s3.example.com or http://10.0.0.1:9000")?;
    Ok(url.as_str().trim_end_matches('/').to_owned())
}
