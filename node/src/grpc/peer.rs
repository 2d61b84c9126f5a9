//! The API between nodes.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use stamplog_proto::direct;
use stamplog_proto::peer::peer_server::Peer;
use stamplog_proto::peer::{
    BasePart, BaseRequest, CatalogRequest, CatalogResponse, CoordinateRequest, CoordinatorAnswer,
    EnlistRequest, FindOffsetRequest, Frame, IntroduceRequest, IntroduceResponse, LendRequest,
    LoadsRequest, LoadsResponse, Nothing, Offer, OverruleRequest, Ping, Pong, PrimariesRequest,
    PrimariesResponse, ProbeRequest, ProbeResponse, ProposeRequest, ProposeResponse, ReportRequest,
    ReportResponse, SettleRequest, SettleResponse,
};
use stamplog_proto::peer::{GlanceRequest, GlanceResponse, RelayAnswer, RelayRequest};
use stamplog_proto::v1::GetOffsetsResponse;
use stamplog_vsr::{NodeId, OpNumber, View};
use tonic::{Request, Response, Status, Streaming};

use crate::cluster::group_from_wire;
use crate::gate::{Gate, refusal};
use crate::peer::{MAX_MESSAGE_BYTES, wire};
use crate::{repair, upkeep};

pub(super) struct Service(pub(super) Arc<Gate>);

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl Peer for Service {
    type HeartbeatStream = BoxStream<'static, Result<Pong, Status>>;
    type LendBaseStream = BoxStream<'static, Result<BasePart, Status>>;
    type ReplicateStream = BoxStream<'static, Result<Nothing, Status>>;

    async fn introduce(&self, request: Request<IntroduceRequest>) -> Answer<IntroduceResponse> {
        Ok(Response::new(self.0.introduce(request.into_inner()).await?))
    }

    async fn enlist(&self, request: Request<EnlistRequest>) -> Answer<Nothing> {
        self.0.enlist(request.into_inner()).await?;
        Ok(Response::new(Nothing {}))
    }

    async fn heartbeat(&self, request: Request<Streaming<Ping>>) -> Answer<Self::HeartbeatStream> {
        Ok(Response::new(self.0.clone().answer_pings(request.into_inner()).boxed()))
    }

    async fn replicate(&self, request: Request<Streaming<Frame>>) -> Answer<Self::ReplicateStream> {
        let frames = direct::receive(request, MAX_MESSAGE_BYTES);
        Ok(Response::new(stream::once(self.0.clone().take_frames(frames).await?).boxed()))
    }

    async fn propose(&self, request: Request<ProposeRequest>) -> Answer<ProposeResponse> {
        let ProposeRequest { sender, command } = request.into_inner();
        self.0.admit_peer(sender.as_ref(), true).await?;
        Ok(Response::new(ProposeResponse { applied: self.0.broker()?.propose(command).await?.0 }))
    }

    async fn coordinate(&self, request: Request<CoordinateRequest>) -> Answer<CoordinatorAnswer> {
        self.0.admit_peer(request.get_ref().sender.as_ref(), true).await?;
        Ok(Response::new(self.0.broker()?.coordinate(request.into_inner()).await?))
    }

    async fn find_offset(&self, request: Request<FindOffsetRequest>) -> Answer<GetOffsetsResponse> {
        let FindOffsetRequest { sender, request } = request.into_inner();
        self.0.admit_peer(sender.as_ref(), true).await?;
        Ok(Response::new(self.0.broker()?.find_offset(request.unwrap_or_default()).await?))
    }

    async fn settle(&self, request: Request<SettleRequest>) -> Answer<SettleResponse> {
        let SettleRequest { sender, group, step, passes_on } = request.into_inner();
        self.0.admit_peer(sender.as_ref(), true).await?;
        let group = group_from_wire(group.unwrap_or_default());
        let step = step.ok_or_else(|| refusal("the request has a step of a later release"))?;
        Ok(Response::new(match passes_on {
            true => self.0.broker()?.settle_within_reach(group, step).await?,
            false => self.0.broker()?.settle(group, step).await?,
        }))
    }

    async fn lend(&self, request: Request<LendRequest>) -> Answer<Offer> {
        let LendRequest { sender, group, op, waiver_view } = request.into_inner();
        self.0.admit_peer(sender.as_ref(), true).await?;
        let group = group_from_wire(group.unwrap_or_default());
        let offer = repair::lend(
            &self.0.context,
            self.0.broker()?.shards(),
            group,
            OpNumber(op),
            View(waiver_view),
        );
        Ok(Response::new(wire::encode_offer(offer.await)))
    }

    async fn lend_base(&self, request: Request<BaseRequest>) -> Answer<Self::LendBaseStream> {
        self.0.admit_peer(request.get_ref().sender.as_ref(), true).await?;
        let (context, shards) = (self.0.context.clone(), self.0.broker()?.shards().clone());
        Ok(Response::new(upkeep::lend_base(context, shards, request.into_inner()).map(Ok).boxed()))
    }

    async fn overrule(&self, request: Request<OverruleRequest>) -> Answer<Nothing> {
        self.0.admit_peer(request.get_ref().sender.as_ref(), true).await?;
        self.0.broker()?.obey(request.into_inner()).await?;
        Ok(Response::new(Nothing {}))
    }

    async fn primaries(&self, request: Request<PrimariesRequest>) -> Answer<PrimariesResponse> {
        let PrimariesRequest { sender, topics } = request.into_inner();
        self.0.admit_peer(sender.as_ref(), true).await?;
        Ok(Response::new(self.0.broker()?.primaries(topics)))
    }

    async fn glance(&self, request: Request<GlanceRequest>) -> Answer<GlanceResponse> {
        let GlanceRequest { sender, lags } = request.into_inner();
        self.0.admit_peer(sender.as_ref(), true).await?;
        Ok(Response::new(self.0.broker()?.answer_glance(lags).await))
    }

    async fn relay(&self, request: Request<RelayRequest>) -> Answer<RelayAnswer> {
        let RelayRequest { sender, call } = request.into_inner();
        self.0.admit_peer(sender.as_ref(), true).await?;
        Ok(Response::new(self.0.broker()?.answer_relay(call.unwrap_or_default()).await?))
    }

    async fn loads(&self, request: Request<LoadsRequest>) -> Answer<LoadsResponse> {
        let LoadsRequest { sender, topic } = request.into_inner();
        self.0.admit_peer(sender.as_ref(), true).await?;
        Ok(Response::new(self.0.broker()?.loads(topic)))
    }

    async fn lend_catalog(&self, request: Request<CatalogRequest>) -> Answer<CatalogResponse> {
        let CatalogRequest { sender, end_offset } = request.into_inner();
        self.0.admit_peer(sender.as_ref(), true).await?;
        Ok(Response::new(self.0.broker()?.lend_catalog(end_offset).await?))
    }

    async fn probe(&self, request: Request<ProbeRequest>) -> Answer<ProbeResponse> {
        let ProbeRequest { sender, node } = request.into_inner();
        self.0.admit_peer(sender.as_ref(), true).await?;
        Ok(Response::new(self.0.broker()?.probe(NodeId(node)).await))
    }

    async fn report(&self, request: Request<ReportRequest>) -> Answer<ReportResponse> {
        self.0.admit_peer(request.get_ref().sender.as_ref(), true).await?;
        Ok(Response::new(self.0.broker()?.report(request.get_ref()).await))
    }
}
