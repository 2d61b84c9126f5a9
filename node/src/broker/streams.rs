//! Creating, deleting and finding streams.

use stamplog_proto::peer::command::Change;
use stamplog_proto::peer::{CreateStream, DeleteStream};
use stamplog_proto::v1::{
    CreateStreamRequest, DeleteStreamRequest, DescribeStreamResponse, Error, Stream,
};

use super::metadata::reused_request_id;
use super::{Broker, Permit};
use crate::machine::Catalog;

impl Broker {
    pub(crate) async fn create_stream(
        &self,
        request: CreateStreamRequest,
    ) -> Result<Stream, Error> {
        Catalog::check_stream_name(&request.stream)?;
        let change = Change::CreateStream(CreateStream { name: request.stream });
        self.change(request.request_id, change).await?.stream.ok_or_else(reused_request_id)
    }

    pub(crate) async fn delete_stream(&self, request: DeleteStreamRequest) -> Result<(), Error> {
        let DeleteStreamRequest { stream: name, force, request_id } = request;
        Catalog::check_stream_name(&name)?;
        let change = Change::DeleteStream(DeleteStream { name, force });
        self.change(request_id, change).await?.stream.map(drop).ok_or_else(reused_request_id)
    }

    pub(crate) async fn list_streams(&self, permit: &Permit) -> Result<Vec<Stream>, Error> {
        Ok(permit.show_streams(self.confirmed_catalog().await?.streams().cloned().collect()))
    }

    pub(crate) async fn describe_stream(
        &self,
        permit: &Permit,
        name: &str,
    ) -> Result<DescribeStreamResponse, Error> {
        Catalog::check_stream_name(name)?;
        let catalog = self.confirmed_catalog().await?;
        let stream = catalog.stream(name)?;
        let topics = catalog.topics_in(stream.id).map(|topic| topic.to_wire()).collect();
        Ok(DescribeStreamResponse {
            stream: Some(stream.clone()),
            topics: permit.show_topics(topics),
        })
    }
}
