//! The client API.

use std::sync::Arc;

use futures_util::stream::BoxStream;
use stamplog_proto::direct;
use stamplog_proto::v1::stamplog_server::Stamplog;
use stamplog_proto::v1::{self, Error, ErrorCode, locate_request};
use tonic::{Request, Response, Status, Streaming};

use super::{Gate, plain, produce};

pub(super) struct Service(pub(super) Arc<Gate>);

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl Stamplog for Service {
    type ProduceStream = BoxStream<'static, Result<v1::ProduceResponse, Status>>;

    async fn create_stream(
        &self,
        request: Request<v1::CreateStreamRequest>,
    ) -> Answer<v1::CreateStreamResponse> {
        let stream = self.0.broker()?.create_stream(request.into_inner()).await?;
        Ok(Response::new(v1::CreateStreamResponse { stream: Some(stream) }))
    }

    async fn delete_stream(
        &self,
        request: Request<v1::DeleteStreamRequest>,
    ) -> Answer<v1::DeleteStreamResponse> {
        self.0.broker()?.delete_stream(request.into_inner()).await?;
        Ok(Response::new(v1::DeleteStreamResponse {}))
    }

    async fn list_streams(
        &self,
        _: Request<v1::ListStreamsRequest>,
    ) -> Answer<v1::ListStreamsResponse> {
        let streams = self.0.broker()?.list_streams().await?;
        Ok(Response::new(v1::ListStreamsResponse { streams }))
    }

    async fn describe_stream(
        &self,
        request: Request<v1::DescribeStreamRequest>,
    ) -> Answer<v1::DescribeStreamResponse> {
        Ok(Response::new(self.0.broker()?.describe_stream(&request.get_ref().stream).await?))
    }

    async fn alter_topic(
        &self,
        request: Request<v1::AlterTopicRequest>,
    ) -> Answer<v1::AlterTopicResponse> {
        let topic = self.0.broker()?.alter_topic(request.into_inner()).await?;
        Ok(Response::new(v1::AlterTopicResponse { topic: Some(topic) }))
    }

    async fn create_topic(
        &self,
        request: Request<v1::CreateTopicRequest>,
    ) -> Answer<v1::CreateTopicResponse> {
        let topic = self.0.broker()?.create_topic(request.into_inner()).await?;
        Ok(Response::new(v1::CreateTopicResponse { topic: Some(topic) }))
    }

    async fn delete_topic(
        &self,
        request: Request<v1::DeleteTopicRequest>,
    ) -> Answer<v1::DeleteTopicResponse> {
        let request = request.into_inner();
        self.0.broker()?.delete_topic(&request.topic, request.request_id).await?;
        Ok(Response::new(v1::DeleteTopicResponse {}))
    }

    async fn list_topics(
        &self,
        request: Request<v1::ListTopicsRequest>,
    ) -> Answer<v1::ListTopicsResponse> {
        let topics = self.0.broker()?.list_topics(request.get_ref()).await?;
        Ok(Response::new(v1::ListTopicsResponse { topics }))
    }

    async fn describe_topic(
        &self,
        request: Request<v1::DescribeTopicRequest>,
    ) -> Answer<v1::DescribeTopicResponse> {
        Ok(Response::new(self.0.broker()?.describe_topic(&request.get_ref().topic).await?))
    }

    async fn locate(&self, request: Request<v1::LocateRequest>) -> Answer<v1::LocateResponse> {
        let broker = self.0.broker()?;
        let v1::LocateRequest { topic, first_partition } = request.into_inner();
        let topic = match topic {
            Some(locate_request::Topic::Name(name)) => broker.topic_named(&name).await?,
            Some(locate_request::Topic::Id(id)) => broker.topic_with_id(id)?,
            None => Err(Error::new(ErrorCode::InvalidArgument, "give a topic's name or its id"))?,
        };
        Ok(Response::new(broker.locate(&topic, first_partition)))
    }

    async fn produce(
        &self,
        request: Request<Streaming<v1::ProduceRequest>>,
    ) -> Answer<Self::ProduceStream> {
        let limit = self.0.max_request_bytes();
        Ok(Response::new(produce::serve(self.0.clone(), direct::receive(request, limit))))
    }

    async fn fetch(&self, request: Request<v1::FetchRequest>) -> Answer<v1::FetchResponse> {
        let partitions = self.0.broker()?.fetch_and_commit(request.get_ref()).await?;
        Ok(direct::answer(v1::FetchResponse { partitions }))
    }

    async fn get_offsets(
        &self,
        request: Request<v1::GetOffsetsRequest>,
    ) -> Answer<v1::GetOffsetsResponse> {
        Ok(Response::new(self.0.broker()?.find_offset(request.into_inner()).await?))
    }

    async fn truncate(
        &self,
        request: Request<v1::TruncateRequest>,
    ) -> Answer<v1::TruncateResponse> {
        let start_offset = self.0.broker()?.truncate(request.into_inner()).await?;
        Ok(Response::new(v1::TruncateResponse { start_offset }))
    }

    async fn append(&self, request: Request<v1::AppendRequest>) -> Answer<v1::AppendResponse> {
        let now_ms = self.0.context.environment.now_ms();
        Ok(Response::new(plain::append(self.0.broker()?, request.into_inner(), now_ms).await?))
    }

    async fn read(&self, request: Request<v1::ReadRequest>) -> Answer<v1::ReadResponse> {
        Ok(Response::new(plain::read(self.0.broker()?, request.into_inner()).await?))
    }

    async fn plan_recovery(&self, _: Request<v1::PlanRecoveryRequest>) -> Answer<v1::RecoveryPlan> {
        Ok(Response::new(self.0.broker()?.plan_recovery().await?))
    }

    async fn recover(&self, request: Request<v1::RecoverRequest>) -> Answer<v1::RecoverResponse> {
        self.0.broker()?.recover(request.into_inner()).await?;
        Ok(Response::new(v1::RecoverResponse {}))
    }

    async fn cluster_status(
        &self,
        _: Request<v1::ClusterStatusRequest>,
    ) -> Answer<v1::ClusterStatusResponse> {
        if let Some(status) = self.0.unfounded.lock().unwrap().clone() {
            return Ok(Response::new(status));
        }
        Ok(Response::new(self.0.broker()?.cluster_status().await))
    }
}
