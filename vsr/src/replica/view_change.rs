//! Leaving a view and starting the next.
//!
//! A replica that misses its primary only says so (`StartViewChange`). Whoever hears that from a
//! quorum picks the next view, and from then on votes (`DoViewChange`) are binding.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::{Replica, Status};
use crate::election::{self, Standings, Verdict};
use crate::{Body, Entry, EntryKind, NodeId, Notice, Standing, Suspicion, View, Vote};

#[derive(Debug)]
pub(super) struct PreVote {
    standing: Standing,
    heard_at: u64,
}

#[derive(Debug, Default)]
pub(super) struct Election {
    /// The others' votes. Only the view's candidate keeps them.
    pub(super) votes: BTreeMap<NodeId, Vote>,
    pub(super) voted_at: Option<u64>,
    /// We chose this view when all replicas were in an earlier one, so nobody has followed it.
    is_unused: bool,
}

impl Replica {
    pub(super) fn enter_view_change(&mut self, view: View) {
        assert!(view > self.hard.view, "view {view} does not follow {}", self.hard.view);
        self.timers.failed_view_changes = match self.status {
            Status::ViewChange(_) | Status::Starting(_) if self.view_change_timed_out() => {
                self.timers.failed_view_changes + 1
            }
            Status::Primary(_) | Status::Backup(_) => 0,
            _ => self.timers.failed_view_changes,
        };
        self.timers.view_change_at = self.timers.now;
        self.status = Status::ViewChange(Election::default());
        self.forget_pre_votes();
        self.recovery = Default::default();
        self.hard.view = view;
        self.save();
    }

    pub(super) fn forget_pre_votes(&mut self) {
        self.pre_votes.clear();
        self.timers.pre_voted_at = None;
    }

    pub(super) fn on_start_view_change(&mut self, from: NodeId, standing: Standing) {
        self.pre_votes.insert(from, PreVote { standing, heard_at: self.timers.now });
    }

    pub(super) fn on_do_view_change(&mut self, from: NodeId, vote: Vote) {
        if !self.accept_incarnations(from, &vote.incarnations) {
            return;
        }
        let candidate = self.primary_id();
        match &mut self.status {
            Status::ViewChange(election) if candidate == self.setup.id => {
                election.votes.insert(from, vote);
            }
            // The candidate of a new group may not have existed yet when our vote reached it.
            Status::ViewChange(election) if candidate == from => election.voted_at = None,
            Status::Primary(primary) => primary.restart_follower(from),
            _ => {}
        }
    }

    pub(super) fn flush_view_change(&mut self) {
        if self.abstains() {
            return;
        }
        self.flush_pre_votes();
        self.count_votes();
        let (now, heartbeat) = (self.timers.now, self.setup.limits.heartbeat_ticks);
        if let Status::ViewChange(election) = &mut self.status
            && self.timers.is_due(election.voted_at, heartbeat)
        {
            election.voted_at = Some(now);
            self.broadcast(&Body::DoViewChange(self.vote()));
        }
        if let Status::Starting(pardons) = &mut self.status
            && self.log.is_synced()
        {
            let pardons = std::mem::take(pardons);
            self.become_primary(&pardons);
        }
    }

    /// A replica whose disk keeps it from leading stays out of elections, since with the best log
    /// it would win them all.
    pub(super) fn abstains(&self) -> bool {
        let silence = self.setup.limits.silence_ticks;
        let sync_hangs =
            self.log.is_syncing() && self.timers.is_due(Some(self.timers.sync_began_at), silence);
        // Long enough for the others to notice the silence, and then to elect one of them.
        sync_hangs || !self.timers.is_due(self.timers.withdrew_at, 2 * silence)
    }

    fn flush_pre_votes(&mut self) {
        let heartbeat = self.setup.limits.heartbeat_ticks;
        let now = self.timers.now;
        self.pre_votes.retain(|_, pre_vote| now - pre_vote.heard_at <= 2 * heartbeat);
        if !self.wants_view_change() {
            self.timers.pre_voted_at = None;
            if self.pre_votes.is_empty() {
                return;
            }
        } else if self.timers.is_due(self.timers.pre_voted_at, heartbeat) {
            self.timers.pre_voted_at = Some(now);
            self.broadcast(&Body::StartViewChange(self.standing()));
        }
        let standings = self.pre_vote_standings();
        if let Verdict::Quorum(candidates) | Verdict::AllReplicas(candidates) =
            self.judge(&standings)
        {
            self.pass_turn(&standings, &candidates);
        }
    }

    /// The replicas that would leave this view. One that we cannot reach is left out: it may be
    /// able to send but not to receive, and then it could neither vote nor lead.
    pub(super) fn pre_vote_standings(&self) -> Standings {
        let others = self.pre_votes.iter().filter(|(node, _)| self.reachable.contains(node));
        let own = self.wants_view_change().then(|| (self.setup.id, self.standing()));
        let all = others.map(|(&node, pre_vote)| (node, pre_vote.standing)).chain(own);
        all.filter(|(node, _)| self.takes_part(*node)).collect()
    }

    pub(super) fn judge(&self, standings: &Standings) -> Verdict {
        election::judge(&self.setup.configuration, self.hard.waiver, standings)
    }

    pub(super) fn wants_view_change(&self) -> bool {
        let primary = self.primary_id();
        let gone = !self.reachable.contains(&primary) || self.pre_votes.contains_key(&primary);
        match &self.status {
            Status::Resigned => true,
            Status::Primary(_) | Status::Closed => false,
            Status::ViewChange(_) | Status::Starting(_) => gone || self.view_change_timed_out(),
            Status::Backup(backup) => {
                gone || self.timers.is_due(Some(backup.heard_at), self.setup.limits.silence_ticks)
            }
        }
    }

    /// The timeout grows, so that disks too slow for it delay a view instead of preventing it.
    fn view_change_timed_out(&self) -> bool {
        let timeout = self.setup.limits.view_change_ticks << self.timers.failed_view_changes.min(3);
        self.timers.is_due(Some(self.timers.view_change_at), timeout)
    }

    /// Does nothing if none of `candidates` could start a view, and so waits for more standings.
    fn pass_turn(&mut self, standings: &Standings, candidates: &[NodeId]) {
        let configuration = &self.setup.configuration;
        let view = election::next_view(configuration, standings, candidates, self.hard.view);
        view.into_iter().for_each(|view| self.enter_view_change(view));
    }

    fn count_votes(&mut self) {
        let Status::ViewChange(election) = &self.status else { return };
        // Our own vote is a promise like any other, and counts only once it is durable.
        let ready = self.journal.backs(&self.hard) && self.log.cut.is_none();
        if self.primary_id() != self.setup.id || !ready {
            return;
        }
        let mut standings: Standings =
            election.votes.iter().map(|(&node, vote)| (node, vote.standing)).collect();
        standings.insert(self.setup.id, self.standing());
        standings.retain(|&node, _| self.takes_part(node));

        match self.judge(&standings) {
            Verdict::TooFew | Verdict::InDoubt => {}
            Verdict::Quorum(candidates) if candidates.contains(&self.setup.id) => {
                self.status = Status::Starting(BTreeMap::new());
            }
            // Another vote may yet make our log good enough. The better one may reach no quorum of
            // trusted replicas, and the turn would then go back and forth for ever.
            Verdict::Quorum(_) if self.expects_more_votes(&standings) => {}
            Verdict::Quorum(candidates) => self.pass_turn(&standings, &candidates),
            // A vote from before a wipe may come from a replica that has since formed a later
            // view with the wiped node's predecessor. Wait for it to vote again.
            Verdict::AllReplicas(_)
                if election.votes.values().any(|v| v.incarnations != self.incarnations) => {}
            Verdict::AllReplicas(candidates) if !candidates.contains(&self.setup.id) => {
                self.pass_turn(&standings, &candidates);
            }
            // Our node may have led this very view before it was wiped, though no log shows it
            // now. A late answer to our predecessor would then be taken for an answer to us.
            Verdict::AllReplicas(_)
                if self.hard.suspicion == Some(Suspicion::Wiped) && !election.is_unused =>
            {
                let view = self.setup.configuration.next_view_of(self.setup.id, self.hard.view);
                self.enter_view_change(view);
                self.status =
                    Status::ViewChange(Election { is_unused: true, ..Default::default() });
            }
            Verdict::AllReplicas(_) => {
                let pardons = election.votes.iter().map(|(&node, v)| (node, v.nonce)).collect();
                self.status = Status::Starting(pardons);
                self.skip_lost_offsets(&standings);
            }
        }
    }

    fn expects_more_votes(&self, standings: &Standings) -> bool {
        let patience = self.setup.limits.heartbeat_ticks;
        self.reachable.iter().any(|node| self.counts(*node) && !standings.contains_key(node))
            && !self.timers.is_due(Some(self.timers.view_change_at), patience)
    }

    fn skip_lost_offsets(&mut self, standings: &Standings) {
        let head = self.log.head();
        let Some(end_offset) = election::gap_end(
            &self.setup.configuration,
            self.hard.waiver,
            self.setup.durability,
            standings,
            &self.incarnations,
            head.end_offset,
        ) else {
            return;
        };
        self.notice(Notice::Loss(head.end_offset..end_offset));
        self.append(Entry {
            op: head.op.next(),
            view: self.hard.view,
            kind: EntryKind::Gap,
            base_offset: head.end_offset,
            end_offset,
            append_time_ms: 0,
            max_timestamp_ms: -1,
            checksum: 0,
            payload: Bytes::new(),
        });
    }

    fn standing(&self) -> Standing {
        let head = self.log.head().op;
        // An entry of a view is only ever appended to that view's whole starting log, so it
        // proves as much as `log_view` does. `log_view` proves nothing once damage has taken the
        // entries that it vouches for.
        let vouched = (head >= self.hard.log_view_op).then_some(self.hard.log_view);
        // It may reach only replicas that cannot vote. Another view of its own would gain nothing,
        // since it can still start this one.
        let lacks_votes = matches!(self.status, Status::ViewChange(_))
            && self.primary_id() == self.setup.id
            && self.view_change_timed_out();
        Standing {
            rank_view: vouched.max(self.log.views.last_view()).unwrap_or_default(),
            head,
            log_view: self.hard.log_view,
            certain: self.log.certain(),
            ceiling: self.hard.ceiling,
            suspicion: self.hard.suspicion,
            willing: self.would_lead(),
            connected: self.reaches_quorum() && !lacks_votes,
        }
    }

    fn vote(&self) -> Vote {
        Vote {
            standing: self.standing(),
            nonce: self.setup.nonce,
            incarnations: self.incarnations.clone(),
        }
    }
}
