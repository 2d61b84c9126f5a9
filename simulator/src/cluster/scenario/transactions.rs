//! Scenarios of transactions. The bank's books judge every read.

use std::time::Duration;

use stamplog_client::{
    Client, Error, ErrorCode, Record, TransactionOptions, TransactionalProducer,
};
use tokio::sync::oneshot;

use super::script::{SECOND, Script};
use crate::bank::Fate;
use crate::cluster::control::{Outcome, Task};
use crate::cluster::damage::Damage;
use crate::cluster::disks::StoredLog;
use crate::cluster::nodes::Death;
use crate::cluster::stage::Stage;
use crate::cluster::trouble::Trouble;
use crate::cluster::workload::{bank, persist};

/// A transaction whose records are acknowledged, and which commits when it is told to.
struct Waiting {
    go: oneshot::Sender<()>,
    outcome: Task<Result<(), Error>>,
}

async fn producer(
    stage: &Stage,
    client: &Client,
    name: &str,
    timeout: Duration,
) -> TransactionalProducer {
    let (id, options) = (format!("bank-{name}"), TransactionOptions::default().timeout(timeout));
    persist(stage, || client.transactional_producer(&id, options.clone())).await
}

impl Script<'_> {
    /// Writes two transfers, one to each partition.
    fn begin_transfers(&mut self, name: &'static str, timeout: Duration) -> Outcome<Waiting> {
        let ((go, told), (written, writing)) = (oneshot::channel(), oneshot::channel());
        let outcome = self.cluster.spawn(async move |stage| {
            let mut producer = producer(stage, &bank::open(stage).await, name, timeout).await;
            let (mut transaction, number) =
                (producer.begin().await?, stage.bank.books().begin(name));
            for _ in 0..2 {
                let item = stage.bank.books().new_transfer();
                let (topic, partition, _, value) = stage.bank.place(number, item);
                transaction.send(topic, Record::new(value).partition(partition)).await?.await?;
            }
            let _ = written.send(());
            if told.await.is_err() {
                std::future::pending::<()>().await;
            }
            stage.bank.books().on_fate(number, Fate::Asked);
            stage.bank.settle(number, transaction.commit().await)
        });
        self.cluster.finish(writing, "a transaction's records were not acknowledged")?;
        self.say(&format!("`{name}` has two records of a transaction acknowledged"));
        Ok(Waiting { go, outcome })
    }

    fn commit(&mut self, waiting: Waiting) -> Outcome<Result<(), Error>> {
        let _ = waiting.go.send(());
        self.cluster.finish(waiting.outcome, "a commit did not end")
    }

    fn transfer(&mut self, name: &'static str) -> Outcome {
        let waiting = self.begin_transfers(name, 60 * SECOND)?;
        let result = self.commit(waiting)?;
        self.expect(result.is_ok(), &format!("it commits: {result:?}"))
    }

    fn count_transfers(&mut self) -> Outcome<usize> {
        let reading = self.cluster.spawn(async |stage| {
            let client = bank::open(stage).await;
            persist(stage, || stage.bank.audit(&client, &stage.bank.transfers, true)).await.len()
        });
        self.cluster.finish(reading, "the transfers were not read")
    }

    fn expect_transfers(&mut self, count: usize) -> Outcome {
        let found = self.count_transfers()?;
        let what = format!("a reader gets {count} transfers");
        match found == count {
            true => self.expect(true, &what),
            false => self
                .cluster
                .fail(format!("a committed transaction is whole: {what}, but it has {found}")),
        }
    }

    fn cut_all_power(&mut self) -> Outcome {
        self.end_nodes(&[0, 1, 2], Death::PowerCut);
        self.start(&[0, 1, 2]);
        self.await_health()
    }
}

pub(super) fn power_cut(s: &mut Script<'_>) -> Outcome {
    s.transfer("first")?;
    s.cut_all_power()?;
    s.expect_transfers(2)?;

    let waiting = s.begin_transfers("second", 60 * SECOND)?;
    s.cut_all_power()?;
    match s.commit(waiting)? {
        Ok(()) => s
            .expect_transfers(4)
            .and(s.expect(!s.is_replicated(), "a persisted topic has lost nothing")),
        Err(error) => {
            let is_aborted =
                error.code() == Some(ErrorCode::TransactionAborted) && s.is_replicated();
            s.expect(is_aborted, &error.to_string())?;
            s.expect_transfers(2)
        }
    }
}

pub(super) fn failovers(s: &mut Script<'_>) -> Outcome {
    let waiting = s.begin_transfers("slow", 60 * SECOND)?;
    s.transfer("quick")?;
    for node in s.cast() {
        s.kill(node);
        s.expect_transfers(0)?;
        s.start(&[node]);
        s.await_health()?;
    }
    s.kill(0);
    let result = s.commit(waiting)?;
    s.expect(result.is_ok(), &format!("the first transaction commits: {result:?}"))?;
    s.expect_transfers(4)
}

pub(super) fn zombies(s: &mut Script<'_>) -> Outcome {
    let (late, replaced) =
        (s.begin_transfers("late", 5 * SECOND)?, s.begin_transfers("twin", 60 * SECOND)?);
    s.transfer("twin")?;
    s.expect_transfers(0)?;
    s.cluster.run_for(6 * SECOND)?;
    s.expect_transfers(2)?;
    for (waiting, code) in [(late, ErrorCode::TransactionAborted), (replaced, ErrorCode::Fenced)] {
        let result = s.commit(waiting)?;
        s.expect(
            result.as_ref().is_err_and(|it| it.code() == Some(code)),
            &format!("a commit gets {result:?}"),
        )?;
    }
    s.expect_transfers(2)
}

/// The teller's commit is decided, and its group's coordinator may be the last to hear.
pub(super) fn handover(s: &mut Script<'_>) -> Outcome {
    s.transfer("clerk")?;
    let ((go, told), (posted, posting)) = (oneshot::channel(), oneshot::channel());
    let (kill, killed) = oneshot::channel::<()>();
    drop(s.cluster.spawn(async move |stage| {
        let client = bank::open(stage).await;
        let mut teller = persist(stage, || stage.bank.teller(&client, "first")).await;
        let dawdle = async {
            tokio::time::sleep(SECOND / 2).await;
            posted.send(()).is_ok() && told.await.is_ok()
        };
        let (mut dawdle, mut result) = (Box::pin(dawdle), Ok(()));
        let mut work = Box::pin(async {
            while result.is_ok() && stage.bank.books().counts().0 < 2 {
                result = stage.bank.post_transfers(&mut teller, 2, &mut dawdle).await;
            }
        });
        tokio::select! {
            () = &mut work => {}
            _ = killed => {}
        }
        // Dropping it would abort the transaction. Only the consumer goes.
        std::mem::forget(work);
    }));
    s.cluster.finish(posting, "the teller did not post")?;
    drop(s.cluster.spawn(async |stage| {
        let client = bank::open(stage).await;
        let mut heir = persist(stage, || stage.bank.teller(&client, "heir")).await;
        let post = async {
            while stage.bank.post_transfers(&mut heir, 2, async { true }).await.is_ok() {}
        };
        let _ = tokio::time::timeout(8 * SECOND, post).await;
    }));
    s.cluster.run_for(SECOND / 4)?;
    let slow = s.cast().map(|node| Trouble::SlowDisk(node, SECOND / 5));
    s.impose("slow-disk", "all disks are slow", slow);
    let _ = go.send(());
    let seed = s.cluster.stage.plan.seed as u32;
    s.cluster.run_for(SECOND / 20 * (seed % 12 + 4))?;
    s.say("the teller leaves its group in the middle of its commit");
    let _ = kill.send(());
    s.cluster.run_for(4 * SECOND)?;
    s.lift("the disks are well again");
    let closing = s.cluster.spawn(async |stage| bank::close(stage, Default::default()).await);
    s.cluster.finish(
        closing,
        "every transfer is posted, and no transaction hangs: the bank did not close",
    )?;
    let unposted = s.cluster.stage.bank.books().unposted();
    s.expect(unposted.is_none(), "another takes over, and each transfer is posted once")
}

pub(super) fn deposed(s: &mut Script<'_>) -> Outcome {
    s.transfer("clerk")?;
    let posting = s.cluster.spawn(async |stage| {
        let (client, bank) = (bank::open(stage).await, &stage.bank);
        let mut first = persist(stage, || bank.lone_teller(&client, "first")).await;
        let overtake = async {
            let mut heir = persist(stage, || bank.lone_teller(&client, "heir")).await;
            bank.post_transfers(&mut heir, 2, async { true }).await.is_ok()
        };
        let late = bank.post_transfers(&mut first, 2, overtake).await;
        (late, persist(stage, || bank.audit(&client, &bank.postings, true)).await.len())
    });
    let (late, postings) = s.cluster.finish(posting, "the tellers did not finish")?;
    s.say("a teller has read two transfers, and another takes over and posts them");
    s.expect(late.is_err(), &format!("the first one's commit gets {late:?}"))?;
    s.expect(postings == 4, "there are two debits and two credits")
}

pub(super) fn stop(s: &mut Script<'_>) -> Outcome {
    let Waiting { go, outcome } = s.begin_transfers("clerk", 60 * SECOND)?;
    s.impose("slow-disk", "the disk is slow", [Trouble::SlowDisk(0, SECOND / 10)]);
    let _ = go.send(());
    s.cluster.run_for(SECOND / 4)?;
    s.say("the node is asked to stop, and then starts again");
    s.cluster.restart(0);
    s.cluster.run_for(2 * SECOND)?;
    s.lift("the disk is well again");
    let result = s.cluster.finish(outcome, "a commit did not end")?;
    s.expect(result.is_ok(), &format!("it commits: {result:?}"))?;
    s.expect_transfers(2)
}

pub(super) fn orphan(s: &mut Script<'_>) -> Outcome {
    let forgotten = s.begin_transfers("forgotten", 900 * SECOND)?;
    s.cluster.run_for(2 * SECOND)?;
    s.cluster.stage.ledger.borrow_mut().over_budget = true;
    s.end_nodes(&[0, 1, 2], Death::Kill);
    let stage = s.cluster.stage.clone();
    for group in stage.plan.coordinators() {
        for node in s.cast() {
            if StoredLog::of(&s.cluster.stage.disks[node], group).head().0 > 1 {
                s.damage(node, group, 2, Damage::Truncate);
            }
        }
    }
    s.start(&[0, 1, 2]);
    s.await_health()?;
    s.transfer("later")?;
    s.until("the partitions abort the transaction by themselves", |s| {
        s.reached("transaction-orphan-aborted") >= 2
    })?;
    s.cluster.run_for(SECOND)?;
    s.expect_transfers(2)?;
    let result = s.commit(forgotten)?;
    s.expect(result.is_err(), &format!("its commit gets {result:?}"))
}
