//! Administering streams.

use stamplog_proto::name::check_stream;
use stamplog_proto::v1;

use crate::call::Call;
use crate::{Client, Error, ErrorKind, TopicInfo};

/// A namespace of topics and groups.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamInfo {
    /// Never reused, even by a later stream of the same name.
    pub id: u64,
    /// Its name.
    pub name: String,
}

impl StreamInfo {
    fn from_answer(stream: Option<v1::Stream>) -> Result<Self, Error> {
        let lacking = || Error::new(ErrorKind::Damaged, "the node's answer lacks the stream");
        stream.map(|v1::Stream { id, name }| Self { id, name }).ok_or_else(lacking)
    }
}

/// A stream and its topics.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamDescription {
    /// The stream.
    pub stream: StreamInfo,
    /// Its topics, in the order of their names.
    pub topics: Vec<TopicInfo>,
}

impl Client {
    /// Creates a stream. If it exists, the error's code is `StreamExists`.
    pub async fn create_stream(&self, name: &str) -> Result<StreamInfo, Error> {
        check_stream(name)?;
        let request =
            &v1::CreateStreamRequest { stream: name.into(), request_id: self.request_id() };
        let response = Call::write(format!("could not create stream {name}"))
            .run(&self.pool, |mut stub| async move { stub.create_stream(request.clone()).await })
            .await?;
        StreamInfo::from_answer(response.stream)
    }

    /// Deletes a stream other than `default`. If it has topics, `force` deletes them too, with all
    /// their records; without it, the error's code is `StreamNotEmpty`.
    pub async fn delete_stream(&self, name: &str, force: bool) -> Result<(), Error> {
        check_stream(name)?;
        let request_id = self.request_id();
        let request = &v1::DeleteStreamRequest { stream: name.into(), force, request_id };
        Call::write(format!("could not delete stream {name}"))
            .run(&self.pool, |mut stub| async move { stub.delete_stream(request.clone()).await })
            .await?;
        Ok(())
    }

    /// All streams, in the order of their names.
    pub async fn list_streams(&self) -> Result<Vec<StreamInfo>, Error> {
        let request = v1::ListStreamsRequest {};
        let response = Call::read("could not list the streams".into())
            .run(&self.pool, |mut stub| async move { stub.list_streams(request).await })
            .await?;
        response.streams.into_iter().map(Some).map(StreamInfo::from_answer).collect()
    }

    /// A stream and its topics.
    pub async fn describe_stream(&self, name: &str) -> Result<StreamDescription, Error> {
        check_stream(name)?;
        let request = &v1::DescribeStreamRequest { stream: name.into() };
        let response = Call::read(format!("could not describe stream {name}"))
            .run(&self.pool, |mut stub| async move { stub.describe_stream(request.clone()).await })
            .await?;
        let topics = response.topics.into_iter().map(Some).map(TopicInfo::from_answer);
        Ok(StreamDescription {
            stream: StreamInfo::from_answer(response.stream)?,
            topics: topics.collect::<Result<_, _>>()?,
        })
    }
}
