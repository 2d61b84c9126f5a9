//! Messages that no correct replica sends. They may spoil a group, but not a process, which
//! serves many others.

use bytes::Bytes;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use stamplog_vsr::{
    Body, Configuration, Durability, Entry, EntryKind, Incarnation, Input, Limits, Member, Message,
    NodeId, Notice, Offset, OpNumber, Output, Prepare, PrepareOk, Replica, Request, Seat, Setup,
    Standing, StartView, Suspicion, Ticket, Trust, View, ViewTable, Vote, Waiver, WriteId,
};

use crate::harness::{A, B, C};

const NONCE: u64 = 1;

/// One replica on a disk that never fails, and whose completions come late.
struct Lone {
    replica: Replica,
    log: Vec<Entry>,
    base: OpNumber,
    completions: Vec<Input>,
    violations: Vec<&'static str>,
}

impl Lone {
    fn new(id: NodeId, size: u32, durability: Durability, trusted: bool) -> Self {
        let configuration = Configuration::new(1, (0..size).map(NodeId).collect());
        let configuration = configuration.expect("1 to 5 replicas");
        let limits = Limits { silence_ticks: 12, window_bytes: 300, ..Limits::default() };
        let setup = Setup {
            id,
            configuration,
            durability,
            limits,
            announce_commits: true,
            nonce: NONCE,
            last_id: WriteId(0),
        };
        let replica = Replica::create(setup, trusted);
        let (log, base, completions, violations) = Default::default();
        Self { replica, log, base, completions, violations }
    }

    fn input(&mut self, input: Input) {
        let (mut outputs, mut written) = (Vec::new(), None);
        self.replica.step(input, &mut outputs);
        for output in outputs {
            match output {
                Output::Append { id, entry } => {
                    let end = self.log.last().map_or(Offset(0), |last| last.end_offset);
                    assert_eq!((entry.op.0 - 1, entry.base_offset), (self.log.len() as u64, end));
                    assert!(entry.end_offset >= end, "{entry:?} runs backwards");
                    self.log.push(entry);
                    written = Some(id);
                }
                Output::Cut(head) => {
                    assert!(head >= self.base, "a cut to {head} passes the base");
                    self.log.truncate(head.0 as usize);
                }
                Output::Sync(id) => self.completions.push(Input::Synced(id)),
                Output::Save { id, .. } => self.completions.push(Input::Saved(id)),
                Output::Load { id, first, last, .. } => {
                    assert!(first > self.base, "op {first} is under the base");
                    let entries = self.log[first.0 as usize - 1..last.0 as usize].to_vec();
                    self.completions.push(Input::Loaded { id, entries });
                }
                Output::Commit(op) => assert!(op.0 <= self.log.len() as u64, "{op} is unwritten"),
                Output::Notice(Notice::Violation { reason, .. }) => self.violations.push(reason),
                Output::Send { .. } | Output::Confirmed(_) | Output::Notice(_) => {}
            }
        }
        if let Some(id) = written {
            self.input(Input::Written(id));
        }
    }

    fn complete(&mut self) {
        std::mem::take(&mut self.completions).into_iter().for_each(|input| self.input(input));
        self.input(Input::Flush);
    }

    /// Trims the log, or offers it a base beyond its head. Says whether that was installed.
    fn move_base(&mut self, random: &mut Xoshiro256PlusPlus) -> bool {
        let (replica, head) = (&self.replica, self.replica.head());
        if random.random() {
            let most = replica.commit().op.min(replica.synced().op);
            if most >= self.base {
                self.base = OpNumber(random.random_range(self.base.0..=most.0));
                self.input(Input::Trimmed(self.base));
            }
            return false;
        }
        let end = Offset((head.end_offset.0 + random.random_range(0..4)).saturating_sub(1));
        let last = entry(head.op.next(), replica.view(), head.end_offset, end);
        let mut views = replica.views().clone();
        views.push(last.op, last.view);
        let accepts = replica.accepts_base(last.position(), &views);
        if accepts {
            self.base = last.op;
            self.input(Input::Installed(last.position()));
            self.log.push(last);
        }
        accepts
    }

    fn receive(&mut self, from: NodeId, body: Body) {
        let epoch = self.replica.configuration().epoch();
        self.input(Input::Message {
            from,
            message: Message {
                epoch,
                view: self.replica.view(),
                waiver: self.replica.waiver(),
                body,
            },
        });
    }
}

fn entry(op: OpNumber, view: View, base_offset: Offset, end_offset: Offset) -> Entry {
    Entry {
        op,
        view,
        kind: EntryKind::Data,
        base_offset,
        end_offset,
        append_time_ms: 0,
        max_timestamp_ms: -1,
        checksum: 0,
        payload: Bytes::new(),
    }
}

/// Makes up messages that are nearly right for a replica, since the others get nowhere.
struct Forger<'a> {
    random: &'a mut Xoshiro256PlusPlus,
    replica: &'a Replica,
}

impl Forger<'_> {
    fn near(&mut self, right: u64) -> u64 {
        let number = match self.random.random_range(0..100) {
            0..80 => right,
            80..94 => (right + self.random.random_range(0..5)).saturating_sub(2),
            94..98 => self.random.random_range(0..=right),
            98 => self.random.random_range(0..1 << 62),
            _ => u64::MAX,
        };
        number.min((1 << 62) - 1)
    }

    fn view(&mut self) -> View {
        View(self.near(self.replica.view().0))
    }

    fn op(&mut self) -> OpNumber {
        OpNumber(self.near(self.replica.head().op.0))
    }

    fn incarnations(&mut self) -> Vec<Incarnation> {
        let size = self.replica.configuration().nodes().len();
        match self.random.random_range(0..200) {
            0 => vec![Incarnation(1); self.random.random_range(0..7)],
            1 => (0..size).map(|_| Incarnation(self.near(1))).collect(),
            _ => vec![Incarnation(1); size],
        }
    }

    fn standing(&mut self) -> Standing {
        use Suspicion::{Damaged, Tail, Wiped};
        let suspicions = [None, None, None, Some(Tail), Some(Damaged), Some(Wiped)];
        let last_view = self.replica.views().last_view().unwrap_or_default();
        Standing {
            rank_view: View(self.near(last_view.0)),
            head: self.op(),
            log_view: View(self.near(last_view.0)),
            certain: self.op(),
            ceiling: Offset(self.near(self.replica.head().end_offset.0 + 1)),
            suspicion: *suspicions.choose(self.random).expect("a suspicion"),
            willing: self.random.random(),
            connected: self.random.random_bool(0.9),
        }
    }

    fn prepare(&mut self) -> Prepare {
        let mut last = self.replica.head();
        let entries = (0..self.random.random_range(0..4)).map(|_| {
            let op = OpNumber(self.near(last.op.0 + 1));
            let (base, end) = (self.near(last.end_offset.0), self.near(last.end_offset.0 + 1));
            let entry = entry(op, self.view(), Offset(base), Offset(end));
            last = entry.position();
            entry
        });
        let entries = entries.collect();
        let lead = self.random.random_range(0..4);
        let commit = OpNumber(self.near(self.replica.commit().op.0 + lead));
        let (after, base) = (self.op(), self.op());
        Prepare { after, entries, commit, base, round: self.near(0), lull: self.random.random() }
    }

    fn start_view(&mut self) -> StartView {
        let mut rows = self.replica.views().rows().to_vec();
        if let Some(last) = rows.last_mut() {
            (last.view, last.op) = (View(self.near(last.view.0)), OpNumber(self.near(last.op.0)));
        }
        let views = ViewTable::from_rows(rows).unwrap_or_default();
        StartView { start: self.op(), views, pardon: Some(self.near(NONCE)) }
    }

    fn prepare_ok(&mut self) -> PrepareOk {
        let trusts = [Trust::Suspect, Trust::Copying, Trust::Trusted, Trust::Trusted];
        PrepareOk {
            received: self.op(),
            acknowledged: self.random.random_bool(0.8).then(|| self.op()),
            round: self.near(0),
            missed: self.random.random_bool(0.2),
            trust: *trusts.choose(self.random).expect("a trust"),
            full: self.random.random(),
            asleep: self.random.random(),
            willing: self.random.random(),
        }
    }

    fn body(&mut self) -> Body {
        let (nonce, incarnations) = (self.near(NONCE), self.incarnations());
        match self.random.random_range(0..13) {
            12 if self.random.random_bool(0.05) => Body::Configuration(self.configuration()),
            12 => Body::Wake,
            0..3 => Body::Prepare(self.prepare()),
            3..6 => Body::PrepareOk(self.prepare_ok()),
            6 => Body::StartViewChange(self.standing()),
            7..9 => Body::DoViewChange(Vote { standing: self.standing(), nonce, incarnations }),
            9 => Body::StartView(self.start_view()),
            10 => Body::Recovery { nonce, incarnations },
            _ => Body::RecoveryResponse { nonce, head: Some(self.op()), incarnations },
        }
    }

    /// Any of this epoch or the next, whether or not a step leads there.
    fn configuration(&mut self) -> Configuration {
        let own = self.replica.configuration();
        let seats =
            [Seat::Voter, Seat::Voter, Seat::Voter, Seat::Leaving, Seat::Joining, Seat::Observer];
        let member = |node| Member {
            node: NodeId(node),
            seat: *seats.choose(self.random).expect("a seat"),
            since: 0,
        };
        let members = (0..=own.nodes().len() as u32).map(member).collect();
        let made =
            Configuration::from_parts(self.near(own.epoch() + 1), members, self.random.random(), 0);
        made.unwrap_or_else(|| own.clone())
    }

    fn waiver(&mut self) -> Waiver {
        let view = if self.random.random() { self.view() } else { self.replica.waiver().view };
        let excused = if self.random.random() { 0 } else { self.random.random_range(0..40) };
        Waiver { view, excused, keeps_uncommitted: self.random.random() }
    }

    fn input(&mut self, step: u64) -> Input {
        let group = self.replica.configuration();
        let anyone = NodeId(self.random.random_range(0..=group.nodes().len() as u32));
        match self.random.random_range(0..20) {
            0 => Input::Tick,
            1 => Input::Reachable(anyone, self.random.random_bool(0.9)),
            2 => Input::Confirm(Ticket(step)),
            6 if self.random.random_bool(0.05) => Input::Overrule(self.waiver()),
            7 if self.random.random_bool(0.2) => Input::Hasten,
            3..6 if self.replica.accepts_requests() => Input::Request(Request {
                kind: EntryKind::Data,
                records: self.random.random_range(0..3),
                append_time_ms: 0,
                max_timestamp_ms: -1,
                checksum: 0,
                payload: Bytes::new(),
            }),
            _ => {
                let view =
                    if self.random.random_bool(0.2) { self.view() } else { self.replica.view() };
                let from = if self.random.random() { anyone } else { group.primary(view) };
                let waiver = if self.random.random_bool(0.02) {
                    self.waiver()
                } else {
                    self.replica.waiver()
                };
                let epoch = group.epoch() + u64::from(self.random.random_bool(0.01));
                Input::Message { from, message: Message { epoch, view, waiver, body: self.body() } }
            }
        }
    }
}

#[test]
fn no_message_panics_a_replica_or_breaks_the_shape_of_its_log() {
    let (mut led, mut followed, mut installed) = (0, 0, 0);
    for seed in 0..600 {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let size = random.random_range(1..=5);
        let durability = if seed % 2 == 0 { Durability::Replicated } else { Durability::Persisted };
        let id = NodeId(random.random_range(0..size));
        let mut lone = Lone::new(id, size, durability, random.random_bool(0.7));
        for step in 0..500 {
            let (input, before) = (
                Forger { random: &mut random, replica: &lone.replica }.input(step),
                lone.log.len(),
            );
            let is_request = matches!(input, Input::Request(_));
            lone.input(input);
            *(if is_request { &mut led } else { &mut followed }) += lone.log.len() - before;
            match random.random_range(0..3) {
                0 => lone.complete(),
                1 => lone.input(Input::Flush),
                _ if random.random_bool(0.2) => installed += u32::from(lone.move_base(&mut random)),
                _ => {}
            }
        }
    }
    assert!(installed > 20, "only {installed} bases got in");
    assert!(led > 1_000 && followed > 1_000, "only {led} and {followed} entries got in");
}

#[test]
fn a_backup_refuses_entries_that_do_not_continue_the_log_and_says_so() {
    let mut lone = Lone::new(B, 3, Durability::Replicated, true);
    lone.input(Input::Flush);
    lone.complete();
    let start = StartView { start: OpNumber(0), views: ViewTable::default(), pardon: None };
    lone.receive(A, Body::StartView(start));
    let mut offer = |from, op, view, base, end| {
        let entries = vec![entry(OpNumber(op), View(view), Offset(base), Offset(end))];
        let prepare = Prepare {
            after: OpNumber(0),
            entries,
            commit: OpNumber(0),
            base: OpNumber(0),
            round: 0,
            lull: false,
        };
        lone.receive(from, Body::Prepare(prepare));
        (lone.log.len(), lone.violations.len())
    };

    assert_eq!(offer(A, 1, 0, 0, 5), (1, 0));
    assert_eq!(offer(C, 2, 0, 5, 6), (1, 1), "from a backup");
    assert_eq!(offer(A, 3, 0, 5, 6), (1, 2), "an op is skipped");
    assert_eq!(offer(A, 2, 1, 5, 6), (1, 3), "of another view");
    assert_eq!(offer(A, 2, 0, 6, 7), (1, 4), "an offset is skipped");
    assert_eq!(offer(A, 2, 0, 5, 4), (1, 5), "its offsets run backwards");
}
