//! Reading from stored positions, alone or in a group. `state` decides, `driver` acts, and the
//! records come by the reader's machinery.

mod coordinator;
mod driver;
mod event;
mod feed;
mod heartbeat;
mod jobs;
mod options;
mod state;

use std::fmt;

use tokio::runtime::Handle;

pub use event::{ConsumerEvent, TopicPartition};
pub use options::ConsumerOptions;

use crate::locate::Located;
use crate::{Client, Error, GroupKind, Position, Seek, Start};
use coordinator::{Coordinator, harmless};
use driver::Driver;

/// Reads topics from the positions that the cluster stores for a group or a lone consumer, in
/// order within each partition.
///
/// Process a record and then [`commit`](Self::commit), and it is delivered at least once. With
/// [`auto_commit`](ConsumerOptions::auto_commit) it is delivered at most once.
///
/// A group's member sends heartbeats in the background, which takes a runtime that is not blocked.
/// While they have had no answer for two thirds of the session timeout, it delivers nothing.
///
/// After an error of the kind [`Retry`](crate::ErrorKind::Retry) from [`next`](Self::next), it goes
/// on trying and can be read again. Any other is final: commit what was processed, and close it.
///
/// ```no_run
/// # use stamplog_client::{Client, ConsumerEvent, ConsumerOptions};
/// # async fn example(client: Client) -> Result<(), stamplog_client::Error> {
/// let mut consumer = client.join_group("billing", &["orders"], ConsumerOptions::default()).await?;
/// while let Some(event) = consumer.next().await? {
///     match event {
///         ConsumerEvent::Record { record, .. } => println!("{:?}", record.value),
///         other => eprintln!("{other:?}"),
///     }
///     consumer.commit().await?;
/// }
/// consumer.close().await
/// # }
/// ```
pub struct Consumer {
    pub(crate) driver: Driver,
}

impl Client {
    /// Joins a group, which is made if it is unknown. Its members share the topics' partitions.
    ///
    /// The topics must exist, in one stream. The group is `NAME` in that stream, or `STREAM/NAME`.
    pub async fn join_group(
        &self,
        group: &str,
        topics: &[&str],
        options: ConsumerOptions,
    ) -> Result<Consumer, Error> {
        if options.reading.partition.is_some() {
            return Err(Error::invalid("a group's member cannot choose its partition"));
        }
        let first = topics.first().ok_or_else(|| Error::invalid("a group needs a topic"))?;
        let coordinator = self.coordinator(group, first)?;
        let mut located = Vec::new();
        for topic in topics {
            located.push(self.locate(topic).await?);
        }
        // Successors are assigned late. If their start were found then, records would be skipped.
        let is_late =
            |it: &&Located| it.ranges.is_some() && options.reading.start != Start::Beginning;
        for topic in located.iter().filter(is_late) {
            let mut seek = Seek::to(options.reading.start).topic(topic.name.to_string());
            seek.only_if_new = true;
            self.seek_group(&coordinator.name, Some(GroupKind::Group), seek)
                .await
                .map_err(harmless)?;
        }
        let names = located.iter().map(|topic| topic.name.to_string()).collect();
        let membership = coordinator.join(names, &options).await?;
        Ok(Consumer { driver: Driver::new(coordinator, located, options, membership)? })
    }

    /// Reads a topic as the lone consumer `NAME` of the topic's stream, which is made if it is
    /// unknown.
    ///
    /// It takes over at once from any earlier reader of the same name and partitions, whose next
    /// commit fails with the code `Fenced`.
    pub async fn lone_consumer(
        &self,
        name: &str,
        topic: &str,
        options: ConsumerOptions,
    ) -> Result<Consumer, Error> {
        let coordinator = self.coordinator(name, topic)?;
        let topic = self.locate(topic).await?;
        // Named one by one, or a partition that is added just now would be attached twice.
        let partitions = match options.reading.partition {
            Some(partition) => topic.route(partition).map(|_| vec![partition])?,
            None => (0..topic.partitions()).collect(),
        };
        let whole_topic = options.reading.partition.is_none();
        let membership = coordinator.attach(&topic.name, partitions, whole_topic).await?;
        Ok(Consumer { driver: Driver::new(coordinator, vec![topic], options, membership)? })
    }

    fn coordinator(&self, name: &str, topic: &str) -> Result<Coordinator, Error> {
        let name = self.group_name(name, Some(&self.topic_name(topic)?))?;
        Ok(Coordinator { client: self.clone(), name, sequence: Default::default() })
    }
}

impl Consumer {
    /// Waits for the next event. `None` comes only at the end of a consumer that is
    /// [`until_end`](ConsumerOptions::until_end).
    ///
    /// Cancel-safe: no event is lost if the future is dropped.
    pub async fn next(&mut self) -> Result<Option<ConsumerEvent>, Error> {
        self.driver.next(true).await
    }

    /// Like [`next`](Self::next), but it waits for an event that is neither records nor their offsets, and
    /// fetches nothing. An application that has no room for more records calls this meanwhile, so that it
    /// holds up no rebalance.
    pub async fn next_change(&mut self) -> Result<ConsumerEvent, Error> {
        Ok(self.driver.next(false).await?.expect("only reading comes to an end"))
    }

    /// After [`ConsumerEvent::Revoked`], gives up the revoked partitions' records that follow
    /// `processed`. The [`position`](Self::position) goes back there, and their next owner gets
    /// them, also with [`auto_commit`](ConsumerOptions::auto_commit).
    pub fn hand_back(&mut self, processed: &Position) {
        self.driver.hand_back(processed, false);
    }

    /// After [`ConsumerEvent::Checkpoint`], puts this member's part of the cut at `processed`, for an
    /// application that reads ahead of what its state holds.
    pub fn checkpoint_at(&mut self, processed: &Position) {
        self.driver.checkpoint_at(processed);
    }

    /// Goes back to its stored positions, as after an aborted [`Transaction`](crate::Transaction).
    /// It does nothing with [`auto_commit`](ConsumerOptions::auto_commit).
    pub fn rewind(&mut self) {
        self.driver.rewind();
    }

    /// Stores the position after all that [`next`](Self::next) has returned. It makes no call if
    /// nothing is new, or with [`auto_commit`](ConsumerOptions::auto_commit).
    ///
    /// With the code `Fenced`, the partitions are another's, who reads them from the last commit.
    /// A group's member can go on, and [`ConsumerEvent::Lost`] comes next.
    pub async fn commit(&mut self) -> Result<(), Error> {
        self.driver.commit(None).await
    }

    /// Like [`commit`](Self::commit), but only up to an earlier [`position`](Self::position), for
    /// an application that reads ahead of what it has finished.
    ///
    /// It ignores partitions that are no longer the consumer's, never moves a stored position back,
    /// and never past what has been returned.
    pub async fn commit_up_to(&mut self, position: &Position) -> Result<(), Error> {
        self.driver.commit(Some(position)).await
    }

    /// How far it has got in the partitions that it has now: just after the events that it has
    /// returned.
    pub fn position(&self) -> Position {
        self.driver.position()
    }

    /// Leaves the group, whose other members take the partitions at once. **It does not commit**,
    /// since only the application knows what it has processed.
    ///
    /// A consumer that is dropped does the same in the background, if the runtime lasts.
    pub async fn close(mut self) -> Result<(), Error> {
        self.driver.farewell().await
    }

    /// Like [`close`](Self::close), but with [`auto_commit`](ConsumerOptions::auto_commit) it also
    /// hands back the records that it has returned after `processed`.
    pub async fn close_at(mut self, processed: &Position) -> Result<(), Error> {
        self.driver.hand_back(processed, true);
        self.close().await
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(self.driver.farewell());
        }
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").field("name", &self.driver.name()).finish_non_exhaustive()
    }
}
