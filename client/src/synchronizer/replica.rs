//! One process's copy of a shared value, and the records that stand for it.
//!
//! Each record says how many updates came before it, so a reader can tell whether the offsets that
//! it has passed over held anything that it needs. A snapshot is the value before the update that
//! follows it in the same batch.

use bytes::Bytes;

use super::SharedState;
use crate::{Error, ErrorKind, ReadRecord, Record};

/// The keys of the records. They also name the format.
const UPDATE: &str = "stamplog-update-1";
const SNAPSHOT: &str = "stamplog-snapshot-1";
const COUNT_HEADER: &str = "updates-before";

/// A snapshot follows once the updates since the last are as large as that, and this large. So
/// snapshots at most double the writes, and a newcomer reads at most about two snapshots' worth.
const LEAST_BYTES_BETWEEN_SNAPSHOTS: usize = 64 << 10;
/// What an update costs a reader beside its value.
const RECORD_BYTES: usize = 128;

pub(super) struct Replica<S> {
    topic: String,
    pub(super) state: S,
    /// The offset after those that it has taken in.
    pub(super) next: u64,
    /// How many updates have led to the state.
    updates: u64,
    snapshot_bytes: usize,
    bytes_since_snapshot: usize,
    failure: Option<Error>,
}

impl<S: SharedState> Replica<S> {
    pub(super) fn new(topic: String) -> Self {
        let (state, next, updates, snapshot_bytes, bytes_since_snapshot, failure) =
            Default::default();
        Self { topic, state, next, updates, snapshot_bytes, bytes_since_snapshot, failure }
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn is_snapshot_due(&self) -> bool {
        self.bytes_since_snapshot >= self.snapshot_bytes.max(LEAST_BYTES_BETWEEN_SNAPSHOTS)
    }

    /// The batch that applies `update` to the current state.
    pub(super) fn records(&self, update: &S::Update) -> Result<Vec<Record>, Error> {
        let record = |key, value: serde_json::Result<Vec<u8>>| match value {
            Ok(value) => {
                Ok(Record::new(value).key(key).header(COUNT_HEADER, self.updates.to_string()))
            }
            Err(error) => {
                Err(Error::invalid(format!("the shared state or its update is no JSON: {error}")))
            }
        };
        let mut records = Vec::new();
        if self.is_snapshot_due() {
            // The update goes on without it, and may be the one that mends the state.
            let warn = |error: &Error| tracing::warn!("{} gets no snapshot: {error}", self.topic);
            records.extend(record(SNAPSHOT, encode(&self.state)).inspect_err(warn).ok());
        }
        records.push(record(UPDATE, encode(update))?);
        Ok(records)
    }

    /// Its own [`records`](Self::records) are in the log, at `next`.
    pub(super) fn on_written(&mut self, records: &[Record]) -> Result<(), Error> {
        // One that could not be written is not tried again with every update.
        if self.is_snapshot_due() {
            self.bytes_since_snapshot = 0;
        }
        for record in records {
            let (key, value) = record.key_and_value();
            self.take(self.next, key, value, Some(self.updates));
        }
        self.check()
    }

    pub(super) fn on_record(&mut self, record: &ReadRecord) {
        let header = record.headers.iter().find(|header| header.name == COUNT_HEADER);
        let count = header.and_then(|it| str::from_utf8(it.value.as_ref()?).ok()?.parse().ok());
        if record.offset >= self.next {
            self.take(record.offset, &record.key, &record.value, count);
        }
    }

    /// The offsets up to here hold no record that it has not had.
    pub(super) fn pass(&mut self, offset: u64) {
        self.next = self.next.max(offset);
    }

    fn take(
        &mut self,
        offset: u64,
        key: &Option<Bytes>,
        value: &Option<Bytes>,
        count: Option<u64>,
    ) {
        let value = value.as_deref().unwrap_or_default();
        let taken = match (key.as_deref().and_then(|key| str::from_utf8(key).ok()), count) {
            (Some(SNAPSHOT), Some(count)) => serde_json::from_slice(value).map(|state| {
                (self.state, self.updates) = (state, count);
                (self.snapshot_bytes, self.bytes_since_snapshot) = (value.len(), 0);
            }),
            (Some(UPDATE), Some(count)) if count == self.updates => serde_json::from_slice(value)
                .map(|update| {
                    self.state.apply(update);
                    self.updates += 1;
                    self.bytes_since_snapshot += RECORD_BYTES + value.len();
                }),
            (Some(UPDATE), Some(_)) => {
                return self.fail(
                    offset,
                    "updates before it are gone; the topic must have no retention or compaction",
                );
            }
            _ => return self.fail(offset, "it is no synchronizer's, or a later release's"),
        };
        match taken {
            Ok(()) => self.next = offset + 1,
            Err(error) => self.fail(offset, &format!("it is not of this type: {error}")),
        }
    }

    fn fail(&mut self, offset: u64, why: &str) {
        let why = format!(
            "cannot use the record at offset {offset} of {} as shared state: {why}",
            self.topic
        );
        self.failure.get_or_insert(Error::new(ErrorKind::Invalid, why));
    }
}

/// What cannot be read back, such as a float that is not a number, would stop every process for good.
fn encode<T: serde::Serialize + serde::de::DeserializeOwned>(
    value: &T,
) -> serde_json::Result<Vec<u8>> {
    let bytes = serde_json::to_vec(value)?;
    serde_json::from_slice::<T>(&bytes).map(|_| bytes)
}

#[cfg(test)]
mod tests;
