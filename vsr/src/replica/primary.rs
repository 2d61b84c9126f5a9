//! A primary: it orders requests, streams its log to each backup, and commits at a quorum.
//!
//! It keeps no entry for a slow backup. One whose window is full is simply skipped, and gets the
//! rest from the disk.

use std::collections::{BTreeMap, VecDeque};

use super::follower::{FailedLoad, Follower};
use super::{Replica, Status};
use crate::planted::Bug;
use crate::{
    Body, Entry, NodeId, Notice, Offset, OpNumber, Output, Prepare, PrepareOk, Quorums, Request,
    StartView, Ticket, Waiver, WriteId,
};

#[derive(Debug)]
pub(super) struct Primary {
    /// The last op of the view's starting log.
    pub(super) start: OpNumber,
    /// Whether a quorum holds the starting log. Until then, the commit number may be too low.
    pub(super) established: bool,
    pub(super) followers: Vec<Follower>,
    /// Its own place in a set of members.
    pub(super) bit: u64,
    pub(super) handover: Option<Handover>,
    acknowledged: Option<OpNumber>,
    /// When `acknowledged` last rose, or no backup was ahead of it.
    kept_up_at: u64,
    /// When commits last began to wait for excused replicas, so that the waiver can end.
    held_at: Option<u64>,
    /// When it last came closer to a commit, or had no reason to make way for another primary.
    pub(super) progressed_at: u64,
    /// When it last had room for records, or no other primary could have had more.
    pub(super) had_room_at: u64,
    round: u64,
    /// The latest ticket that no round has been started for.
    unasked: Option<Ticket>,
    /// The rounds under way, each with the last ticket that it answers.
    asked: VecDeque<(u64, Ticket)>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Handover {
    pub(super) to: NodeId,
    pub(super) began_at: u64,
}

impl Primary {
    pub(super) fn follower(&mut self, node: NodeId) -> Option<&mut Follower> {
        self.followers.iter_mut().find(|follower| follower.node == node)
    }

    pub(super) fn is_confirming(&self) -> bool {
        self.unasked.is_some() || !self.asked.is_empty()
    }

    /// The backup has restarted or dropped out, so its log must be compared with ours again.
    pub(super) fn restart_follower(&mut self, node: NodeId) {
        if let Some(follower) = self.follower(node) {
            *follower = Follower::new(node, follower.bit, follower.pardon, follower.counted_at);
        }
    }

    /// The highest value that a quorum has reached, given our own and that of each backup.
    fn at_quorum<T: Copy + Default + Ord>(
        &self,
        quorums: Quorums,
        own: T,
        of: impl Fn(&Follower) -> T,
    ) -> T {
        quorums.reached(self.followers.iter().map(|f| (f.bit, of(f))).chain([(self.bit, own)]))
    }
}

impl Replica {
    pub(super) fn become_primary(&mut self, pardons: &BTreeMap<NodeId, u64>) {
        let start = self.log.head().op;
        self.adopt_log_view(start);
        self.forget_pre_votes();
        let others = self.setup.configuration.nodes().iter().filter(|&&node| node != self.setup.id);
        let followers = others
            .map(|&node| {
                Follower::new(
                    node,
                    self.set_of([node]),
                    pardons.get(&node).copied(),
                    self.timers.now,
                )
            })
            .collect();
        self.status = Status::Primary(Primary {
            start,
            established: false,
            followers,
            bit: self.set_of([self.setup.id]),
            handover: None,
            acknowledged: None,
            kept_up_at: self.timers.now,
            held_at: None,
            progressed_at: self.timers.now,
            had_room_at: self.timers.now,
            round: 0,
            unasked: None,
            asked: VecDeque::new(),
        });
    }

    pub(super) fn resign(&mut self, reason: &'static str) {
        self.status = Status::Resigned;
        self.notice(Notice::SteppedDown(reason));
    }

    /// Resigns, and stays out of elections for a while. With the best log, it would otherwise win
    /// the next one at once and fail in the same way.
    pub(super) fn withdraw(&mut self, reason: &'static str) {
        self.resign(reason);
        self.timers.withdrew_at = Some(self.timers.now);
    }

    pub(super) fn check_quorum(&mut self) {
        let Status::Primary(primary) = &self.status else { return };
        let quorums = self.quorums();
        let counted_at = primary.at_quorum(quorums, self.timers.now, |f| f.counted_at);
        let silence = self.setup.limits.silence_ticks;
        if self.timers.is_due(Some(counted_at), silence) {
            return self.resign("no quorum of trusted replicas answers");
        }
        // Our heartbeats would hold a backup that could form a quorum with one that we cannot reach.
        let replaceable = quorums.is_met(!primary.bit) && !Bug::HungPrimaryStays.is_planted();
        if replaceable && self.timers.is_due(Some(primary.kept_up_at), silence) {
            return self.resign("its disk makes no progress");
        }
        if replaceable {
            self.check_progress();
        }
    }

    pub(super) fn on_backup_unreachable(&mut self, node: NodeId) {
        let Status::Primary(primary) = &mut self.status else { return };
        primary.restart_follower(node);
        if !self.reaches_quorum() {
            self.resign("it cannot reach a quorum");
        }
    }

    /// Whether this replica is a primary that serves, and has room for another entry.
    pub fn accepts_requests(&self) -> bool {
        matches!(&self.status, Status::Primary(p) if p.established && p.handover.is_none())
            && self.upcoming.is_none()
            && self.log.uncommitted_bytes() < self.setup.limits.window_bytes
    }

    pub(super) fn on_request(&mut self, request: Request) {
        assert!(self.accepts_requests(), "a request reached {:?}", self.status);
        let head = self.log.head();
        let entry = Entry {
            op: head.op.next(),
            view: self.hard.view,
            kind: request.kind,
            base_offset: head.end_offset,
            end_offset: Offset(head.end_offset.0 + u64::from(request.records)),
            append_time_ms: request.append_time_ms,
            max_timestamp_ms: request.max_timestamp_ms,
            checksum: request.checksum,
            payload: request.payload,
        };
        for index in 0..self.setup.configuration.nodes().len() - 1 {
            let stream = self.follower_at(index).stream.as_ref();
            let window = self.setup.limits.window_bytes;
            if stream.is_some_and(|stream| stream.sent == head.op && stream.has_room(window)) {
                self.send_prepare(index, vec![entry.clone()]);
            }
        }
        self.append(entry);
    }

    pub(super) fn on_confirm(&mut self, ticket: Ticket) {
        if let Status::Primary(primary) = &mut self.status {
            primary.unasked = Some(ticket);
        }
    }

    pub(super) fn on_prepare_ok(&mut self, from: NodeId, ok: PrepareOk) {
        self.note_catching_up(from, &ok);
        let Status::Primary(primary) = &mut self.status else { return };
        let possible = ok.received <= self.log.head().op
            && ok.acknowledged <= Some(ok.received)
            && ok.round <= primary.round;
        if !possible {
            return self.violation(from, "it answers something that was never sent");
        }
        if let Some(follower) = primary.followers.iter_mut().find(|f| f.node == from) {
            follower.on_prepare_ok(&ok, &mut primary.round, self.timers.now);
        }
    }

    pub(super) fn on_loaded(&mut self, id: WriteId, entries: Vec<Entry>) {
        let Status::Primary(primary) = &mut self.status else { return };
        // Ids are never reused, so a read from before a rewind or a view change matches nothing.
        let Some((index, stream)) = (primary.followers.iter_mut().enumerate())
            .filter_map(|(index, follower)| Some((index, follower.stream.as_mut()?)))
            .find(|(_, stream)| stream.loading == Some(id))
        else {
            return;
        };
        stream.loading = None;
        let earlier_failure = stream.failed_load.take();
        if let Some(first) = entries.first() {
            assert_eq!(first.op, stream.sent.next(), "the driver read the wrong entry");
            return self.send_prepare(index, entries);
        }
        let (at, head) = (self.timers.now, self.log.head().op);
        let since = earlier_failure.map_or(at, |failure| failure.since);
        stream.failed_load = Some(FailedLoad { at, since, head });
        // The other backups have not made up for this one, and our heartbeats would keep them all
        // from going on without us.
        let (established, commit) = (primary.established, self.log.commit().op);
        if earlier_failure.is_some_and(|failure| !established || commit < failure.head) {
            self.withdraw("it cannot read its log");
        }
    }

    pub(super) fn on_mended(&mut self) {
        self.timers.withdrew_at = None;
        let Status::Primary(primary) = &mut self.status else { return };
        for stream in primary.followers.iter_mut().filter_map(|f| f.stream.as_mut()) {
            stream.failed_load = None;
        }
    }

    pub(super) fn flush_primary(&mut self) {
        let own = self.acknowledgeable();
        let (current, quorums) = (self.is_current(), self.quorums());
        let Status::Primary(primary) = &mut self.status else { return };
        if !current {
            return;
        }
        if own > primary.acknowledged || primary.followers.iter().all(|f| f.acknowledged <= own) {
            primary.kept_up_at = self.timers.now;
        }
        primary.acknowledged = primary.acknowledged.max(own);
        let copies = quorums.unless_planted(Bug::QuorumOfOne);
        let agreed = primary.at_quorum(copies, primary.acknowledged, |f| f.acknowledged);
        let establishes = !primary.established && agreed >= Some(primary.start);
        primary.established |= establishes;
        let advances = establishes || agreed > Some(self.log.commit().op);

        let mut announce = false;
        if let Some(ticket) = primary.unasked.take() {
            primary.round += 1;
            primary.asked.push_back((primary.round, ticket));
            announce = true;
        }
        let answers = quorums.unless_planted(Bug::ConfirmAlone);
        let answered = primary.at_quorum(answers, primary.round, |f| f.confirmed_round);
        let mut confirmed = None;
        while primary.established
            && let Some((_, ticket)) = primary.asked.pop_front_if(|(round, _)| *round <= answered)
        {
            confirmed = Some(ticket);
        }

        if advances {
            self.note_commit();
        }
        if let Some(op) = agreed.and_then(|op| self.approach_end_of_waiver(op)) {
            announce |= self.commit_through(op) && self.setup.announce_commits;
        }
        self.outputs.extend(confirmed.map(Output::Confirmed));
        for index in 0..self.setup.configuration.nodes().len() - 1 {
            self.serve_follower(index, announce);
        }
    }

    /// How far to commit, given that the voters hold the log through `agreed`. Under a waiver
    /// they would always be ahead of the others, so once enough of those keep up, commits wait for
    /// them. It is only for a moment, in case one hangs.
    fn approach_end_of_waiver(&mut self, agreed: OpNumber) -> Option<OpNumber> {
        let Status::Primary(primary) = &mut self.status else { return None };
        if !self.hard.waiver.is_open() || !primary.established {
            return Some(agreed);
        }
        let keeps_up = |f: &Follower| {
            let streams = f.stream.as_ref().is_some_and(|stream| stream.sent == self.log.head().op);
            f.acknowledged.filter(|_| streams)
        };
        let ordinary = Quorums::new(&self.setup.configuration, Waiver::default());
        let Some(held) = primary.at_quorum(ordinary, primary.acknowledged, keeps_up) else {
            return Some(agreed);
        };
        if held >= self.log.commit().op.max(primary.start) {
            self.end_waiver();
            return Some(held.min(agreed));
        }
        let limits = self.setup.limits;
        if self.timers.is_due(primary.held_at, limits.silence_ticks) {
            primary.held_at = Some(self.timers.now);
        }
        self.timers.is_due(primary.held_at, limits.handover_ticks).then_some(agreed)
    }

    fn serve_follower(&mut self, index: usize, announce: bool) {
        let limits = self.setup.limits;
        let follower = self.follower_at(index);
        let due = self.timers.is_due(follower.sent_at, limits.heartbeat_ticks)
            && (self.timers.is_due(follower.sent_at, limits.calm_ticks())
                || !self.can_wait(follower));
        let Some(stream) = &follower.stream else {
            if due {
                self.send_start_view(index);
            }
            return;
        };
        let (to, first, last) = (follower.node, stream.sent.next(), self.log.written().op);
        let failed_at = stream.failed_load.map(|failure| failure.at);
        let may_load = first > self.log.base && self.timers.is_due(failed_at, limits.silence_ticks);
        if first <= last && stream.has_room(limits.window_bytes) && may_load {
            let id = self.next_id();
            if let Some(stream) = &mut self.primary_mut().followers[index].stream {
                stream.loading = Some(id);
            }
            let max_bytes = limits.transfer_bytes;
            self.outputs.push(Output::Load { id, to, first, last, max_bytes });
        }
        if due || announce {
            self.send_prepare(index, Vec::new());
        }
    }

    /// Whether a heartbeat to this backup could do nothing but show that its primary lives.
    fn can_wait(&self, follower: &Follower) -> bool {
        let Status::Primary(primary) = &self.status else { return false };
        if follower.stream.is_none() {
            return primary.established && !self.reachable.contains(&follower.node);
        }
        follower.is_calm
            && Some(follower.counted_at) >= follower.sent_at
            && follower.acknowledged == Some(self.log.head().op)
            && follower.confirmed_round == primary.round
            && !self.lulls()
    }

    fn send_start_view(&mut self, index: usize) {
        let now = self.timers.now;
        let mut views = self.log.views.clone();
        let primary = self.primary_mut();
        views.cut(primary.start);
        let follower = &mut primary.followers[index];
        follower.sent_at = Some(now);
        let (to, pardon) = (follower.node, follower.pardon);
        let start = primary.start;
        self.send(to, Body::StartView(StartView { start, views, pardon }));
    }

    fn send_prepare(&mut self, index: usize, entries: Vec<Entry>) {
        let (now, commit, base) = (self.timers.now, self.log.commit().op, self.log.base);
        let lull = entries.is_empty() && self.lulls();
        self.sleep.has_lulled |= lull;
        let primary = self.primary_mut();
        let follower = &mut primary.followers[index];
        let stream = follower.stream.as_mut().expect("entries go only to a backup that has joined");
        let after = stream.sent;
        stream.on_sent(&entries);
        follower.sent_at = Some(now);
        let prepare = Prepare { after, entries, commit, base, round: primary.round, lull };
        follower.is_calm = prepare.is_calm();
        let to = follower.node;
        self.send(to, Body::Prepare(prepare));
    }

    fn follower_at(&self, index: usize) -> &Follower {
        match &self.status {
            Status::Primary(primary) => &primary.followers[index],
            status => panic!("{status:?} has no followers"),
        }
    }

    fn primary_mut(&mut self) -> &mut Primary {
        match &mut self.status {
            Status::Primary(primary) => primary,
            status => panic!("{status:?} is not a primary"),
        }
    }
}
