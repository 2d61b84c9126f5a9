//! Where the records come from: a plain reader, or a consumer with stored positions.

use std::ops::Range;

use futures_util::FutureExt;
use stamplog_client::{
    Client, Consumer, ConsumerEvent, Error, ErrorCode, Event, Position, ReadRecord, Reader, Start,
};

use super::args::Args;
use crate::cli::failure::{Failure, Result};
use crate::cli::output::note;

pub(super) enum Item {
    Record(ReadRecord),
    /// A partition, and offsets at which records may have been lost.
    Gap(u32, Range<u64>),
    /// A partition, and offsets that were removed before they were read.
    Skipped(u32, Range<u64>),
    /// Partitions are gained or lost, or the group takes a checkpoint.
    Change(ConsumerEvent),
    End,
}

impl From<Event> for Item {
    fn from(event: Event) -> Self {
        match event {
            Event::Record(record) => Self::Record(record),
            Event::Gap { partition, offsets, .. } => Self::Gap(partition, offsets),
            Event::Skipped { partition, offsets, .. } => Self::Skipped(partition, offsets),
            _ => unreachable!("`consume` does not know {event:?}"),
        }
    }
}

pub(super) enum Source {
    Reader(Box<Reader>),
    Consumer(Box<Consumer>),
}

impl Source {
    pub(super) async fn open(
        client: &Client,
        args: &Args,
        position: Option<Position>,
    ) -> Result<Self> {
        let error = loop {
            match Self::try_open(client, args, position.clone()).await {
                Ok(source) => return Ok(source),
                Err(error) if args.sits_out(&error) && client.has_reached_cluster() => {
                    note(still_trying(&error));
                }
                Err(error) => break error,
            }
        };
        Err(failure(client, args, error).await)
    }

    async fn try_open(
        client: &Client,
        args: &Args,
        position: Option<Position>,
    ) -> Result<Self, Error> {
        let consumer = if let Some(group) = &args.group {
            client.join_group(group, &[&args.topic], args.consumer_options()).await?
        } else if let Some(name) = &args.consumer {
            client.lone_consumer(name, &args.topic, args.consumer_options()).await?
        } else {
            let reader = client.reader(&args.topic, args.reader_options(position)).await?;
            return Ok(Self::Reader(reader.into()));
        };
        Ok(Self::Consumer(consumer.into()))
    }

    /// The next item, if it takes no waiting.
    pub(super) fn try_next(&mut self) -> Result<Option<Item>, Error> {
        match self {
            Self::Reader(reader) => Ok(reader.try_next()?.map(Item::from)),
            Self::Consumer(_) => self.next().now_or_never().transpose(),
        }
    }

    /// Cancel-safe.
    pub(super) async fn next(&mut self) -> Result<Item, Error> {
        let consumer = match self {
            Self::Reader(reader) => return Ok(reader.next().await?.map_or(Item::End, Item::from)),
            Self::Consumer(consumer) => consumer,
        };
        Ok(match consumer.next().await? {
            Some(ConsumerEvent::Record { record, .. }) => Item::Record(record),
            Some(ConsumerEvent::Gap { partition, offsets, .. }) => Item::Gap(partition, offsets),
            Some(ConsumerEvent::Skipped { partition, offsets, .. }) => {
                Item::Skipped(partition, offsets)
            }
            Some(change) => Item::Change(change),
            None => Item::End,
        })
    }

    /// The next change of partitions, if it takes no waiting. It takes no record.
    pub(super) fn try_next_change(&mut self) -> Option<Result<ConsumerEvent, Error>> {
        match self {
            Self::Reader(_) => None,
            Self::Consumer(consumer) => consumer.next_change().now_or_never(),
        }
    }

    pub(super) fn hand_back(&mut self, written: &Position) {
        if let Self::Consumer(consumer) = self {
            consumer.hand_back(written);
        }
    }

    pub(super) fn checkpoint_at(&mut self, written: &Position) {
        if let Self::Consumer(consumer) = self {
            consumer.checkpoint_at(written);
        }
    }

    pub(super) fn remaining(&self) -> Option<u64> {
        match self {
            Self::Reader(reader) => reader.remaining(),
            Self::Consumer(_) => None,
        }
    }

    pub(super) fn position(&self) -> Position {
        match self {
            Self::Reader(reader) => reader.position(),
            Self::Consumer(consumer) => consumer.position(),
        }
    }

    pub(super) async fn commit_up_to(&mut self, position: &Position) -> Result<(), Error> {
        match self {
            Self::Reader(_) => Ok(()),
            Self::Consumer(consumer) => consumer.commit_up_to(position).await,
        }
    }

    pub(super) async fn close_at(self, written: &Position) -> Result<(), Error> {
        match self {
            Self::Reader(_) => Ok(()),
            Self::Consumer(consumer) => consumer.close_at(written).await,
        }
    }
}

/// Adds the remedy.
pub(super) async fn failure(client: &Client, args: &Args, error: Error) -> Failure {
    if error.overtaken().is_some() {
        return Failure::failed(format!("{error}; to go on there, use --reset start"));
    }
    if error.code() == Some(ErrorCode::OffsetOutOfRange)
        && matches!(args.from, Some(Start::Offset(_)))
        && args.partition.is_none()
        && let Ok(partitions @ 2..) = client.partitions(&args.topic).await
    {
        let remedy = match args.group {
            Some(_) => "set one's position with `stamplog group seek` and -p",
            None => "choose one with -p",
        };
        return Failure::failed(format!(
            "{error}; --from applies to each of the {partitions} partitions, so {remedy}"
        ));
    }
    error.into()
}

pub(super) fn still_trying(error: &Error) -> String {
    format!("warning: {error}; still trying")
}
