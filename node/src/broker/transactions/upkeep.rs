//! What a coordinator's primary does about transactions unasked: it aborts those whose time is up,
//! drops staged positions that nothing would settle, and forgets unused transactional ids.

use std::time::Duration;

use stamplog_proto::peer::group_command::Action;
use stamplog_proto::peer::transaction_action::Step;
use stamplog_proto::peer::{DecideTransaction, GroupCommand, ProducerEpoch, TransactionEnd};
use stamplog_storage::GroupId;
use tokio::time::sleep_until;

use super::command;
use crate::broker::Broker;
use crate::broker::deadlines::Deadlines;
use crate::broker::groups::{self, COMMANDS_AT_ONCE};
use crate::machine::{State, is_undecided};

/// As long as a partition remembers a producer.
const EXPIRY_MS: i64 = 7 * 24 * 3_600_000;
const REVIEW: Duration = Duration::from_secs(5);

impl Broker {
    /// Runs for as long as the node serves.
    pub(in crate::broker) async fn tend_transactions(&self, coordinator: GroupId) {
        tokio::join!(
            self.drive_transactions(coordinator),
            self.time_transactions(coordinator),
            self.review_transactions(coordinator)
        );
    }

    async fn time_transactions(&self, coordinator: GroupId) {
        let mut deadlines = Deadlines::default();
        loop {
            sleep_until(self.context.next_beat()).await;
            let (Ok(_), Ok(state)) = (self.led(coordinator), self.state(coordinator)) else {
                continue;
            };
            let aborts = self.overdue_transactions(&state.borrow(), &mut deadlines);
            self.execute_all(coordinator, aborts).await;
            // This is also how a new primary takes up what the last one left.
            if state.borrow().producers().ending().next().is_some() {
                self.bells.of(coordinator).notify_one();
            }
        }
    }

    /// The date only shortens a transaction's time, so no wrong clock can keep one open.
    fn overdue_transactions(&self, state: &State, deadlines: &mut Deadlines) -> Vec<GroupCommand> {
        let now_ms = self.context.environment.now_ms();
        let (mut is_due, mut aborts) = (deadlines.sweep(), Vec::new());
        for (key, producer) in state.producers().with_transactions() {
            let Some(open) = producer.open().filter(|open| is_undecided(open)) else { continue };
            let (serial, timeout_ms) = (open.serial, producer.0.timeout_ms);
            let passed_ms = now_ms.saturating_sub(open.begin_time_ms).clamp(0, timeout_ms.into());
            let time_left = Duration::from_millis(u64::from(timeout_ms) - passed_ms as u64);
            if is_due(serial, time_left) && aborts.len() < COMMANDS_AT_ONCE {
                tracing::info!(id = key.name, "aborting a transaction whose time is up");
                let abort_cause =
                    Some(format!("it was open for longer than its timeout of {timeout_ms} ms"));
                aborts.push(command(
                    Some(key),
                    None,
                    Step::Decide(DecideTransaction { serial, abort_cause }),
                ));
            }
        }
        aborts
    }

    async fn review_transactions(&self, coordinator: GroupId) {
        loop {
            sleep_until(self.context.next_beat() + REVIEW).await;
            let (Ok(_), Ok(state)) = (self.led(coordinator), self.state(coordinator)) else {
                continue;
            };
            let (mut commands, mut staged) = (Vec::new(), Vec::new());
            {
                let (state, now_ms) = (state.borrow(), self.context.environment.now_ms());
                let unused = state.producers().iter().filter(|(_, it)| {
                    it.open().is_none() && now_ms.saturating_sub(it.0.used_ms) > EXPIRY_MS
                });
                for (key, producer) in unused.take(COMMANDS_AT_ONCE) {
                    commands.push(command(Some(key), None, Step::Expire(producer.0.used_at)));
                }
                for (key, group) in state.groups() {
                    staged.extend(
                        group.staging().map(|it| (key.clone(), (it.producer_id, it.serial))),
                    );
                }
            }
            let ended = self.find_ended(staged.iter().map(|(_, it)| *it).collect()).await;
            for (key, (id, serial)) in
                staged.iter().filter(|(_, it)| ended.contains(it)).take(COMMANDS_AT_ONCE)
            {
                let producer = Some(ProducerEpoch { id: *id, epoch: 0 });
                let end = TransactionEnd { producer, serial: *serial, commits: false };
                commands.push(groups::command(Some(key), 0, Action::Settle(end)));
            }
            self.execute_all(coordinator, commands).await;
        }
    }
}
