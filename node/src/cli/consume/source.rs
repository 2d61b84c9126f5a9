//! Where the records come from: a plain reader, or a consumer with stored positions.

use futures_util::FutureExt;
use stamplog_client::{
    Client, Consumer, ConsumerEvent, Error, ErrorCode, Event, Position, Reader, TopicPartition,
};

use super::args::Args;
use crate::cli::failure::{Failure, Result};
use crate::cli::output::note;

pub(super) enum Item {
    Read(Event),
    Assigned(Vec<TopicPartition>),
    Revoked(Vec<TopicPartition>),
    Lost(Vec<TopicPartition>),
    End,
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
        if error.code() == Some(ErrorCode::OffsetOutOfRange)
            && error.overtaken().is_none()
            && args.from.is_some()
            && args.partition.is_none()
            && let Ok(partitions @ 2..) = client.partitions(&args.topic).await
        {
            return Err(Failure::failed(format!(
                "{error}; --from applies to each of the {partitions} partitions, so choose one with -p"
            )));
        }
        Err(failure(error))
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
            Self::Reader(reader) => Ok(reader.try_next()?.map(Item::Read)),
            Self::Consumer(_) => self.next().now_or_never().transpose(),
        }
    }

    /// Cancel-safe.
    pub(super) async fn next(&mut self) -> Result<Item, Error> {
        let consumer = match self {
            Self::Reader(reader) => return Ok(reader.next().await?.map_or(Item::End, Item::Read)),
            Self::Consumer(consumer) => consumer,
        };
        while let Some(event) = consumer.next().await? {
            return Ok(match event {
                ConsumerEvent::Record { record, .. } => Item::Read(Event::Record(record)),
                ConsumerEvent::Gap { partition, offsets, .. } => {
                    Item::Read(Event::Gap { partition, offsets })
                }
                ConsumerEvent::Skipped { partition, offsets, .. } => {
                    Item::Read(Event::Skipped { partition, offsets })
                }
                ConsumerEvent::Assigned(partitions) => Item::Assigned(partitions),
                ConsumerEvent::Revoked(partitions) => Item::Revoked(partitions),
                ConsumerEvent::Lost(partitions) => Item::Lost(partitions),
                _ => continue,
            });
        }
        Ok(Item::End)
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

    pub(super) async fn close(self) -> Result<(), Error> {
        match self {
            Self::Reader(_) => Ok(()),
            Self::Consumer(consumer) => consumer.close().await,
        }
    }
}

pub(super) fn failure(error: Error) -> Failure {
    match error.overtaken() {
        Some(_) => Failure::failed(format!("{error}; to go on there, use --reset start")),
        None => error.into(),
    }
}

pub(super) fn still_trying(error: &Error) -> String {
    format!("warning: {error}; still trying")
}
