//! Clients that write unique values and retry them, read, and ask for confirmed ends.

use bytes::{BufMut, Bytes};
use stamplog_storage::entry_format::checksum;
use stamplog_storage::{ReadError, ReadJob, Seek};
use stamplog_vsr::{Entry, EntryKind, Input, NodeId, Offset, OpNumber, Request, Role, View};

use super::agenda::{TICK, Time};
use super::node::Device;
use super::paths;
use super::plan::pick;
use super::world::{Outcome, Season, World};

const PATIENCE: Time = 8 * TICK;

/// Names a write. Its entry's payload begins with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Value {
    pub(super) client: u8,
    pub(super) sequence: u32,
}

impl Value {
    /// `None` for a gap, an order or a barrier.
    pub(super) fn of(entry: &Entry) -> Option<Self> {
        let (&client, rest) =
            entry.payload.split_first().filter(|_| entry.kind == EntryKind::Data)?;
        Some(Self { client, sequence: u32::from_le_bytes(*rest.first_chunk()?) })
    }
}

#[derive(Default)]
pub(super) struct Client {
    sequence: u32,
    write: Option<Write>,
    /// Until then it waits for an answer.
    retry_at: Time,
}

struct Write {
    value: Value,
    request: Request,
    /// Some attempt was not refused, so the write can no longer be said to have failed.
    was_taken: bool,
}

/// A write that is answered once the entry that `view` made at `op` has committed.
pub(super) struct Waiter {
    value: Value,
    op: OpNumber,
    view: Option<View>,
    offset: Offset,
}

impl World {
    pub(super) fn schedule_client(&mut self, client: usize) {
        let is_silent = self.season == Season::Faults && self.chance(self.plan.workload.silence);
        let delay = 1 + self.up_to(if is_silent { 60 * TICK } else { self.plan.workload.pause });
        self.after(delay, move |world| {
            if world.season != Season::Rest {
                if world.now() >= world.idle_until {
                    world.act(client);
                    world.perhaps_idle();
                }
                world.schedule_client(client);
            }
        });
    }

    fn perhaps_idle(&mut self) {
        if self.season == Season::Faults && self.chance(self.plan.workload.idleness) {
            self.idle_until = self.now() + self.up_to(120 * TICK);
        }
    }

    fn act(&mut self, client: usize) {
        // Clients turn to whoever takes itself for the primary, rightly or not.
        let leads = |&node: &NodeId| self[node].role() == Some(Role::Primary);
        let primaries: Vec<_> = self.nodes().filter(leads).collect();
        if primaries.is_empty() {
            return self.on_refusal(client);
        }
        let node = pick(&mut self.random, &primaries);
        let ticket = self.chance(0.2).then(|| self.checker.next_ticket());
        self.step_after(node, 0, move |world| {
            if world[node].role() != Some(Role::Primary) || world.season == Season::Rest {
                return Ok(());
            }
            // Tickets must rise, and a pause may have shuffled them.
            let last = &mut world[node].group().last_ticket;
            if let Some(ticket) = ticket.filter(|ticket| ticket > last) {
                *last = ticket;
                world.step(node, Input::Confirm(ticket))?;
            }
            if world.chance(0.2) {
                world.read_somewhere(node);
            }
            world.write(client, node)?;
            if world.chance(world.plan.bases.order) {
                world.order(node)?;
            }
            world.flush_soon(node);
            Ok(())
        });
    }

    fn write(&mut self, client: usize, node: NodeId) -> Outcome {
        if self.now() < self.clients[client].retry_at {
            return Ok(());
        }
        if self.clients[client].write.is_none() {
            self.clients[client].write = Some(self.new_write(client));
        }
        let is_full = self[node].process().is_short_of_space;
        let replica = &self.machines[node.0 as usize].group().replica;
        if is_full || !replica.accepts_requests() || !replica.full_backups_in_the_way().is_empty() {
            self.on_refusal(client);
            return Ok(());
        }

        let write = self.clients[client].write.as_mut().expect("it has just been made");
        let (value, head, view) = (write.value, replica.head(), replica.view());
        // The primary's log is its table of producers.
        let log = self.checker.log_of(node);
        let earlier =
            log.iter().rfind(|entry| Value::of(entry).is_some_and(|v| v.client == value.client));
        let earlier = earlier.filter(|entry| Value::of(entry) == Some(value));
        let request = earlier.is_none().then(|| write.request.clone());
        let waiter = match earlier {
            Some(entry) => {
                self.trace.reach(paths::DUPLICATE);
                Waiter { value, op: entry.op, view: Some(entry.view), offset: entry.base_offset }
            }
            None => Waiter { value, op: head.op.next(), view: Some(view), offset: head.end_offset },
        };
        write.was_taken = true;
        self.clients[client].retry_at = self.now() + self.up_to(PATIENCE);
        self[node].group().waiters.push(waiter);
        request.map_or(Ok(()), |request| self.step(node, Input::Request(request)))
    }

    fn new_write(&mut self, client: usize) -> Write {
        self.clients[client].sequence += 1;
        let value = Value { client: client as u8, sequence: self.clients[client].sequence };
        let most = self.plan.workload.payload_bytes as u64;
        let (records, filler) = match self.plan.workload.uniform {
            true => (1, most),
            false => (1 + self.up_to(3) as u32, self.up_to(most)),
        };
        let mut payload = vec![value.client];
        payload.put_u32_le(value.sequence);
        payload.put_bytes(b'a' + (value.sequence % 26) as u8, filler as usize);
        let request = Request {
            kind: EntryKind::Data,
            records,
            append_time_ms: self.now() as i64,
            max_timestamp_ms: (self.now() + self.up_to(20 * TICK)) as i64,
            checksum: checksum(&payload),
            payload: Bytes::from(payload),
        };
        self.checker.on_request(value, &request);
        Write { value, request, was_taken: false }
    }

    /// As retention, compaction and transactions do. Nobody waits for it.
    fn order(&mut self, node: NodeId) -> Outcome {
        if !self[node].group().replica.accepts_requests() {
            return Ok(());
        }
        let payload = Bytes::copy_from_slice(&self.up_to(u64::MAX).to_le_bytes());
        let request = Request {
            kind: pick(
                &mut self.random,
                &[EntryKind::Control, EntryKind::Seal, EntryKind::Barrier],
            ),
            records: 0,
            append_time_ms: self.now() as i64,
            max_timestamp_ms: -1,
            checksum: checksum(&payload),
            payload,
        };
        self.step(node, Input::Request(request))
    }

    /// Now and then a client gives up.
    fn on_refusal(&mut self, client: usize) {
        if self.chance(0.1)
            && let Some(write) = self.clients[client].write.take()
            && !write.was_taken
        {
            self.checker.on_failed(write.value);
        }
    }

    pub(super) fn answer_waiters(&mut self, node: NodeId) {
        if self[node].group().waiters.is_empty() {
            return;
        }
        for waiter in std::mem::take(&mut self[node].group().waiters) {
            let leads = self[node].role() == Some(Role::Primary);
            let group = self[node].group();
            if waiter.op > group.replica.commit().op {
                group.waiters.extend(leads.then_some(waiter));
            } else if group.replica.views().view_of(waiter.op) == waiter.view {
                self.acknowledge(node, &waiter);
            }
        }
    }

    fn acknowledge(&mut self, node: NodeId, &Waiter { value, op, offset, .. }: &Waiter) {
        let Value { client, sequence } = value;
        self.trace.hash(node, &[client.into(), sequence.into(), offset.0]);
        let text = format_args!("acknowledges write {client}.{sequence}: op {op}, offset {offset}");
        self.trace.tell(node, text);
        self.checker.on_acknowledged(value, op, offset);
        if self.season == Season::Faults && self.chance(self.plan.mix.mishap) {
            return self.trace.count_fault("lost reply");
        }
        let client = &mut self.clients[usize::from(client)];
        if client.write.take_if(|write| write.value == value).is_some() {
            client.retry_at = 0;
        }
    }

    fn read_somewhere(&mut self, node: NodeId) {
        let commit = self[node].group().replica.commit();
        let log = &self.checker.log_of(node)[..commit.op.0 as usize];
        let Some(offset) = log.len().checked_sub(1).map(|last| last as u64) else { return };
        let depth = if self.chance(0.5) { offset } else { offset.min(3) };
        let index = (offset - self.up_to(depth)) as usize;
        let Entry { base_offset, end_offset, max_timestamp_ms, .. } =
            self.checker.log_of(node)[index];
        let from = match self.up_to(3) {
            0 => Seek::Time(max_timestamp_ms, Offset(0)),
            _ => Seek::Offset(Offset(base_offset.0 + self.up_to(end_offset.0 - base_offset.0))),
        };
        self.read_committed(node, from, |job| Ok(job.run()), |_, _| {});
    }

    /// Reads as a consumer or the scrub would, and checks the result.
    pub(super) fn read_committed(
        &mut self,
        node: NodeId,
        from: Seek,
        run: fn(ReadJob) -> Outcome<Result<Vec<Entry>, ReadError>>,
        then: impl FnOnce(&mut Self, &[Entry]) + 'static,
    ) {
        let max_bytes = self.up_to(8 * (self.plan.workload.payload_bytes as u64 + 64)) as usize;
        let group = self[node].group();
        let commit = group.replica.commit().op;
        let job = group.log.read_job(from, commit, max_bytes);
        let expected = self.checker.expect_read(node, from, commit);
        let read = move |world: &mut Self| {
            let result = world.read(node, || run(job))?;
            world.checker.on_read(node, &expected, &result);
            Ok(result)
        };
        self.offload(node, Device::Reads, read, move |world, result: Outcome<_>| {
            let entries = result?.unwrap_or_else(|error| {
                world.report_read(node, &error);
                Vec::new()
            });
            then(world, &entries);
            Ok(())
        });
    }
}
