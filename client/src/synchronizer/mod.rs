//! A value that processes share, through conditional appends to one partition.

mod replica;

use std::fmt;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::sleep;

use crate::locate::Located;
use crate::{
    Client, Durability, Error, ErrorCode, ErrorKind, Event, Producer, ProducerOptions, Reader,
    ReaderOptions, Reset, TopicSettings,
};
use replica::Replica;

/// Snapshots free the disk in whole segments.
const SEGMENT_BYTES: u64 = 4 << 20;
/// From 2 ms to 256 ms.
const LONGEST_PAUSE_DOUBLINGS: u32 = 7;

/// The value of a [`Synchronizer`]. It and its updates are stored as JSON.
pub trait SharedState: Default + Serialize + DeserializeOwned {
    /// A change of it. For a small value, the new value will do.
    type Update: Serialize + DeserializeOwned;

    /// Every process applies every update, so this must depend on nothing else, such as a clock.
    fn apply(&mut self, update: Self::Update);
}

/// A value that any number of processes read and update, with optimistic concurrency.
///
/// It lives in a `persisted` topic of its own. An update is appended only if nothing has been since
/// the state that it was made from. Now and then a snapshot follows, and the records before that are
/// deleted, so a newcomer reads little.
///
/// ```no_run
/// # use stamplog_client::{Client, SharedState};
/// #[derive(Default, serde::Serialize, serde::Deserialize)]
/// struct Seats(u32);
///
/// impl SharedState for Seats {
///     type Update = u32;
///     fn apply(&mut self, taken: u32) {
///         self.0 += taken;
///     }
/// }
///
/// # async fn example(client: Client) -> Result<(), stamplog_client::Error> {
/// let mut seats = client.synchronizer::<Seats>("seats").await?;
/// let got_two = seats.update(|seats| (seats.0 + 2 <= 100).then_some(2)).await?;
/// # Ok(())
/// # }
/// ```
pub struct Synchronizer<S> {
    client: Client,
    topic: Located,
    producer: Producer,
    reader: Reader,
    replica: Replica<S>,
    /// The end of the last gap that it has started again for.
    last_gap: u64,
    /// That has yet to be done.
    must_restart: bool,
}

impl Client {
    /// Opens the shared value in `topic`, which is made if there is none, and reads it.
    pub async fn synchronizer<S: SharedState>(
        &self,
        topic: &str,
    ) -> Result<Synchronizer<S>, Error> {
        let found = match self.locate(topic).await {
            Err(error) if error.code() == Some(ErrorCode::UnknownTopic) => {
                let settings = TopicSettings::default().durability(Durability::Persisted);
                match self.create_topic(topic, settings.segment_bytes(SEGMENT_BYTES)).await {
                    Err(error) if error.code() != Some(ErrorCode::TopicExists) => {
                        return Err(error);
                    }
                    _ => self.locate(topic).await?,
                }
            }
            found => found?,
        };
        let mut synchronizer = Synchronizer {
            producer: Producer::start(self.pool.clone(), found.clone(), ProducerOptions::default()),
            reader: open_reader(self, &found).await?,
            replica: Replica::new(found.name.to_string()),
            client: self.clone(),
            topic: found,
            last_gap: 0,
            must_restart: false,
        };
        synchronizer.refresh().await?;
        Ok(synchronizer)
    }
}

async fn open_reader(client: &Client, topic: &Located) -> Result<Reader, Error> {
    let options = ReaderOptions::default().partition(0).reset(Reset::Start);
    // A stranger's aborted records are then an error, and not an end that is never reached.
    let options = options.read_uncommitted(true);
    Reader::open(client.pool.clone(), topic.clone(), options).await
}

impl<S: SharedState> Synchronizer<S> {
    /// The value as it was last read. It makes no call.
    pub fn state(&self) -> &S {
        &self.replica.state
    }

    /// Rises with every update. Processes that have the same revision have the same value.
    pub fn revision(&self) -> u64 {
        self.replica.next
    }

    /// The value with every update that was acknowledged before the call.
    pub async fn refresh(&mut self) -> Result<&S, Error> {
        let end = self.end().await?;
        self.read_to(end).await?;
        Ok(self.state())
    }

    /// Fails if no record is left to bring this copy there.
    async fn end(&mut self) -> Result<u64, Error> {
        let offsets = self.topic.offsets(&self.client.pool, 0).await?;
        if offsets.is_empty() && offsets.end > self.replica.next {
            let why = format!(
                "all records of {} have been removed, and the shared state with them",
                self.topic.name
            );
            return Err(Error::new(ErrorKind::Invalid, why));
        }
        Ok(offsets.end)
    }

    /// Waits until there is a later revision than the one last read. Cancel-safe.
    pub async fn changed(&mut self) -> Result<&S, Error> {
        self.read_to(self.replica.next + 1).await?;
        Ok(self.state())
    }

    /// Applies the update that `change` makes from the current value, and says whether it made one.
    /// If another process gets in first, `change` is called again with the newer value.
    ///
    /// The update is applied exactly once, through any failover. Only after an error of the kind
    /// [`Unknown`](ErrorKind::Unknown), which takes an outage as long as the connection's timeout,
    /// or if the call is cancelled, may it have been applied or not.
    pub async fn update(
        &mut self,
        mut change: impl FnMut(&S) -> Option<S::Update>,
    ) -> Result<bool, Error> {
        let (mut is_current, mut conflicts) = (false, 0);
        loop {
            self.read_to(self.replica.next).await?;
            let at = self.replica.next;
            let Some(update) = change(self.state()) else {
                // It may have declined for a value that was replaced before this call.
                if !std::mem::replace(&mut is_current, true) {
                    self.refresh().await?;
                }
                if self.replica.next == at {
                    return Ok(false);
                }
                continue;
            };
            let mut records = self.replica.records(&update)?;
            let delivery = match self.producer.send_batch_at(0, at, &records).await {
                Err(error)
                    if error.code() == Some(ErrorCode::RecordTooLarge) && records.len() > 1 =>
                {
                    tracing::warn!("{} gets no snapshot: {error}", self.topic.name);
                    records.drain(..1);
                    self.producer.send_batch_at(0, at, &records).await?
                }
                delivery => delivery?,
            };
            match delivery.await {
                Ok(_) => {
                    self.replica.on_written(&records)?;
                    if records.len() > 1 {
                        self.drop_records_before(at);
                    }
                    return Ok(true);
                }
                Err(error) => {
                    match error.end_offset().filter(|_| error.kind() == ErrorKind::Invalid) {
                        Some(end) if end > at => self.read_to(end).await?,
                        _ => return Err(error),
                    }
                    conflicts += 1;
                    self.back_off(conflicts).await;
                }
            }
        }
    }

    /// Rivals that all tried again at once would each cost the cluster a conflict for every update.
    /// A pause leaves the copy stale, so the attempt after the next one follows at once.
    async fn back_off(&mut self, conflicts: u32) {
        if conflicts.is_multiple_of(2) {
            let longest_ms = 2 << (conflicts / 2).min(LONGEST_PAUSE_DOUBLINGS);
            sleep(Duration::from_millis(self.client.pool.env.random() % longest_ms)).await;
        }
    }

    /// If it fails, the next snapshot makes up for it.
    fn drop_records_before(&self, snapshot: u64) {
        let (pool, topic) = (self.client.pool.clone(), self.topic.clone());
        tokio::spawn(async move { topic.truncate(&pool, 0, snapshot).await });
    }

    /// Takes in all records below `end`, and any that have arrived beyond it.
    async fn read_to(&mut self, end: u64) -> Result<(), Error> {
        loop {
            if self.must_restart {
                self.reader = open_reader(&self.client, &self.topic).await?;
                (self.replica, self.must_restart) =
                    (Replica::new(self.topic.name.to_string()), false);
            }
            self.replica.check()?;
            let event = match self.reader.try_next() {
                Ok(Some(event)) => event,
                // It is of an outage before this call, which may be over.
                Err(error) if error.is_transient() => continue,
                Err(error) => return Err(error),
                Ok(None) => {
                    if self.replica.next >= end {
                        return Ok(());
                    }
                    self.reader.next().await?.expect("a reader that follows has no end")
                }
            };
            match event {
                Event::Record(record) => self.replica.on_record(&record),
                // The log may have lost updates that this copy has applied.
                Event::Gap { offsets, .. } if offsets.end > self.last_gap => {
                    (self.must_restart, self.last_gap) = (true, offsets.end);
                }
                Event::Gap { offsets, .. } => self.replica.pass(offsets.end),
                // To a snapshot, which comes next, unless somebody has truncated that too.
                Event::Skipped { .. } => _ = self.end().await?,
            }
        }
    }
}

impl<S> fmt::Debug for Synchronizer<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Synchronizer").field("topic", &self.topic.name).finish_non_exhaustive()
    }
}
