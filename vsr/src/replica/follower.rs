//! What a primary knows of one backup, and the window of entries on their way to it.

use std::collections::VecDeque;

use crate::{Entry, NodeId, OpNumber, PrepareOk, Trust, WriteId};

#[derive(Debug)]
pub(super) struct Follower {
    pub(super) node: NodeId,
    /// Its place in a set of members.
    pub(super) bit: u64,
    pub(super) pardon: Option<u64>,
    /// `None` until it answers `StartView`, which shows that its log is a prefix of ours.
    pub(super) stream: Option<Stream>,
    pub(super) acknowledged: Option<OpNumber>,
    /// The highest round that it has answered while trusted.
    pub(super) confirmed_round: u64,
    /// When it last showed that it counts towards a quorum, or soon will.
    pub(super) counted_at: u64,
    pub(super) sent_at: Option<u64>,
    /// The last message to it [was calm](crate::Prepare::is_calm).
    pub(super) is_calm: bool,
    /// The end of its log, if its last answer says that it is asleep.
    pub(super) asleep_at: Option<OpNumber>,
}

#[derive(Debug)]
pub(super) struct Stream {
    pub(super) sent: OpNumber,
    pub(super) received: OpNumber,
    pub(super) trust: Trust,
    pub(super) full: bool,
    /// Since when it has been trusted and willing to lead.
    pub(super) fit_since: Option<u64>,
    /// The read from disk that is under way for it.
    pub(super) loading: Option<WriteId>,
    /// The last read for it, if that failed.
    pub(super) failed_load: Option<FailedLoad>,
    /// The last op and the size of each message that it has not confirmed.
    in_flight: VecDeque<(OpNumber, u64)>,
    in_flight_bytes: u64,
    /// Complaints about earlier rounds concern a gap that is being filled already.
    rewound_in: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct FailedLoad {
    pub(super) at: u64,
    /// When the first of the reads failed that have failed in a row.
    pub(super) since: u64,
    /// The head of our log at the time.
    pub(super) head: OpNumber,
}

impl Follower {
    pub(super) fn new(node: NodeId, bit: u64, pardon: Option<u64>, now: u64) -> Self {
        Self {
            node,
            bit,
            pardon,
            stream: None,
            acknowledged: None,
            confirmed_round: 0,
            counted_at: now,
            sent_at: None,
            is_calm: false,
            asleep_at: None,
        }
    }

    /// Takes in an answer. A rewind of the stream starts a new `round`.
    pub(super) fn on_prepare_ok(&mut self, ok: &PrepareOk, round: &mut u64, now: u64) {
        self.acknowledged = self.acknowledged.max(ok.acknowledged);
        self.asleep_at = ok.asleep.then_some(ok.received);
        if ok.trust != Trust::Suspect {
            self.counted_at = now;
        }
        if ok.trust == Trust::Trusted {
            self.confirmed_round = self.confirmed_round.max(ok.round);
        }
        let stream = self.stream.get_or_insert_with(|| Stream::new(ok.received));
        if ok.missed && ok.round >= stream.rewound_in {
            *round += 1;
            *stream = Stream { rewound_in: *round, ..Stream::new(ok.received) };
        }
        (stream.trust, stream.full) = (ok.trust, ok.full);
        let fit = ok.trust == Trust::Trusted && ok.willing;
        stream.fit_since = fit.then(|| stream.fit_since.unwrap_or(now));
        stream.on_received(ok.received);
    }
}

impl Stream {
    fn new(received: OpNumber) -> Self {
        Self {
            sent: received,
            received,
            trust: Trust::Suspect,
            full: false,
            fit_since: None,
            loading: None,
            failed_load: None,
            in_flight: VecDeque::new(),
            in_flight_bytes: 0,
            rewound_in: 0,
        }
    }

    fn on_received(&mut self, op: OpNumber) {
        self.received = self.received.max(op);
        while let Some((_, bytes)) = self.in_flight.pop_front_if(|(last, _)| *last <= op) {
            self.in_flight_bytes -= bytes;
        }
        if op > self.sent {
            // Messages from before a rewind arrived after all.
            self.sent = op;
            self.loading = None;
        }
    }

    pub(super) fn has_room(&self, window_bytes: u64) -> bool {
        self.loading.is_none() && self.in_flight_bytes < window_bytes
    }

    pub(super) fn on_sent(&mut self, entries: &[Entry]) {
        if let Some(last) = entries.last() {
            let bytes = entries.iter().map(|entry| entry.extent().bytes).sum();
            self.sent = last.op;
            self.in_flight.push_back((last.op, bytes));
            self.in_flight_bytes += bytes;
        }
    }
}
