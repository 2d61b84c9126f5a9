//! Streams: the namespaces of topics and groups.

use std::collections::BTreeMap;
use std::sync::Arc;

use stamplog_proto::name::{self, DEFAULT_STREAM};
use stamplog_proto::peer::{Changed, DeleteStream};
use stamplog_proto::v1::{Error, ErrorCode, Stream};

use super::{Catalog, Outcome, Topic, invalid};

const MAX_STREAMS: usize = 10_000;

/// By name. `default` is always among them, with the id 0.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Streams(BTreeMap<String, Stream>);

impl Default for Streams {
    fn default() -> Self {
        Self([(DEFAULT_STREAM.into(), Stream { id: 0, name: DEFAULT_STREAM.into() })].into())
    }
}

impl Streams {
    pub(super) fn add(&mut self, stream: Stream) -> Result<(), Error> {
        Catalog::check_stream_name(&stream.name)?;
        if self.0.contains_key(&stream.name) {
            let why = format!("stream {} exists already", stream.name);
            return Err(Error::new(ErrorCode::StreamExists, why));
        }
        if self.0.len() == MAX_STREAMS {
            let why = format!("a cluster has at most {MAX_STREAMS} streams");
            return Err(Error::new(ErrorCode::LimitExceeded, why));
        }
        self.0.insert(stream.name.clone(), stream);
        Ok(())
    }
}

impl Catalog {
    pub(crate) fn check_stream_name(name: &str) -> Result<(), Error> {
        name::check_stream(name).map_err(|error| invalid(error.to_string()))
    }

    /// In the order of their names.
    pub(crate) fn streams(&self) -> impl Iterator<Item = &Stream> {
        self.streams.0.values()
    }

    pub(crate) fn stream(&self, name: &str) -> Result<&Stream, Error> {
        Self::check_stream_name(name)?;
        self.streams.0.get(name).ok_or_else(|| {
            Error::new(ErrorCode::UnknownStream, format!("there is no stream {name}"))
        })
    }

    /// An id from beyond this copy of the metadata gets an error that invites a retry.
    pub(crate) fn stream_with_id(&self, id: u64) -> Result<&Stream, Error> {
        self.streams().find(|stream| stream.id == id).ok_or_else(|| match id <= self.end_offset() {
            true => {
                Error::new(ErrorCode::UnknownStream, format!("there is no stream with id {id}"))
            }
            false => {
                Error::new(ErrorCode::Unavailable, format!("this node knows no stream {id} yet"))
            }
        })
    }

    /// As [`is_deleted`](Self::is_deleted) is for topics.
    pub(crate) fn is_stream_deleted(&self, id: u64) -> bool {
        self.has_applied(id) && self.streams().all(|stream| stream.id != id)
    }

    /// In the order of their names.
    pub(crate) fn topics_in(&self, stream_id: u64) -> impl Iterator<Item = &Arc<Topic>> {
        self.topics().filter(move |topic| topic.stream_id == stream_id)
    }

    pub(super) fn create_stream(&mut self, name: &str) -> Outcome {
        let stream = Stream { id: self.end_offset(), name: name.to_owned() };
        self.streams.add(stream.clone())?;
        Ok(Changed { stream: Some(stream), ..Changed::default() })
    }

    pub(super) fn delete_stream(&mut self, delete: &DeleteStream) -> Outcome {
        let Stream { id, name } = self.stream(&delete.name)?.clone();
        if name == DEFAULT_STREAM {
            return Err(invalid(format!("the stream {name} cannot be deleted; its topics can")));
        }
        let count = self.topics_in(id).count();
        if count > 0 && !delete.force {
            let topics = if count == 1 { "a topic".into() } else { format!("{count} topics") };
            let why = format!("stream {name} has {topics}");
            return Err(Error::new(ErrorCode::StreamNotEmpty, why));
        }
        self.by_id.retain(|_, topic| topic.stream_id != id);
        self.by_name.retain(|_, topic| topic.stream_id != id);
        Ok(Changed { stream: self.streams.0.remove(&name), ..Changed::default() })
    }
}
