//! The lives of the [bank](crate::bank)'s clerks and tellers: they abort, stall, die, and wake to
//! find themselves replaced. A synchronized counter and a checkpointed group work beside them.

use std::cell::RefCell;
use std::time::Duration;

use futures_util::future::join_all;
use rand::RngExt;
use stamplog_client::{Client, Error};
use tokio::time::sleep;

use super::consumer::Process;
use super::counter::{self, Count};
use super::tally::{self, Tally};
use super::{PAUSE, choices, connect, judge, kafka, persist};
use crate::bank::{TRANSACTION_TIMEOUT, is_replaced};
use crate::cluster::plan::{Random, pick, up_to};
use crate::cluster::stage::Stage;

/// What is left to check once all is healed.
#[derive(Default)]
pub(in crate::cluster) struct Accounts {
    count: RefCell<Count>,
    tally: RefCell<Tally>,
}

/// Works while the faults last. Then all its clients die, wherever they are.
pub(in crate::cluster) async fn run(stage: &Stage) -> Accounts {
    let accounts = Accounts::default();
    if !stage.plan.has_bank {
        return accounts;
    }
    let work = async {
        let client = open(stage).await;
        tokio::join!(
            clerk(stage),
            join_all((0..2).map(|index| teller(stage, index))),
            join_all(stage.bank.topics().map(|topic| auditor(stage, &client, topic))),
            kafka::bank::run(stage),
            counter::run(stage, &accounts.count),
            tally::run(stage, &accounts.tally),
        )
    };
    stage.calm.run_until_cancelled(work).await;
    accounts
}

pub(in crate::cluster) async fn open(stage: &Stage) -> Client {
    // Two clients with the same random numbers would be one producer to the cluster.
    let earlier = stage.bank_clients.replace(stage.bank_clients.get() + 1);
    let purpose = 200 + 10_000 * earlier;
    let (client, settings) = (connect(stage, purpose).await, stage.plan.topic_settings());
    persist(stage, || stage.bank.open(&client, &settings)).await;
    client
}

/// Has a teller post what is left, and judges all.
pub(in crate::cluster) async fn close(stage: &Stage, accounts: Accounts) {
    let client = open(stage).await;
    let posting = async {
        loop {
            let mut teller = persist(stage, || stage.bank.teller(&client, "last")).await;
            while can_go_on(stage, stage.bank.post_transfers(&mut teller, 49, async { true }).await)
                .await
            {}
        }
    };
    let closing = async {
        // The group has to exist.
        persist(stage, || stage.bank.teller(&client, "first")).await;
        while let Err(why) = persist(stage, || stage.bank.close(&client)).await {
            tracing::debug!("the bank cannot close yet: {why}");
            sleep(5 * PAUSE).await;
        }
    };
    tokio::select! {
        () = closing => {}
        () = posting => {}
    }
    let (commits, others) = stage.bank.books().counts();
    tracing::info!("the bank has closed, with {commits} transactions committed and {others} not");
    counter::check(stage, &client, &accounts.count).await;
    tally::check(stage, &client, &accounts.tally).await;
}

/// The next life may take the id between two attempts of one call.
async fn unless_replaced<T, F: Future<Output = Result<T, Error>>>(
    stage: &Stage,
    open: impl Fn() -> F,
) -> Option<T> {
    loop {
        match open().await {
            Ok(opened) => return Some(opened),
            Err(error) => can_go_on(stage, Err(error)).await.then_some(())?,
        }
    }
}

/// Says whether the producer can go on.
async fn can_go_on(stage: &Stage, result: Result<(), Error>) -> bool {
    let Err(error) = result else { return true };
    match is_replaced(&error) {
        true => tracing::debug!("a transactional producer is replaced: {error}"),
        false => judge(stage, &error),
    }
    sleep(PAUSE).await;
    !is_replaced(&error)
}

/// What a process does between a transaction's records and its end. Says whether to commit.
fn dawdle<'a>(process: &'a Process, random: &mut Random) -> impl Future<Output = bool> + use<'a> {
    let longest = pick(random, &[PAUSE / 10, PAUSE / 10, PAUSE, 5 * PAUSE]);
    let (is_frozen, commits) = (random.random_ratio(1, 10), random.random_ratio(5, 6));
    let (wait, freeze) = (up_to(random, longest), up_to(random, TRANSACTION_TIMEOUT * 3 / 2));
    async move {
        sleep(wait).await;
        if is_frozen {
            process.silence();
            sleep(freeze).await;
            process.resume();
        }
        commits
    }
}

/// Each life runs into the next, which has the same transactional id.
async fn lives(stage: &Stage, purpose: u64, live: impl AsyncFn(&Process, &mut Random)) {
    let life = async |life: u64| {
        let process = Process::start(stage, purpose + life * 10_000).await;
        let random = &mut choices(stage, purpose + life * 10_000);
        sleep(Duration::from_secs(4) * life as u32).await;
        let span = Duration::from_secs(2) + up_to(random, Duration::from_secs(5));
        let mut living = Box::pin(live(&process, random));
        let _ = tokio::time::timeout(span, &mut living).await;
        // It dies without a word.
        process.silence();
    };
    join_all((0..4).map(life)).await;
}

async fn clerk(stage: &Stage) {
    let live = async |process: &Process, random: &mut Random| {
        let opened = unless_replaced(stage, || stage.bank.producer(&process.client, "clerk"));
        let Some(mut producer) = opened.await else { return };
        loop {
            let dawdle = dawdle(process, random);
            let written =
                stage.bank.write_transfers(("clerk", &mut producer), random, dawdle).await;
            if !can_go_on(stage, written).await {
                return;
            }
            sleep(up_to(random, 2 * PAUSE)).await;
        }
    };
    lives(stage, 201, live).await;
}

async fn teller(stage: &Stage, index: u64) {
    let name = &format!("teller-{index}");
    let live = async |process: &Process, random: &mut Random| {
        let opened = unless_replaced(stage, || stage.bank.teller(&process.client, name));
        let Some(mut teller) = opened.await else { return };
        loop {
            let (most, dawdle) = (random.random_range(1..=5), dawdle(process, random));
            if !can_go_on(stage, stage.bank.post_transfers(&mut teller, most, dawdle).await).await {
                return;
            }
        }
    };
    lives(stage, 202 + index, live).await;
}

async fn auditor(stage: &Stage, client: &Client, topic: &str) {
    persist(stage, || stage.bank.audit(client, topic, false)).await;
}
