//! Watches a replica from outside, for the timeline, the rare paths and the moments to aim at.

use stamplog_vsr::{Body, Message, NodeId, Notice, Obstacle, Output, Role, View};

use crate::protocol::nemesis::Moment;
use crate::protocol::paths;
use crate::protocol::world::{Season, World};

/// No gap is this long unless a quorum's ceilings were wiped.
const WIPE_GAP: u64 = 1 << 32;

/// The last view in which each of these was seen.
#[derive(Default)]
pub(super) struct Sightings {
    pre_vote: Option<View>,
    start_sent: Option<View>,
    start_received: Option<View>,
    pardon: Option<View>,
    /// As of the last turn.
    is_asleep: bool,
}

/// Whether `view` is news.
fn note(last: &mut Option<View>, view: View) -> bool {
    last.replace(view) != Some(view)
}

impl World {
    pub(super) fn sight_message(&mut self, node: NodeId, message: &Message) {
        let group = self[node].group();
        if message.body == Body::Wake && group.replica.is_asleep() {
            let is_primary = group.role == Role::Primary;
            return self.trace.reach(if is_primary {
                paths::PRIMARY_CALLED
            } else {
                paths::BACKUP_CALLED
            });
        }
        if message.view < group.replica.view() {
            return;
        }
        match &message.body {
            Body::StartViewChange(_) => group.sightings.pre_vote = Some(message.view),
            Body::StartView(start) => {
                let is_new = note(&mut group.sightings.start_received, message.view);
                if start.pardon == Some(group.nonce)
                    && group.replica.suspicion().is_some()
                    && note(&mut group.sightings.pardon, message.view)
                {
                    self.trace.reach_at(node, paths::PARDON);
                }
                if is_new {
                    self.aim(node, Moment::ViewStart);
                }
            }
            _ => {}
        }
    }

    /// Called before `output` is carried out.
    pub(super) fn sight_output(&mut self, node: NodeId, output: &Output) {
        let group = self[node].group();
        match output {
            Output::Send { message: Message { view, body, .. }, .. } => match body {
                Body::StartViewChange(_) => group.sightings.pre_vote = Some(*view),
                Body::StartView(start) if note(&mut group.sightings.start_sent, *view) => {
                    let text = format_args!("starts view {view} with head {}", start.start);
                    self.trace.tell(node, text);
                    if start.pardon.is_some() {
                        self.trace.reach_at(node, paths::ALL_REPLICAS);
                    }
                    self.aim(node, Moment::ViewStart);
                }
                _ => {}
            },
            Output::Save { state, .. } => {
                let before = group.record.state;
                if state.ceiling > before.ceiling {
                    self.trace.reach(paths::CEILING_RAISED);
                } else if state.ceiling < before.ceiling {
                    self.trace.reach(paths::CEILING_LOWERED);
                }
                if state.view > before.view {
                    self.trace.tell(node, format_args!("enters view {}", state.view));
                    self.aim(node, Moment::ViewChange);
                }
            }
            Output::Cut(head) => {
                self.trace.reach(paths::CUT);
                self.trace.tell(node, format_args!("cuts its log to op {head}"));
                self.aim(node, Moment::Cut);
            }
            Output::Commit(_) if group.role == Role::Primary => self.aim(node, Moment::Commit),
            Output::Notice(Notice::Trusted) => {
                self.trace.reach_at(node, paths::TRUSTED_AGAIN);
                self.aim(node, Moment::Trust);
            }
            Output::Notice(Notice::Loss(gap)) => {
                let is_wide = gap.end.0 - gap.start.0 >= WIPE_GAP;
                self.trace.reach(if is_wide { paths::WIPE_GAP } else { paths::GAP });
                let text = format_args!("reports a loss at offsets {}..{}", gap.start, gap.end);
                self.trace.tell(node, text);
            }
            Output::Notice(Notice::Overruled) => {
                self.trace.reach_at(node, paths::OVERRULED);
                self.aim(node, Moment::ViewChange);
            }
            Output::Notice(Notice::QuorumRestored) => {
                self.trace.reach_at(node, paths::QUORUM_RESTORED);
                self.aim(node, Moment::Trust);
            }
            Output::Notice(Notice::SteppedDown(why)) => {
                self.trace.reach(paths::STEPPED_DOWN);
                self.trace.tell(node, format_args!("steps down: {why}"));
            }
            _ => {}
        }
    }

    /// A replica that leaves its own view, though nobody has asked for that, names its successor.
    pub(super) fn sight_flush(&mut self, node: NodeId, before: View) {
        let was_its_turn =
            self.machines.len() > 1 && self.plan.configuration.primary(before) == node;
        let group = self[node].group();
        if was_its_turn && group.replica.view() > before && group.sightings.pre_vote != Some(before)
        {
            let path =
                if group.role == Role::Primary { paths::HANDOVER } else { paths::PASSED_TURN };
            self.trace.reach_at(node, path);
        }
    }

    pub(super) fn sight_sleep(&mut self, node: NodeId) {
        let group = self[node].group();
        let (is_asleep, role) = (group.replica.is_asleep(), group.replica.role());
        if std::mem::replace(&mut group.sightings.is_asleep, is_asleep) == is_asleep {
            return;
        }
        self.trace.reach(match (is_asleep, role) {
            (true, Role::Primary) if self.season == Season::Faults => paths::PRIMARY_SLEEPS,
            (true, _) if self.season == Season::Faults => paths::BACKUP_SLEEPS,
            (true, _) => paths::SLEEPS_AFTER_FAULTS,
            (false, Role::Unavailable(_)) => paths::WAKES_TO_ELECT,
            (false, _) => paths::WAKES,
        });
        self.trace.tell(node, format_args!("{}", if is_asleep { "sleeps" } else { "wakes" }));
        self.aim(node, if is_asleep { Moment::Sleep } else { Moment::Waking });
    }

    pub(super) fn sight_role(&mut self, node: NodeId) {
        let group = self.machines[node.0 as usize].group();
        let (role, view) = (group.replica.role(), group.replica.view());
        if role == Role::Primary {
            self.checker.on_leading(node, view, &mut self.trace);
        }
        if std::mem::replace(&mut group.role, role) == role {
            return;
        }
        match role {
            Role::Primary => self.trace.tell(node, format_args!("serves in view {view}")),
            Role::Unavailable(Obstacle::InDoubt) => self.trace.reach_at(node, paths::IN_DOUBT),
            Role::Unavailable(Obstacle::TooFewTrusted) => self.trace.reach(paths::TOO_FEW_TRUSTED),
            _ => {}
        }
    }
}
