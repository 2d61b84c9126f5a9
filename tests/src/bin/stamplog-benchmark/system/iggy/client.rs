//! The generator for Iggy. Like that for Kafka, it sends one prebuilt batch again and again.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use bytes::{Buf, BufMut};
use twox_hash::XxHash3_64;

use super::connection::{Connection, Operation, Refused, put_id};
use crate::system::{FETCH_RECORDS, NODES, Producer, Reader, retry};
use crate::workload::Batch;

const BATCH_HEADER_BYTES: usize = 256;
const RECORD_HEADER_BYTES: usize = 48;
/// After this long without an answer, a producer leaves the node that it knows to be doomed.
const SILENCE: Duration = Duration::from_secs(2);
/// Iggy answers a poll at once, so a reader that follows has to ask again.
const POLL_PAUSE: Duration = Duration::from_millis(1);

pub(super) struct IggyProducer {
    addresses: [String; NODES],
    /// The ids of the stream and the topic, encoded.
    topic: Vec<u8>,
    records: u32,
    batch: Vec<u8>,
    node: usize,
    connections: [Option<Connection>; NODES],
    doomed: Option<usize>,
    resent: Arc<AtomicU64>,
}

impl IggyProducer {
    pub(super) fn open(
        addresses: [String; NODES],
        topic: Vec<u8>,
        batch: Batch,
        doomed: Option<usize>,
        resent: Arc<AtomicU64>,
    ) -> anyhow::Result<IggyProducer> {
        let first = Connection::open(&addresses[0])?;
        if doomed == Some(0) {
            first.set_timeout(SILENCE)?;
        }
        let (records, connections) = (batch.records as u32, [Some(first), None, None]);
        let batch = encode(batch)?;
        Ok(IggyProducer { addresses, topic, records, batch, node: 0, connections, doomed, resent })
    }

    fn attempt(&mut self, partition: u32) -> anyhow::Result<()> {
        let mut front = (self.topic.len() as u32 + 10).to_le_bytes().to_vec();
        front.put_slice(&self.topic);
        front.put_slice(&[2, 4]); // The partition is given by a number of four bytes.
        front.put_u32_le(partition);
        front.put_u32_le(self.records);
        let slot = &mut self.connections[self.node];
        let connection = match slot {
            Some(connection) => connection,
            None => slot.insert(Connection::open(&self.addresses[self.node])?),
        };
        let outcome = connection.call(Operation::Send, &front, &self.batch).and_then(|answer| {
            ensure!(!answer.is_empty(), "Iggy has forgotten the session");
            Ok(())
        });
        if outcome.as_ref().is_err_and(|error| !error.is::<Refused>()) {
            *slot = None;
        }
        outcome
    }
}

impl Producer for IggyProducer {
    /// A request names one partition, and a connection takes one request at a time.
    fn send(&mut self, partitions: &[u32]) -> anyhow::Result<()> {
        for &partition in partitions {
            retry("a primary", || {
                self.attempt(partition).inspect_err(|_| {
                    self.resent.fetch_add(self.records.into(), Ordering::Relaxed);
                    // Nothing but a failure moves Iggy's primaries.
                    if let Some(doomed) = self.doomed {
                        let mut others = (1..).map(|step| (self.node + step) % NODES);
                        self.node = others.find(|&node| node != doomed).expect("two are left");
                    }
                })
            })?;
        }
        Ok(())
    }
}

/// Each record has a checksum, and the batch's own covers those and its header.
fn encode(batch: Batch) -> anyhow::Result<Vec<u8>> {
    let (value, mut records, mut checksums) = (batch.value(), Vec::new(), Vec::new());
    for index in 0..batch.records as u32 {
        let mut record = Vec::new();
        record.put_u128_le(rand::random());
        // The deltas of the offset and the time, the lengths of headers and value, and padding.
        [index, 0, 0, value.len() as u32, 0, 0].into_iter().for_each(|it| record.put_u32_le(it));
        record.put_slice(&value);
        let checksum = XxHash3_64::oneshot(&record);
        checksums.put_u64_le(checksum);
        records.put_u64_le(checksum);
        records.put_slice(&record);
    }
    // The server fills in the first three fields.
    let mut header = vec![0; 24];
    header.put_u64_le(SystemTime::UNIX_EPOCH.elapsed()?.as_micros() as u64);
    header.put_u64_le((BATCH_HEADER_BYTES + records.len()) as u64);
    let count = (batch.records as u32).to_le_bytes();
    header.put_u64_le(XxHash3_64::oneshot(&[&header[..], &count, &checksums].concat()));
    header.put_slice(&count);
    header.resize(BATCH_HEADER_BYTES, 0);
    Ok([header, records].concat())
}

pub(super) struct IggyReader {
    pub(super) connection: Connection,
    pub(super) topic: Vec<u8>,
    pub(super) partition: u32,
    pub(super) offset: u64,
}

impl Reader for IggyReader {
    /// Steps through the records. In Iggy it is the server that verifies their checksums.
    fn read(&mut self) -> anyhow::Result<u64> {
        let mut request = vec![1]; // A consumer outside any group.
        put_id(&mut request, 1);
        request.put_slice(&self.topic);
        request.put_u8(1); // A partition follows.
        request.put_u32_le(self.partition);
        request.put_u8(1); // So does an offset.
        request.put_u64_le(self.offset);
        request.put_u32_le(FETCH_RECORDS);
        request.put_u8(0); // Nothing is committed.
        let answer = self.connection.call(Operation::Poll, &request, &[])?;
        let records =
            count(answer, self.offset).context("Iggy's records are not those asked for")?;
        if records == 0 {
            sleep(POLL_PAUSE);
        }
        self.offset += records;
        Ok(records)
    }

    fn rewind(&mut self) -> anyhow::Result<()> {
        self.offset = 0;
        Ok(())
    }
}

/// The records in the answer to a poll, if they are whole and run on from `offset`.
fn count(answer: &[u8], offset: u64) -> Option<u64> {
    let (mut rest, mut records) = (answer.get(16..)?, 0);
    while !rest.is_empty() {
        let header = rest.split_off(..BATCH_HEADER_BYTES)?;
        let base_offset = (&header[8..]).get_u64_le();
        for _ in 0..(&header[48..]).get_u32_le() {
            let mut fields = &rest.split_off(..RECORD_HEADER_BYTES)?[24..];
            let [delta, _, headers, value] = [(); 4].map(|()| fields.get_u32_le());
            rest.split_off(..headers as usize + value as usize)?;
            (base_offset.checked_add(delta.into()) == Some(offset + records)).then_some(())?;
            records += 1;
        }
    }
    Some(records)
}
