//! The requests of a Kafka group's members. A join and a sync stay open until the state allows
//! their answer.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use stamplog_proto::name::is_printable;
use stamplog_proto::peer::kafka_action::Request;
use stamplog_proto::peer::{
    KafkaAssignment, KafkaCaller, KafkaJoin, KafkaLeave, KafkaMember, KafkaPhase, KafkaSync,
};
use tokio::time::sleep;

use super::{Seat, log_refusal};
use crate::broker::Broker;
use crate::machine::{Denial, Denied, Group, SESSION_TIMEOUT_MS, check_kafka_member, member_id};

/// How much of a client's id is kept.
const MAX_CLIENT_ID_BYTES: usize = 255;

/// How often an open request counts as a heartbeat. The shortest session is three times as long.
const PULSE: Duration = Duration::from_millis(300);

pub(crate) struct Joining {
    /// Its id is empty if it has none yet.
    pub(crate) member: KafkaMember,
    pub(crate) protocol_type: String,
    /// The client can fetch its id first. One that never hears its answer then leaves no member.
    pub(crate) fetches_id: bool,
    /// The client can be told that it leads, but is not to assign.
    pub(crate) can_skip_assignment: bool,
}

/// The answer to a join.
pub(crate) struct Generation {
    pub(crate) number: i32,
    pub(crate) protocol: String,
    pub(crate) leader: String,
    pub(crate) member_id: String,
    /// Only for the leader: each member's id, instance id and metadata.
    pub(crate) members: Vec<(String, Option<String>, Bytes)>,
    pub(crate) skips_assignment: bool,
}

impl Broker {
    pub(crate) async fn kafka_join(
        &self,
        (stream, group): (&str, &str),
        joining: Joining,
    ) -> Result<Generation, Denial> {
        let Joining { mut member, protocol_type, fetches_id, can_skip_assignment } = joining;
        let seat = self.seat(stream, group).await?;
        if !SESSION_TIMEOUT_MS.contains(&member.session_timeout_ms) {
            return Err(Denial::InvalidSessionTimeout);
        }
        member.client_id = tidy(&member.client_id);
        let has_no_id = member.member_id.is_empty();
        if has_no_id {
            // Clients tell by this form whether a leader's id was their instance's.
            let prefix = member.instance_id.as_ref().unwrap_or(&member.client_id);
            member.member_id = format!("{prefix}-{}", member_id(self.new_request_id()));
            // First, since each protocol is compared with all those of all members.
            let checked = check_kafka_member(&member, &protocol_type).map_err(Denial::from);
            checked.inspect_err(|denial| log_refusal(&seat, denial))?;
            self.judge(&seat, |group| Group::admits(group, &protocol_type, &member)).await?;
            if fetches_id && member.instance_id.is_none() {
                self.kafka_timers(&seat).invite(&seat.key, &member);
                return Err(Denial::MemberIdRequired(member.member_id));
            }
        }

        let (id, instance) = (member.member_id.clone(), member.instance_id.clone());
        let is_new = has_no_id || self.kafka_timers(&seat).take_invitation(&seat.key, &id);
        let former_leader = self.peek(&seat, |group| Some(group?.classic()?.leader.clone()))?;
        let join = KafkaJoin { member: Some(member), protocol_type, is_new };
        self.propose_kafka(&seat, Request::Join(join)).await?;

        self.hold(&seat, |group| {
            let classic = group.classic().ok_or(Denial::UnknownMember)?;
            let member = classic.member(&id, instance.as_deref())?;
            self.kafka_timers(&seat).on_heartbeat(member);
            if member.waits {
                return Ok(None);
            }
            // A static leader has restarted, and the assignments stand.
            let skips = has_no_id && classic.leader == id && classic.phase == KafkaPhase::Stable;
            let leader = match &former_leader {
                Some(former) if skips && !can_skip_assignment => former,
                _ => &classic.leader,
            };
            let members = classic.members().take_while(|_| *leader == id).filter_map(|each| {
                Some((each.member_id.clone(), each.instance_id.clone(), classic.metadata(each)?))
            });
            Ok(Some(Generation {
                number: group.generation(),
                protocol: classic.protocol.clone(),
                leader: leader.clone(),
                member_id: id.clone(),
                members: members.collect(),
                skips_assignment: skips && can_skip_assignment,
            }))
        })
        .await
    }

    /// Gives the group's protocol type and protocol, which must be those that the caller expects, and
    /// the member's assignment. Only the leader's request writes.
    pub(crate) async fn kafka_sync(
        &self,
        (stream, group): (&str, &str),
        caller: KafkaCaller,
        expected: [Option<String>; 2],
        assignments: Vec<KafkaAssignment>,
    ) -> Result<([String; 2], Bytes), Denial> {
        let seat = self.seat(stream, group).await?;
        let look = |group: Option<&Group>| {
            let group = group.ok_or(Denial::UnknownMember)?;
            let (classic, member) = group.caller(&caller)?;
            self.kafka_timers(&seat).on_heartbeat(member);
            let actual = [group.protocol_type().unwrap_or_default(), &classic.protocol];
            if expected.iter().zip(actual).any(|(e, a)| e.as_ref().is_some_and(|e| e != a)) {
                return Err(Denial::InconsistentProtocol);
            }
            Ok((actual.map(String::from), group.awaits_assignments(&caller)?))
        };
        let (protocol, leads) = self.judge(&seat, look).await?;
        if leads {
            let sync = KafkaSync { caller: Some(caller.clone()), assignments };
            self.propose_kafka(&seat, Request::Sync(sync)).await?;
        }
        let assignment = self.hold(&seat, |group| {
            let (classic, member) = group.caller(&caller).map_err(|denial| match denial {
                // A whole rebalance has passed while this waited.
                Denial::IllegalGeneration => Denial::Rebalancing,
                denial => denial,
            })?;
            if classic.phase == KafkaPhase::Joining {
                return Err(Denial::Rebalancing);
            }
            self.kafka_timers(&seat).on_sync(member, classic.phase_at);
            Ok((classic.phase == KafkaPhase::Stable).then(|| member.assignment.clone()))
        });
        Ok((protocol, assignment.await?))
    }

    /// Writes nothing.
    pub(crate) async fn kafka_heartbeat(
        &self,
        (stream, group): (&str, &str),
        caller: &KafkaCaller,
    ) -> Result<(), Denial> {
        let seat = self.seat(stream, group).await?;
        self.judge(&seat, |group| {
            let (classic, member) = group.ok_or(Denial::UnknownMember)?.caller(caller)?;
            self.kafka_timers(&seat).on_heartbeat(member);
            (classic.phase != KafkaPhase::Joining).then_some(()).ok_or(Denial::Rebalancing)
        })
        .await
    }

    pub(crate) async fn kafka_leave(
        &self,
        (stream, group): (&str, &str),
        members: Vec<KafkaCaller>,
    ) -> Result<Denied, Denial> {
        let seat = self.seat(stream, group).await?;
        let leave = Request::Leave(KafkaLeave { members: members.clone() });
        let mut denied = self.propose_kafka(&seat, leave).await?;
        let mut timers = self.kafka_timers(&seat);
        denied.retain(|&(index, _)| !timers.take_invitation(&seat.key, &members[index].member_id));
        Ok(denied)
    }

    /// Waits until `look` has an answer, for as long as this node is the primary.
    async fn hold<T>(
        &self,
        seat: &Seat,
        look: impl Fn(&Group) -> Result<Option<T>, Denial>,
    ) -> Result<T, Denial> {
        loop {
            let deposed = pin!(self.groups.desk(seat.coordinator).deposed.notified());
            self.check_seat(seat)?;
            let mut state = self.state(seat.coordinator)?;
            let found = state.borrow_and_update().group(&seat.key).map(&look);
            if let Some(answer) = found.ok_or(Denial::UnknownMember)?? {
                return Ok(answer);
            }
            tokio::select! {
                biased;
                Ok(()) = state.changed() => {}
                () = deposed => {}
                () = sleep(PULSE) => {}
            }
        }
    }
}

/// A client may call itself anything, and is not refused for it.
fn tidy(client_id: &str) -> String {
    let kept = &client_id[..client_id.floor_char_boundary(MAX_CLIENT_ID_BYTES)];
    kept.replace(|c| !is_printable(c), "?")
}
