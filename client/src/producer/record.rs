//! A record on its way to a topic.

use bytes::Bytes;
use stamplog_proto::batch::{self, BatchBuilder, Header};

/// A record to send.
///
/// ```
/// # use stamplog_client::Record;
/// let record = Record::new("paid").key("order-17").header("trace", "a1");
/// assert_eq!(record.size(), 19);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Record {
    /// Its timestamp is not used.
    pub(super) content: batch::Record,
    timestamp_ms: Option<i64>,
    pub(super) partition: Option<u32>,
}

impl Record {
    /// A record with a value, which may be empty.
    pub fn new(value: impl Into<Bytes>) -> Self {
        let mut record = Self::null();
        record.content.value = Some(value.into());
        record
    }

    /// A record without a value.
    #[inline]
    pub fn null() -> Self {
        Self { content: batch::Record::default(), timestamp_ms: None, partition: None }
    }

    /// Sets the key. Records with the same key go to the same partition, and so stay in order.
    pub fn key(mut self, key: impl Into<Bytes>) -> Self {
        self.content.key = Some(key.into());
        self
    }

    /// Adds a header. Headers keep their order, and names may repeat.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<Bytes>) -> Self {
        self.content.headers.push(Header { name: name.into(), value: Some(value.into()) });
        self
    }

    /// Adds a header without a value.
    pub fn null_header(mut self, name: impl Into<String>) -> Self {
        self.content.headers.push(Header { name: name.into(), value: None });
        self
    }

    /// Sets the timestamp, in milliseconds since 1970. By default it is the time of sending.
    pub fn timestamp_ms(self, timestamp_ms: i64) -> Self {
        Self { timestamp_ms: Some(timestamp_ms), ..self }
    }

    /// Chooses the partition, whatever the key.
    pub fn partition(self, partition: u32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    /// The bytes of its key, value and headers: what
    /// [`max_record_bytes`](crate::Producer::max_record_bytes) limits.
    pub fn size(&self) -> usize {
        self.content.size()
    }

    pub(crate) fn key_and_value(&self) -> (&Option<Bytes>, &Option<Bytes>) {
        (&self.content.key, &self.content.value)
    }

    /// One that has been in a batch.
    pub(super) fn again(content: batch::Record) -> Self {
        Self { timestamp_ms: Some(content.timestamp_ms), content, partition: None }
    }

    pub(super) fn encode(&self, builder: &mut BatchBuilder, now_ms: i64) {
        builder.push_at(&self.content, self.timestamp_ms.unwrap_or(now_ms));
    }
}
