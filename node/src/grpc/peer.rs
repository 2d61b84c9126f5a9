//! The listening side of the peer protocol.

use std::sync::Arc;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use stamplog_proto::direct;
use stamplog_proto::peer::peer_server::Peer;
use stamplog_proto::peer::{
    BasePart, BaseRequest, CatalogRequest, CatalogResponse, CoordinateRequest, CoordinatorAnswer,
    EnlistRequest, FindOffsetRequest, Frame, IntroduceRequest, IntroduceResponse, LendRequest,
    LoadsRequest, LoadsResponse, Nothing, Offer, OverruleRequest, Ping, Pong, PrimariesRequest,
    PrimariesResponse, ProbeRequest, ProbeResponse, ProposeRequest, ProposeResponse, ReportRequest,
    ReportResponse, Sender, SettleRequest, SettleResponse,
};
use stamplog_proto::peer::{GlanceRequest, GlanceResponse, RelayAnswer, RelayRequest};
use stamplog_proto::v1::{Error, ErrorCode, GetOffsetsResponse};
use stamplog_storage::WriteError;
use stamplog_vsr::{Incarnation, NodeId, OpNumber, View};
use tokio::time::sleep_until;
use tonic::{Request, Response, Status, Streaming};

use super::Gate;
use crate::cluster::{Admission, check_card, configuration_to_wire, member_to_wire, protocol};
use crate::peer::{MAX_MESSAGE_BYTES, join, wire};
use crate::{repair, upkeep};

pub(super) struct Service(pub(super) Arc<Gate>);

type Answer<T> = Result<Response<T>, Status>;

fn refusal(why: impl Into<String>) -> Error {
    Error::new(ErrorCode::Unavailable, why)
}

impl Service {
    async fn admit(&self, sender: Option<&Sender>, joined: bool) -> Result<NodeId, Error> {
        let sender = sender.ok_or_else(|| refusal("the message names no sender"))?;
        match self.stored(self.0.context.roster.admit(sender, joined).await)? {
            Admission::Admitted(node) => Ok(node),
            Admission::Refused(why) => Err(refusal(why)),
        }
    }

    fn stored<T>(&self, result: Result<T, WriteError>) -> Result<T, Error> {
        result.map_err(|error| self.0.context.refuse_unstored(error))
    }
}

#[tonic::async_trait]
impl Peer for Service {
    type HeartbeatStream = BoxStream<'static, Result<Pong, Status>>;
    type LendBaseStream = BoxStream<'static, Result<BasePart, Status>>;
    type ReplicateStream = BoxStream<'static, Result<Nothing, Status>>;

    async fn introduce(&self, request: Request<IntroduceRequest>) -> Answer<IntroduceResponse> {
        let (context, IntroduceRequest { sender, own }) = (&self.0.context, request.into_inner());
        // The list of members shows the caller whether its claim was stored.
        if let Some(claim) = sender.as_ref().filter(|sender| sender.incarnation > 0) {
            self.stored(context.roster.learn_from(Some(claim), own.as_slice()).await)?;
            let _ = self.admit(Some(claim), false).await;
        }
        let asker = sender.map(|sender| NodeId(sender.node));
        // In this order, since the node may join between the two.
        let (sender, metadata) = (context.roster.sender(), context.roster.metadata());
        Ok(Response::new(IntroduceResponse {
            members: match sender.cluster.is_empty() {
                true => vec![member_to_wire(&join::own_member(context))],
                false => context.roster.to_wire(),
            },
            sender: Some(sender),
            peers: context.config.nodes().iter().map(|node| node.0).collect(),
            is_current: metadata.as_ref().is_some_and(|(_, is_current)| *is_current),
            metadata: metadata.map(|(it, _)| configuration_to_wire(&it)),
            is_taken: asker
                .is_some_and(|it| it == context.id() || context.liveness.get(it).is_up()),
        }))
    }

    async fn enlist(&self, request: Request<EnlistRequest>) -> Answer<Nothing> {
        let EnlistRequest { sender, own } = request.into_inner();
        protocol::check(&sender.unwrap_or_default()).map_err(refusal)?;
        self.0.broker()?.add_node(own.unwrap_or_default()).await?;
        Ok(Response::new(Nothing {}))
    }

    async fn heartbeat(&self, request: Request<Streaming<Ping>>) -> Answer<Self::HeartbeatStream> {
        // Anyone gets an answer: it is how a node learns that it is in the wrong cluster.
        let (gate, mut asker) = (self.0.clone(), None);
        let askers = request.into_inner().map_ok(move |ping| {
            if let Some(sender) = ping.sender.as_ref().filter(|sender| !sender.cluster.is_empty())
                && gate.context.roster.cluster_id().is_none()
                && check_card(&ping.address, "").is_ok()
            {
                *gate.context.seeker.lock().unwrap() = Some((NodeId(sender.node), ping.address));
            }
            asker = asker.or(ping.sender.map(|sender| NodeId(sender.node)));
            // The next ping may be a beat away, and the news of a shard that hangs must not wait.
            let hangs_at = gate.broker().ok().and_then(|it| it.shards().next_to_hang());
            let again = stream::iter(hangs_at).then(sleep_until);
            stream::iter([()]).chain(again).map(move |()| Ok(asker))
        });
        let (gate, mut roster) = (self.0.clone(), self.0.context.roster.subscribe());
        roster.mark_changed();
        let pongs = askers.try_flatten().map_ok(move |asker| {
            let context = &gate.context;
            // Before the members, which say why it has risen.
            let asker_incarnation = asker.map_or(0, |node| context.roster.incarnation(node).0);
            let has_news = roster.borrow_and_update().has_changed();
            Pong {
                members: if has_news { context.roster.to_wire() } else { Vec::new() },
                release: env!("CARGO_PKG_VERSION").to_owned(),
                sender: Some(context.roster.sender()),
                asker_incarnation,
                client_address: context.client_address.clone(),
                kafka_address: context.kafka_address.clone(),
                http_address: context.http_address.clone(),
                shards: gate.broker().map(|broker| broker.shards().pulses()).unwrap_or_default(),
                linked: asker
                    .zip(gate.broker().ok())
                    .is_some_and(|(to, it)| it.shards().is_linked(to)),
            }
        });
        Ok(Response::new(pongs.boxed()))
    }

    async fn replicate(&self, request: Request<Streaming<Frame>>) -> Answer<Self::ReplicateStream> {
        let mut frames = direct::receive(request, MAX_MESSAGE_BYTES);
        let Frame { sender, members, .. } = frames.message().await?.unwrap_or_default();
        self.stored(self.0.context.roster.learn_from(sender.as_ref(), &members).await)?;
        let from = self.admit(sender.as_ref(), true).await?;
        let incarnation = Incarnation(sender.map_or(0, |sender| sender.incarnation));
        let gate = self.0.clone();
        gate.broker()?;
        let receive = async move {
            while let Some(frame) = frames.message().await? {
                if gate.context.roster.incarnation(from) != incarnation {
                    return Err(refusal("a later incarnation has replaced the sender").into());
                }
                let messages: Result<_, _> =
                    frame.envelopes.into_iter().map(wire::decode).collect();
                let messages = messages.map_err(|why| {
                    tracing::error!(node = %from, "closing a link: {why}");
                    Error::new(ErrorCode::InvalidArgument, why)
                })?;
                gate.broker()?.shards().deliver(from, incarnation, messages).await;
            }
            Ok(Nothing {})
        };
        Ok(Response::new(stream::once(receive).boxed()))
    }

    async fn propose(&self, request: Request<ProposeRequest>) -> Answer<ProposeResponse> {
        let ProposeRequest { sender, command } = request.into_inner();
        self.admit(sender.as_ref(), true).await?;
        Ok(Response::new(ProposeResponse { applied: self.0.broker()?.propose(command).await?.0 }))
    }

    async fn coordinate(&self, request: Request<CoordinateRequest>) -> Answer<CoordinatorAnswer> {
        self.admit(request.get_ref().sender.as_ref(), true).await?;
        Ok(Response::new(self.0.broker()?.coordinate(request.into_inner()).await?))
    }

    async fn find_offset(&self, request: Request<FindOffsetRequest>) -> Answer<GetOffsetsResponse> {
        let FindOffsetRequest { sender, request } = request.into_inner();
        self.admit(sender.as_ref(), true).await?;
        Ok(Response::new(self.0.broker()?.find_offset(request.unwrap_or_default()).await?))
    }

    async fn settle(&self, request: Request<SettleRequest>) -> Answer<SettleResponse> {
        let SettleRequest { sender, group, step } = request.into_inner();
        self.admit(sender.as_ref(), true).await?;
        let group = wire::group_from_wire(group.unwrap_or_default());
        let step = step.ok_or_else(|| refusal("the request has a step of a later release"))?;
        Ok(Response::new(self.0.broker()?.settle(group, step).await?))
    }

    async fn lend(&self, request: Request<LendRequest>) -> Answer<Offer> {
        let LendRequest { sender, group, op, waiver_view } = request.into_inner();
        self.admit(sender.as_ref(), true).await?;
        let group = wire::group_from_wire(group.unwrap_or_default());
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
        self.admit(request.get_ref().sender.as_ref(), true).await?;
        let (context, shards) = (self.0.context.clone(), self.0.broker()?.shards().clone());
        Ok(Response::new(upkeep::lend_base(context, shards, request.into_inner()).map(Ok).boxed()))
    }

    async fn overrule(&self, request: Request<OverruleRequest>) -> Answer<Nothing> {
        self.admit(request.get_ref().sender.as_ref(), true).await?;
        self.0.broker()?.obey(request.into_inner()).await?;
        Ok(Response::new(Nothing {}))
    }

    async fn primaries(&self, request: Request<PrimariesRequest>) -> Answer<PrimariesResponse> {
        let PrimariesRequest { sender, topics } = request.into_inner();
        self.admit(sender.as_ref(), true).await?;
        Ok(Response::new(self.0.broker()?.primaries(topics)))
    }

    async fn glance(&self, request: Request<GlanceRequest>) -> Answer<GlanceResponse> {
        let GlanceRequest { sender, lags } = request.into_inner();
        self.admit(sender.as_ref(), true).await?;
        Ok(Response::new(self.0.broker()?.answer_glance(lags).await))
    }

    async fn relay(&self, request: Request<RelayRequest>) -> Answer<RelayAnswer> {
        let RelayRequest { sender, call } = request.into_inner();
        self.admit(sender.as_ref(), true).await?;
        Ok(Response::new(self.0.broker()?.answer_relay(call.unwrap_or_default()).await?))
    }

    async fn loads(&self, request: Request<LoadsRequest>) -> Answer<LoadsResponse> {
        let LoadsRequest { sender, topic } = request.into_inner();
        self.admit(sender.as_ref(), true).await?;
        Ok(Response::new(self.0.broker()?.loads(topic)))
    }

    async fn lend_catalog(&self, request: Request<CatalogRequest>) -> Answer<CatalogResponse> {
        let CatalogRequest { sender, end_offset } = request.into_inner();
        self.admit(sender.as_ref(), true).await?;
        Ok(Response::new(self.0.broker()?.lend_catalog(end_offset).await?))
    }

    async fn probe(&self, request: Request<ProbeRequest>) -> Answer<ProbeResponse> {
        let ProbeRequest { sender, node } = request.into_inner();
        self.admit(sender.as_ref(), true).await?;
        Ok(Response::new(self.0.broker()?.probe(NodeId(node)).await))
    }

    async fn report(&self, request: Request<ReportRequest>) -> Answer<ReportResponse> {
        self.admit(request.get_ref().sender.as_ref(), true).await?;
        Ok(Response::new(self.0.broker()?.report(request.get_ref()).await))
    }
}
