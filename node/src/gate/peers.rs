//! What a node says to its peers from its first moment on, and whom it takes for one.

use std::sync::Arc;

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use stamplog_proto::direct::Inbound;
use stamplog_proto::peer::{
    EnlistRequest, Frame, IntroduceRequest, IntroduceResponse, Nothing, Ping, Pong, Sender,
};
use stamplog_proto::v1::{Error, ErrorCode};
use stamplog_storage::WriteError;
use stamplog_vsr::{Incarnation, NodeId};
use tokio::time::sleep_until;
use tonic::Status;

use super::Gate;
use crate::cluster::{Admission, check_card, configuration_to_wire, member_to_wire, protocol};
use crate::peer::{join, wire};

pub(crate) fn refusal(why: impl Into<String>) -> Error {
    Error::new(ErrorCode::Unavailable, why)
}

impl Gate {
    pub(crate) async fn admit_peer(
        &self,
        sender: Option<&Sender>,
        joined: bool,
    ) -> Result<NodeId, Error> {
        let sender = sender.ok_or_else(|| refusal("the message names no sender"))?;
        match self.stored(self.context.roster.admit(sender, joined).await)? {
            Admission::Admitted(node) => Ok(node),
            Admission::Refused(why) => Err(refusal(why)),
        }
    }

    fn stored<T>(&self, result: Result<T, WriteError>) -> Result<T, Error> {
        result.map_err(|error| self.context.refuse_unstored(error))
    }

    pub(crate) async fn introduce(
        &self,
        request: IntroduceRequest,
    ) -> Result<IntroduceResponse, Error> {
        let (context, IntroduceRequest { sender, own }) = (&self.context, request);
        // The list of members shows the caller whether its claim was stored.
        if let Some(claim) = sender.as_ref().filter(|sender| sender.incarnation > 0) {
            self.stored(context.roster.learn_from(Some(claim), own.as_slice()).await)?;
            let _ = self.admit_peer(Some(claim), false).await;
        }
        let asker = sender.map(|sender| NodeId(sender.node));
        // In this order, since the node may join between the two.
        let (sender, metadata) = (context.roster.sender(), context.roster.metadata());
        Ok(IntroduceResponse {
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
        })
    }

    pub(crate) async fn enlist(&self, request: EnlistRequest) -> Result<(), Error> {
        protocol::check(&request.sender.unwrap_or_default()).map_err(refusal)?;
        if self.context.config.security.auth && !request.has_auth {
            let why = "the cluster demands logins, and this node would let anyone in; set `auth`";
            return Err(Error::new(ErrorCode::PermissionDenied, why));
        }
        self.broker()?.add_node(request.own.unwrap_or_default()).await
    }

    pub(crate) fn answer_pings(
        self: Arc<Self>,
        pings: impl Stream<Item = Result<Ping, Status>>,
    ) -> impl Stream<Item = Result<Pong, Status>> {
        // Anyone gets an answer: it is how a node learns that it is in the wrong cluster.
        let (gate, mut asker) = (self.clone(), None);
        let askers = pings.map_ok(move |ping| {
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
        let (gate, mut roster) = (self.clone(), self.context.roster.subscribe());
        roster.mark_changed();
        askers.try_flatten().map_ok(move |asker| {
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
                has_auth: context.config.security.auth,
                shards: gate.broker().map(|broker| broker.shards().pulses()).unwrap_or_default(),
                linked: asker
                    .zip(gate.broker().ok())
                    .is_some_and(|(to, it)| it.shards().is_linked(to)),
            }
        })
    }

    /// Admits a link by its first frame, and gives the work of delivering the others.
    pub(crate) async fn take_frames(
        self: Arc<Self>,
        mut frames: Inbound<Frame>,
    ) -> Result<impl Future<Output = Result<Nothing, Status>>, Status> {
        let Frame { sender, members, .. } = frames.message().await?.unwrap_or_default();
        self.stored(self.context.roster.learn_from(sender.as_ref(), &members).await)?;
        let from = self.admit_peer(sender.as_ref(), true).await?;
        let incarnation = Incarnation(sender.map_or(0, |sender| sender.incarnation));
        self.broker()?;
        Ok(async move {
            while let Some(frame) = frames.message().await? {
                if self.context.roster.incarnation(from) != incarnation {
                    return Err(refusal("a later incarnation has replaced the sender").into());
                }
                let messages: Result<_, _> =
                    frame.envelopes.into_iter().map(wire::decode).collect();
                let messages = messages.map_err(|why| {
                    tracing::error!(node = %from, "closing a link: {why}");
                    Error::new(ErrorCode::InvalidArgument, why)
                })?;
                self.broker()?.shards().deliver(from, incarnation, messages).await;
            }
            Ok(Nothing {})
        })
    }
}
