//! The client API.

use std::sync::Arc;

use futures_util::stream::BoxStream;
use stamplog_proto::direct;
use stamplog_proto::v1::stamplog_server::Stamplog;
use stamplog_proto::v1::{self, Error, ErrorCode, locate_request};
use tonic::{Request, Response, Status, Streaming};

use super::{Admitted, Gate, produce, visit_of};

pub(super) struct Service(pub(super) Arc<Gate>);

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl Stamplog for Service {
    type ProduceStream = BoxStream<'static, Result<v1::ProduceResponse, Status>>;

    async fn create_stream(
        &self,
        request: Request<v1::CreateStreamRequest>,
    ) -> Answer<v1::CreateStreamResponse> {
        let Admitted { broker, request, .. } = self.0.admit(request).await?;
        let stream = broker.create_stream(request).await?;
        Ok(Response::new(v1::CreateStreamResponse { stream: Some(stream) }))
    }

    async fn delete_stream(
        &self,
        request: Request<v1::DeleteStreamRequest>,
    ) -> Answer<v1::DeleteStreamResponse> {
        let Admitted { broker, request, .. } = self.0.admit(request).await?;
        broker.delete_stream(request).await?;
        Ok(Response::new(v1::DeleteStreamResponse {}))
    }

    async fn list_streams(
        &self,
        request: Request<v1::ListStreamsRequest>,
    ) -> Answer<v1::ListStreamsResponse> {
        let Admitted { broker, permit, .. } = self.0.admit(request).await?;
        let streams = broker.list_streams(&permit).await?;
        Ok(Response::new(v1::ListStreamsResponse { streams }))
    }

    async fn describe_stream(
        &self,
        request: Request<v1::DescribeStreamRequest>,
    ) -> Answer<v1::DescribeStreamResponse> {
        let Admitted { broker, request, permit, .. } = self.0.admit(request).await?;
        Ok(Response::new(broker.describe_stream(&permit, &request.stream).await?))
    }

    async fn alter_topic(
        &self,
        request: Request<v1::AlterTopicRequest>,
    ) -> Answer<v1::AlterTopicResponse> {
        let Admitted { broker, request, .. } = self.0.admit(request).await?;
        let topic = broker.alter_topic(request).await?;
        Ok(Response::new(v1::AlterTopicResponse { topic: Some(topic) }))
    }

    async fn create_topic(
        &self,
        request: Request<v1::CreateTopicRequest>,
    ) -> Answer<v1::CreateTopicResponse> {
        let Admitted { broker, request, .. } = self.0.admit(request).await?;
        let topic = broker.create_topic(request).await?;
        Ok(Response::new(v1::CreateTopicResponse { topic: Some(topic) }))
    }

    async fn delete_topic(
        &self,
        request: Request<v1::DeleteTopicRequest>,
    ) -> Answer<v1::DeleteTopicResponse> {
        let Admitted { broker, request, .. } = self.0.admit(request).await?;
        broker.delete_topic(&request.topic, request.request_id).await?;
        Ok(Response::new(v1::DeleteTopicResponse {}))
    }

    async fn scale_topic(
        &self,
        request: Request<v1::ScaleTopicRequest>,
    ) -> Answer<v1::ScaleTopicResponse> {
        let Admitted { broker, request, .. } = self.0.admit(request).await?;
        Ok(Response::new(v1::ScaleTopicResponse {
            event: Some(broker.scale_topic(request).await?),
        }))
    }

    async fn restore_topic(
        &self,
        request: Request<v1::RestoreTopicRequest>,
    ) -> Answer<v1::RestoreTopicResponse> {
        let Admitted { broker, request, .. } = self.0.admit(request).await?;
        Ok(Response::new(broker.restore_topic(request).await?))
    }

    async fn list_topics(
        &self,
        request: Request<v1::ListTopicsRequest>,
    ) -> Answer<v1::ListTopicsResponse> {
        let Admitted { broker, request, permit, .. } = self.0.admit(request).await?;
        let topics = broker.list_topics(&permit, &request).await?;
        Ok(Response::new(v1::ListTopicsResponse { topics }))
    }

    async fn describe_topic(
        &self,
        request: Request<v1::DescribeTopicRequest>,
    ) -> Answer<v1::DescribeTopicResponse> {
        let Admitted { broker, request, .. } = self.0.admit(request).await?;
        Ok(Response::new(broker.describe_topic(&request.topic).await?))
    }

    async fn locate(&self, request: Request<v1::LocateRequest>) -> Answer<v1::LocateResponse> {
        let Admitted { broker, request, .. } = self.0.admit(request).await?;
        let v1::LocateRequest { topic, first_partition, ranges_version } = request;
        let topic = match topic {
            Some(locate_request::Topic::Name(name)) => broker.topic_named(&name).await?,
            Some(locate_request::Topic::Id(id)) => broker.topic_with_id(id)?,
            None => Err(Error::new(ErrorCode::InvalidArgument, "give a topic's name or its id"))?,
        };
        Ok(Response::new(broker.locate(&topic, first_partition, ranges_version)))
    }

    async fn produce(
        &self,
        request: Request<Streaming<v1::ProduceRequest>>,
    ) -> Answer<Self::ProduceStream> {
        let (limit, visit) = (self.0.context.config.max_batch_bytes(), visit_of(&request));
        Ok(Response::new(produce::serve(self.0.clone(), visit, direct::receive(request, limit))))
    }

    async fn fetch(&self, request: Request<v1::FetchRequest>) -> Answer<v1::FetchResponse> {
        let Admitted { broker, request, visit, .. } = self.0.admit(request).await?;
        let partitions = broker.fetch_and_commit(&visit, &request).await?;
        Ok(direct::answer(v1::FetchResponse { partitions }))
    }

    async fn get_offsets(
        &self,
        request: Request<v1::GetOffsetsRequest>,
    ) -> Answer<v1::GetOffsetsResponse> {
        let Admitted { broker, request, .. } = self.0.admit(request).await?;
        Ok(Response::new(broker.find_offset(request).await?))
    }

    async fn truncate(
        &self,
        request: Request<v1::TruncateRequest>,
    ) -> Answer<v1::TruncateResponse> {
        let Admitted { broker, request, .. } = self.0.admit(request).await?;
        let start_offset = broker.truncate(request).await?;
        Ok(Response::new(v1::TruncateResponse { start_offset }))
    }

    async fn append(&self, request: Request<v1::AppendRequest>) -> Answer<v1::AppendResponse> {
        let Admitted { broker, request, visit, .. } = self.0.admit(request).await?;
        Ok(Response::new(broker.append_records(&visit, request).await?))
    }

    async fn read(&self, request: Request<v1::ReadRequest>) -> Answer<v1::ReadResponse> {
        let Admitted { broker, request, visit, .. } = self.0.admit(request).await?;
        broker.await_read_quota(&visit).await?;
        Ok(Response::new(broker.read_records(&visit, request, None).await?))
    }

    async fn plan_recovery(
        &self,
        request: Request<v1::PlanRecoveryRequest>,
    ) -> Answer<v1::RecoveryPlan> {
        let Admitted { broker, .. } = self.0.admit(request).await?;
        Ok(Response::new(broker.plan_recovery().await?))
    }

    async fn recover(&self, request: Request<v1::RecoverRequest>) -> Answer<v1::RecoverResponse> {
        let Admitted { broker, request, .. } = self.0.admit(request).await?;
        broker.recover(request).await?;
        Ok(Response::new(v1::RecoverResponse {}))
    }

    async fn rebalance(
        &self,
        request: Request<v1::RebalanceRequest>,
    ) -> Answer<v1::RebalanceResponse> {
        let Admitted { broker, request, .. } = self.0.admit(request).await?;
        broker.rebalance(request).await?;
        Ok(Response::new(v1::RebalanceResponse {}))
    }

    async fn decommission(
        &self,
        request: Request<v1::DecommissionRequest>,
    ) -> Answer<v1::DecommissionResponse> {
        let Admitted { broker, request, .. } = self.0.admit(request).await?;
        broker.decommission(request).await?;
        Ok(Response::new(v1::DecommissionResponse {}))
    }

    async fn list_moves(
        &self,
        request: Request<v1::ListMovesRequest>,
    ) -> Answer<v1::ListMovesResponse> {
        Ok(Response::new(self.0.admit(request).await?.broker.list_moves().await?))
    }

    async fn cluster_status(
        &self,
        request: Request<v1::ClusterStatusRequest>,
    ) -> Answer<v1::ClusterStatusResponse> {
        // There are no users yet either, so the guard has let this in only if none is needed.
        if let Some(status) = self.0.unfounded.lock().unwrap().clone() {
            return Ok(Response::new(status));
        }
        Ok(Response::new(self.0.admit(request).await?.broker.cluster_status().await))
    }
}
