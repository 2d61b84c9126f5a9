//! What the workload's records hold. A tombstone has no value, so a header says which record it is.

use bytes::Bytes;
use stamplog_client::{Header, Record};
use stamplog_proto::batch;

use crate::cluster::stage::Stage;
use crate::history::{Key, RecordId};

fn name(key: Key) -> Bytes {
    format!("key-{}", key.number).into()
}

pub(super) fn record(id: RecordId, key: Option<Key>) -> Record {
    match key {
        None => Record::new(id.value()),
        Some(key) if key.is_tombstone => Record::null().key(name(key)).header("id", id.value()),
        Some(key) => Record::new(id.value()).key(name(key)),
    }
}

/// The same, for a client that builds its own batches.
pub(super) fn in_batch(id: RecordId, key: Option<Key>) -> batch::Record {
    let mut record = batch::Record { key: key.map(name), ..batch::Record::default() };
    let value = Some(id.value().into());
    match key.is_some_and(|key| key.is_tombstone) {
        true => record.headers.push(Header { name: "id".into(), value }),
        false => record.value = value,
    }
    record
}

/// The bytes that [`RecordId::of`] knows a record by.
pub(in crate::cluster) fn identity<'a>(
    value: &'a Option<Bytes>,
    headers: &'a [Header],
) -> Option<&'a [u8]> {
    value.as_deref().or_else(|| headers.first()?.value.as_deref())
}

/// Which record this is, if it is just as that one was sent.
pub(in crate::cluster) fn check(
    stage: &Stage,
    key: &Option<Bytes>,
    value: &Option<Bytes>,
    headers: &[Header],
) -> Result<RecordId, String> {
    let id = RecordId::of(identity(value, headers)).filter(|id| id.0 < stage.sent());
    let id = id.ok_or("a record that nobody sent")?;
    let sent = stage.plan.policy.key_of(id);
    let is_same = *key == sent.map(name) && value.is_none() == sent.is_some_and(|k| k.is_tombstone);
    if is_same { Ok(id) } else { Err(format!("{id} with the key {key:?} and the value {value:?}")) }
}
