//! Takes plain records to and from a partition's primary, for a client that talks to one node only.

mod read;
mod write;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use stamplog_proto::direct::Channel;
use stamplog_proto::peer::peer_client::PeerClient;
use stamplog_proto::peer::relay_call::Step;
use stamplog_proto::peer::{RelayAnswer, RelayCall, RelayLogin, RelayRequest};
use stamplog_proto::v1::{Error, ErrorCode};
use stamplog_storage::GroupId;
use stamplog_vsr::NodeId;
use tokio::time::{Instant, sleep, timeout_at};

use super::{Broker, Caller, Visit};
use crate::machine::Topic;
pub(crate) use read::Reading;
pub(crate) use write::Parcel;

/// How long a call looks for a primary. That outlasts an election after a node has fallen silent.
const SEARCH: Duration = Duration::from_secs(5);
/// How long a primary has for its answer, beyond any wait that was asked for.
const ANSWER: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_millis(20);

impl Broker {
    /// Repeats the step through a failover, unless that could write records twice.
    async fn relay(
        &self,
        visit: &Arc<Visit>,
        topic: &Topic,
        partition: u32,
        mut step: Step,
    ) -> Result<RelayAnswer, Error> {
        let (group, own) = (GroupId { topic: topic.id, partition }, self.context.id());
        if partition >= topic.partitions {
            return Err(self.absent(group));
        }
        let mut turns = 0..;
        // The replicas may move meanwhile.
        let mut next_replica = || {
            let latest = self.catalog().configuration(group);
            let voters = latest.unwrap_or_else(|| topic.configuration(partition)).voters();
            voters[turns.next().unwrap_or(0) % voters.len()]
        };
        let (mut give_up_at, mut hint, mut in_doubt) = (None, None, false);
        let mut error = loop {
            let removed = topic.removed_at(partition).map(|_| own);
            let node = removed.or(hint).or_else(|| self.shards.live_progress(group)?.primary(own));
            let node = node.unwrap_or_else(&mut next_replica);
            let began = Instant::now();
            let error = match self.relay_to(node, visit, group, step.clone()).await {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            match (error.code(), &step) {
                (ErrorCode::OutcomeUnknown, Step::Append(append)) => {
                    append.producer.ok_or_else(|| error.clone())?;
                    in_doubt = true;
                }
                (ErrorCode::NotPrimary | ErrorCode::Unavailable | ErrorCode::OutcomeUnknown, _) => {
                }
                // A removed partition cannot tell whether the earlier attempt was written.
                (ErrorCode::PartitionRemoved | ErrorCode::DiskFull, _) if in_doubt => break error,
                _ => return Err(error),
            }
            if let Step::Wait(wait) = &mut step {
                let waited = began.elapsed().min(Duration::from_millis(wait.max_wait_ms.into()));
                wait.max_wait_ms -= waited.as_millis() as u32;
                give_up_at = give_up_at.map(|at| at + waited);
            }
            if Instant::now() >= *give_up_at.get_or_insert_with(|| Instant::now() + SEARCH) {
                break error;
            }
            // Only one hint in a row is followed, and that at once.
            hint = error.primary.filter(|_| hint.is_none()).map(|primary| NodeId(primary.id));
            if hint.is_none() {
                sleep(RETRY).await;
            }
        };
        error.set_code(if in_doubt { ErrorCode::OutcomeUnknown } else { ErrorCode::Unavailable });
        Err(Error { primary: None, view: 0, ..error })
    }

    async fn relay_to(
        &self,
        node: NodeId,
        visit: &Arc<Visit>,
        group: GroupId,
        step: Step,
    ) -> Result<RelayAnswer, Error> {
        let wait_ms = if let Step::Wait(wait) = &step { wait.max_wait_ms } else { 0 };
        let deadline = Instant::now() + ANSWER + Duration::from_millis(wait_ms.into());
        if node == self.context.id() {
            let late = |_| {
                let why = format!("{} gave no answer in time", self.context.describe(group));
                Error::new(ErrorCode::OutcomeUnknown, why)
            };
            return timeout_at(deadline, Box::pin(self.take_step(visit, step)))
                .await
                .map_err(late)?;
        }
        let login = match visit.caller {
            Caller::User { id, credential } => Some(RelayLogin { user_id: id, credential }),
            Caller::Anonymous => None,
            Caller::Operator => unreachable!("no rule for records admits an operator"),
        };
        let _turn = match step {
            Step::Read(_) => {
                visit.answer.account.wait_for_records().await;
                let turn = self.relayed_reads.acquire().await;
                if visit.answer.account.room_for_records().is_none() {
                    return Err(crate::memory::no_room_for_answers());
                }
                Some(turn)
            }
            _ => None,
        };
        let _excuse = visit.request.account.excuse();
        let call = Some(RelayCall { login, step: Some(step) });
        let request = RelayRequest { sender: Some(self.context.roster.sender()), call };
        let send = |mut client: PeerClient<Channel>| async move { client.relay(request).await };
        let answer = self.call_peer(node, group, deadline, send).await?;
        visit.answer.grow(answer.encoded_len());
        Ok(answer)
    }

    /// A call that another node has admitted, and passed on.
    pub(crate) async fn answer_relay(&self, call: RelayCall) -> Result<RelayAnswer, Error> {
        let user = |it: RelayLogin| Caller::User { id: it.user_id, credential: it.credential };
        let account = self.context.memory.open_account(Ipv4Addr::UNSPECIFIED.into());
        let visit = Arc::new(Visit::new(call.login.map_or(Caller::Anonymous, user), &account));
        visit.request.grow(call.encoded_len());
        // The login may be newer than this node's catalog.
        if call.login.is_some() && self.last_permit(visit.caller).is_err() {
            self.confirm_users().await?;
        }
        let why = "the primary does not know this call; run the same release on all nodes";
        let step = call.step.ok_or_else(|| Error::new(ErrorCode::InvalidArgument, why))?;
        self.take_step(&visit, step).await
    }

    async fn take_step(&self, visit: &Arc<Visit>, step: Step) -> Result<RelayAnswer, Error> {
        let offset = match step {
            Step::Append(request) => self.append_records(visit, request).await?.base_offset,
            Step::Find(request) => self.find_offset(request).await?.found_offset,
            Step::Wait(wait) => self.await_records(visit, wait).await?,
            Step::Read(read) => {
                return Ok(RelayAnswer {
                    offset: 0,
                    read: Some(self.read_some(visit, read).await?),
                });
            }
        };
        Ok(RelayAnswer { offset, read: None })
    }
}
