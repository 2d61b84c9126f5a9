//! A primary's judgement of which Kafka members are overdue, and the ids that it has handed out to
//! newcomers. A new primary starts both afresh, and gives every member its whole timeout.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use stamplog_proto::peer::kafka_action::Request;
use stamplog_proto::peer::{KafkaCaller, KafkaLeave, KafkaMember, KafkaPhase};
use stamplog_vsr::View;
use tokio::time::Instant;

use crate::machine::{Key, State};

/// Of a longer pause between two sweeps only this much counts: the node may not have been listening.
const LONGEST_STEP: Duration = Duration::from_millis(500);

/// Beyond this many, the one that would lapse first is dropped, and its client asks again.
const MAX_INVITATIONS: usize = 1000;

#[derive(Default)]
pub(crate) struct Timers {
    /// The time for which this primary has been listening. Only sweeps move it.
    clock: Duration,
    last_sweep: Option<(View, Instant)>,
    /// By when the members joined, which no two of a coordinator share.
    sessions: BTreeMap<u64, Session>,
    /// When each group's `phase_at` was first seen.
    phases: BTreeMap<u64, Duration>,
    /// By member id: its group, and when it lapses.
    invitations: BTreeMap<String, (Key, Duration)>,
}

#[derive(Default)]
struct Session {
    /// `None` if that was since the last sweep.
    heard: Option<Duration>,
    /// The `phase_at` of the last generation in which it has asked for its assignment.
    synced: u64,
}

impl Timers {
    pub(crate) fn is_empty(&self) -> bool {
        self.sessions.is_empty()
    }

    pub(crate) fn on_heartbeat(&mut self, member: &KafkaMember) {
        self.sessions.entry(member.joined_at).or_default().heard = None;
    }

    pub(crate) fn on_sync(&mut self, member: &KafkaMember, phase_at: u64) {
        self.sessions.insert(member.joined_at, Session { heard: None, synced: phase_at });
    }

    pub(super) fn invite(&mut self, key: &Key, member: &KafkaMember) {
        if self.invitations.len() >= MAX_INVITATIONS {
            let first = self.invitations.iter().min_by_key(|(_, (_, lapses))| *lapses);
            first.map(|(id, _)| id.clone()).map(|id| self.invitations.remove(&id));
        }
        let lapses = self.clock + millis(member.session_timeout_ms);
        self.invitations.insert(member.member_id.clone(), (key.clone(), lapses));
    }

    pub(super) fn take_invitation(&mut self, key: &Key, id: &str) -> bool {
        self.invitations.get(id).is_some_and(|(invited_to, _)| invited_to == key)
            && self.invitations.remove(id).is_some()
    }

    /// The commands that are due. Timers that `state` has no use for are dropped.
    pub(crate) fn sweep<'a>(
        &mut self,
        view: View,
        now: Instant,
        state: &'a State,
    ) -> Vec<(&'a Key, Request)> {
        let last = self.last_sweep.replace((view, now)).filter(|(last, _)| *last == view);
        let (mut sessions, mut phases) =
            (mem::take(&mut self.sessions), mem::take(&mut self.phases));
        match last {
            Some((_, at)) => self.clock += (now - at).min(LONGEST_STEP),
            None => {
                sessions.values_mut().for_each(|session| session.heard = None);
                phases.clear();
            }
        }
        let clock = self.clock;
        self.invitations.retain(|_, (_, lapses)| *lapses > clock);

        let mut due = Vec::new();
        for (key, classic) in state.groups().filter_map(|(key, it)| Some((key, it.classic()?))) {
            let (phase, phase_at) = (classic.phase, classic.phase_at);
            let began =
                *self.phases.entry(phase_at).or_insert(*phases.get(&phase_at).unwrap_or(&clock));
            let is_late = clock >= began + millis(classic.rebalance_timeout_ms());
            let mut members = Vec::new();
            for member in classic.members() {
                let mut session = sessions.remove(&member.joined_at).unwrap_or_default();
                // It has asked the last primary, or is a static member's successor.
                if (last.is_none() && phase == KafkaPhase::Stable) || member.joined_at > phase_at {
                    session.synced = phase_at;
                }
                let heard = session.heard.filter(|_| !member.waits).unwrap_or(clock);
                let why = if clock >= heard + millis(member.session_timeout_ms) {
                    Some("its heartbeats have stopped")
                } else if is_late && phase != KafkaPhase::Joining && session.synced != phase_at {
                    Some("it does not ask for its assignment")
                } else {
                    None
                };
                self.sessions.insert(member.joined_at, Session { heard: Some(heard), ..session });
                if let Some(why) = why {
                    let member_id = member.member_id.clone();
                    tracing::info!(
                        group = key.name,
                        member = member_id,
                        "removing a member: {why}"
                    );
                    members.push(KafkaCaller { member_id, ..KafkaCaller::default() });
                }
            }
            if !members.is_empty() {
                due.push((key, Request::Leave(KafkaLeave { members })));
            } else if is_late && phase == KafkaPhase::Joining {
                let absent = classic.members().filter(|member| !member.waits).count();
                tracing::info!(
                    group = key.name,
                    absent,
                    "a rebalance goes on without some members"
                );
                due.push((key, Request::EndJoining(phase_at)));
            }
        }
        due
    }
}

fn millis(ms: u32) -> Duration {
    Duration::from_millis(ms.into())
}
