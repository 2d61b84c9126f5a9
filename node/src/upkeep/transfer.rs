//! A base on its way from one replica to another: its head, its state, then its compacted records.
//!
//! It holds committed entries only, so any replica may lend one, in any view. The lender keeps the
//! files open, and a transfer therefore ends even if the lender's base moves on.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::Stream;
use stamplog_proto::peer::{BaseHead, BasePart, BaseRequest};
use stamplog_storage::{
    Compacted, CompactedReader, CompactedWriter, GroupId, LogView, ReadError, Snapshot,
};
use stamplog_vsr::{Entry, NodeId, Offset, OpNumber, Position, Seat, View};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tonic::Streaming;

use super::failure::Failure;
use super::visit::{Draft, Memo, Visit};
use crate::cluster::{group_from_wire, group_to_wire};
use crate::context::Context;
use crate::host::offload;
use crate::machine::Machine;
use crate::peer::{dial_node, wire};
use crate::shard::{Chore, Command, Shards, Survey};

const PART_BYTES: usize = 1 << 20;
/// No base file is larger.
const MAX_STATE_BYTES: usize = 1 << 30;
/// Long enough for the largest entry.
const PART_LIMIT: Duration = Duration::from_secs(10);

/// This node's base, or no part at all if it has none that the request allows.
pub(crate) fn lend_base(
    context: Arc<Context>,
    shards: Shards,
    request: BaseRequest,
) -> impl Stream<Item = BasePart> {
    let (parts, mut sent) = mpsc::channel(1);
    context.clone().spawn(async move {
        let group = group_from_wire(request.group.unwrap_or_default());
        let survey = shards.ask(group, |reply| Command::Upkeep(Chore::Survey(reply))).await;
        let Some(Survey { log, waiver_view, .. }) = survey else { return };
        let allowed = request.lowest.max(1)..=request.highest;
        if waiver_view == View(request.waiver_view)
            && allowed.contains(&log.base().op.0)
            && let Err(Failure::Read(error)) = send(&context, log, &parts).await
            && shards.progress(group).is_some()
        {
            context.holes.report_read(group, &error);
        }
    });
    futures_util::stream::poll_fn(move |task| sent.poll_recv(task))
}

async fn send(
    context: &Context,
    log: LogView,
    parts: &mpsc::Sender<BasePart>,
) -> Result<(), Failure> {
    let send = async |part| parts.send_timeout(part, PART_LIMIT).await.map_err(|_| Failure::Later);
    let notes = log.compacted().map(|compacted| compacted.notes.clone());
    let (snapshot, mut reader) = offload(&*context.host, move || log.open_base()).await?;
    let Snapshot { position, views, mut state } = snapshot;
    let (op, end_offset) = (position.op.0, position.end_offset.0);
    let head = BaseHead { op, end_offset, views: wire::encode_views(&views), notes };
    send(BasePart { head: Some(head), ..BasePart::default() }).await?;
    while !state.is_empty() {
        let state = state.split_to(state.len().min(PART_BYTES));
        send(BasePart { state, ..BasePart::default() }).await?;
    }
    while let Some(open) = reader.take() {
        let (open, entries) = read_on(context, open).await?;
        if !entries.is_empty() {
            let entries = entries.into_iter().map(wire::encode_entry).collect();
            send(BasePart { entries, ..BasePart::default() }).await?;
            reader = Some(open);
        }
    }
    send(BasePart { is_last: true, ..BasePart::default() }).await
}

pub(super) async fn read_on(
    context: &Context,
    mut reader: CompactedReader,
) -> Result<(CompactedReader, Vec<Entry>), ReadError> {
    offload(&*context.host, move || reader.read(PART_BYTES as u64).map(|read| (reader, read))).await
}

impl Visit<'_> {
    /// Takes up the base of the first peer whose base is at one of the `wanted` ops.
    pub(super) async fn fetch_base(
        self,
        survey: &Survey,
        wanted: RangeInclusive<OpNumber>,
        memo: &mut Memo,
    ) -> Result<(), Failure> {
        let mut peers = survey.configuration.nodes().to_vec();
        peers.retain(|&node| node != self.context.id() && self.context.liveness.get(node).is_up());
        // Only the primary's is sure to be enough.
        peers.sort_by_key(|&node| Some(node) != survey.needs_base_from);
        for node in peers {
            let request = BaseRequest {
                sender: Some(self.context.roster.sender()),
                group: Some(group_to_wire(self.group)),
                waiver_view: survey.waiver_view.0,
                lowest: wanted.start().0,
                highest: wanted.end().0,
            };
            let draft = match self.receive(node, request, survey, memo).await {
                Err(Failure::Later) => continue,
                received => received?,
            };
            let (group, op) = (self.group, draft.snapshot.position.op);
            let (replaces_log, has_records) = (op > survey.head, draft.compacted.is_some());
            self.rebase(survey.log.clone(), draft, memo).await?;
            let what = self.context.describe(group);
            tracing::info!(%group, replaces_log, has_records, "took the base of {what} at op {op} from node {node}");
            // The primary's base may have moved on meanwhile, or another hole may follow.
            memo.come_back();
            return Ok(());
        }
        Err(Failure::Later)
    }

    async fn receive(
        self,
        node: NodeId,
        request: BaseRequest,
        survey: &Survey,
        memo: &mut Memo,
    ) -> Result<Draft, Failure> {
        let wanted = request.lowest..=request.highest;
        // A connection of its own, so that the records delay no heartbeat.
        let mut client = dial_node(self.context, node).await.map_err(|_| Failure::Later)?;
        let opened = self.answer_of(node, client.lend_base(request)).await?;
        let mut parts = opened.into_inner();
        let next = async |parts: &mut Streaming<BasePart>| {
            self.answer_of(node, parts.message()).await?.ok_or(Failure::Later)
        };
        let wrong = |why: String| Failure::Other(format!("node {node} sent a wrong base: {why}"));

        let head = next(&mut parts).await?.head.unwrap_or_default();
        let position = Position { op: OpNumber(head.op), end_offset: Offset(head.end_offset) };
        let views = wire::decode_views(head.views).map_err(wrong)?;
        let mut snapshot = Snapshot { position, views, state: Bytes::new() };
        if !snapshot.is_possible() || !wanted.contains(&head.op) {
            return Err(wrong(format!("it is at op {}", head.op)));
        }
        memo.owes_sweep = true;
        let (log, has_records) = (survey.log.clone(), head.notes.is_some());
        let begin = move || has_records.then(|| log.begin_compacted()).transpose();
        let (mut writer, mut state) = (self.offload(begin).await?, BytesMut::new());
        loop {
            let part = next(&mut parts).await?;
            if state.len() + part.state.len() > MAX_STATE_BYTES {
                return Err(wrong("its state is too large".to_owned()));
            }
            state.extend_from_slice(&part.state);
            if !part.entries.is_empty() {
                // As for any backup, half of the reserve is left to the journal and the metadata.
                self.check_space(self.context.config.reserve_bytes / 2)?;
                let entries = wire::decode_entries(part.entries).map_err(wrong)?;
                if survey.configuration.seated(Seat::Joining).any(|it| it == self.context.id()) {
                    self.context.pace.charge(entries.iter().map(|it| it.extent().bytes).sum());
                    // Any longer, and the lender would give up.
                    sleep(self.context.pace.delay().min(PART_LIMIT / 2)).await;
                }
                let mut open = writer.ok_or_else(|| wrong("it has stray records".to_owned()))?;
                writer = Some(self.offload(move || open.append(entries).map(|()| open)).await?);
            }
            if part.is_last {
                break;
            }
        }

        snapshot.state = state.freeze();
        let (group, state, notes) = (self.group, snapshot.state.clone(), head.notes);
        let (machine, compacted) =
            self.offload(move || finish(group, &state, writer.zip(notes))).await?;
        let (synced, waiver_view) = (position.op, survey.waiver_view);
        Ok(Draft { snapshot, compacted, synced, waiver_view, machine: Some(machine) })
    }

    /// Gives up when the node fails, or is silent for too long.
    async fn answer_of<T, E>(
        self,
        node: NodeId,
        answer: impl Future<Output = Result<T, E>>,
    ) -> Result<T, Failure> {
        let mut peers = self.context.liveness.subscribe();
        let answer = tokio::select! {
            biased;
            answer = timeout(PART_LIMIT, answer) => answer.ok().and_then(Result::ok),
            _ = peers.wait_for(|peers| peers.get(&node).is_none_or(|peer| !peer.is_up())) => None,
        };
        answer.ok_or(Failure::Later)
    }
}

fn finish(
    group: GroupId,
    state: &[u8],
    records: Option<(CompactedWriter, Bytes)>,
) -> Result<(Machine, Option<Compacted>), Failure> {
    let machine = Machine::restore(group, state).map_err(Failure::Other)?;
    let finished = records.map(|(writer, notes)| writer.finish(Bytes::copy_from_slice(&notes)));
    Ok((machine, finished.transpose()?.flatten()))
}
