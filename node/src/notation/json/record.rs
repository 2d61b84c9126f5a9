//! A record as a line of JSON. What [`write()`] prints, [`read`] takes back without loss.
//!
//! A key or value is `null`, a string, or `{"base64":"…"}` if its bytes are not UTF-8.

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::de::{self, IgnoredAny};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use stamplog_client::{Header, Record};

/// A record as it is printed.
#[derive(Serialize)]
pub(crate) struct Line<'a> {
    pub(crate) partition: u32,
    pub(crate) offset: u64,
    pub(crate) timestamp: i64,
    #[serde(serialize_with = "write_field")]
    pub(crate) key: &'a Option<Bytes>,
    #[serde(serialize_with = "write_field")]
    pub(crate) value: &'a Option<Bytes>,
    #[serde(serialize_with = "write_headers")]
    pub(crate) headers: &'a [Header],
}

pub(crate) fn write(output: &mut impl Write, line: &Line) -> io::Result<()> {
    Ok(serde_json::to_writer(output, line)?)
}

fn write_field<S: Serializer>(field: &Option<Bytes>, serializer: S) -> Result<S::Ok, S::Error> {
    let Some(bytes) = field else { return serializer.serialize_none() };
    if let Ok(text) = str::from_utf8(bytes) {
        return serializer.serialize_str(text);
    }
    let mut object = serializer.serialize_map(Some(1))?;
    object.serialize_entry("base64", &BASE64_STANDARD.encode(bytes))?;
    object.end()
}

fn write_headers<S: Serializer>(headers: &[Header], serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct HeaderOut<'a> {
        name: &'a str,
        #[serde(serialize_with = "write_field")]
        value: &'a Option<Bytes>,
    }
    serializer.collect_seq(headers.iter().map(|Header { name, value }| HeaderOut { name, value }))
}

/// Unknown fields are refused, or any other JSON would quietly become records without values.
#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct RecordIn {
    #[serde(deserialize_with = "read_field")]
    pub(crate) key: Option<Bytes>,
    #[serde(deserialize_with = "read_field")]
    pub(crate) value: Option<Bytes>,
    pub(crate) headers: Option<Vec<HeaderIn>>,
    pub(crate) timestamp: Option<i64>,
    pub(crate) partition: Option<u32>,
    /// A log gives out its own offsets.
    #[serde(rename = "offset")]
    _offset: IgnoredAny,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct HeaderIn {
    pub(crate) name: String,
    #[serde(default, deserialize_with = "read_field")]
    pub(crate) value: Option<Bytes>,
}

/// Also returns the partition that the line names.
pub(crate) fn read(line: &[u8]) -> Result<(Record, Option<u32>), String> {
    // Serde would take an array for the fields in their order.
    if !line.trim_ascii_start().starts_with(b"{") {
        return Err(r#"expected a JSON object such as {"key":"k","value":"v"}"#.into());
    }
    let RecordIn { key, value, headers, timestamp, partition, .. } =
        serde_json::from_slice(line)
            .map_err(|error| error.to_string().replace(" at line 1 column ", " at column "))?;
    let mut record = value.map_or_else(Record::null, Record::new);
    record = key.into_iter().fold(record, Record::key);
    record = timestamp.into_iter().fold(record, Record::timestamp_ms);
    record =
        headers.into_iter().flatten().fold(
            record,
            |record, HeaderIn { name, value }| match value {
                Some(value) => record.header(name, value),
                None => record.null_header(name),
            },
        );
    Ok((record, partition))
}

fn read_field<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Bytes>, D::Error> {
    let value = match Value::deserialize(deserializer)? {
        Value::Null => return Ok(None),
        Value::String(text) => return Ok(Some(text.into())),
        other => other,
    };
    let object = value.as_object().filter(|object| object.len() == 1);
    let Some(encoded) = object.and_then(|object| object.get("base64")?.as_str()) else {
        return Err(de::Error::custom(r#"expected a string, null or {"base64":"…"}"#));
    };
    match BASE64_STANDARD.decode(encoded) {
        Ok(bytes) => Ok(Some(bytes.into())),
        Err(error) => Err(de::Error::custom(format!("wrong base64 ({error})"))),
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    #[test]
    fn a_line_has_the_documented_shape() {
        let headers = [Header { name: "h".into(), value: None }];
        let (key, value) = (&Some("7".into()), &Some(Bytes::from_static(b"\xff")));
        let line = Line { partition: 1, offset: 2, timestamp: 3, key, value, headers: &headers };
        assert_eq!(
            serde_json::to_string(&line).unwrap(),
            concat!(
                r#"{"partition":1,"offset":2,"timestamp":3,"key":"7","value":{"base64":"/w=="},"#,
                r#""headers":[{"name":"h","value":null}]}"#
            )
        );
    }

    #[test]
    fn other_json_is_refused_with_its_cause() {
        for (line, cause) in [
            ("", "JSON object"),
            (r#"["k","v"]"#, "JSON object"),
            (r#"{"amount":3}"#, "unknown field `amount`"),
            (r#"{"value":3}"#, "a string, null or"),
            (r#"{"value":{"base64":"","more":1}}"#, "a string, null or"),
            (r#"{"value":{"base64":"?"}}"#, "wrong base64"),
            (r#"{"headers":[{"value":"v"}]}"#, "missing field `name`"),
            (r#"{"value":"a"} x"#, "trailing characters at column 15"),
        ] {
            let error = read(line.as_bytes()).unwrap_err();
            assert!(error.contains(cause), "{line}: {error}");
        }
    }

    fn field() -> impl Strategy<Value = Option<Bytes>> {
        proptest::option::of(prop_oneof![
            vec(any::<u8>(), 0..20).prop_map(Bytes::from),
            vec(any::<char>(), 0..20).prop_map(|text| String::from_iter(text).into()),
            Just(r#"{"base64":"/w=="}"#.into()),
        ])
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_printed_record_reads_back(
            key in field(),
            value in field(),
            headers in vec((".{0,5}", field()), 0..4),
            timestamp: i64,
        ) {
            let mut expected = value.clone().map_or_else(Record::null, Record::new);
            expected = key.clone().into_iter().fold(expected, Record::key).timestamp_ms(timestamp);
            for (name, value) in headers.clone() {
                expected = match value {
                    Some(value) => expected.header(name, value),
                    None => expected.null_header(name),
                };
            }

            let headers = headers.into_iter().map(|(name, value)| Header { name, value });
            let (key, value, headers) = (&key, &value, &headers.collect::<Vec<_>>());
            let mut text = Vec::new();
            write(&mut text, &Line { partition: 1, offset: 2, timestamp, key, value, headers })?;
            prop_assert!(!text.contains(&b'\n') && !text.contains(&b'\r'));
            prop_assert_eq!(read(&text), Ok((expected, Some(1))));
        }
    }
}
