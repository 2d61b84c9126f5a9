//! A plain reader, a group of two, and a lone consumer. The consumers die and start again.

use std::time::Duration;

use rand::RngExt;
use stamplog_client::{
    Client, ConsumerEvent, ConsumerOptions, Error, ErrorCode, Event, ReaderOptions, Reset,
};
use tokio::time::{sleep, timeout};

use super::note;
use crate::cluster::feed::FEED;
use crate::cluster::plan::{Random, up_to};
use crate::cluster::stage::Stage;
use crate::cluster::workload::consumer::Process;
use crate::cluster::workload::{choices, connect, pause, persist};

pub(super) const FOLLOWER: &str = "the follower";
pub(super) const GROUP: &str = "feed-group";
pub(super) const LONER: &str = "feed-loner";
const STINT: Duration = Duration::from_secs(6);

pub(super) async fn run(stage: &Stage) {
    tokio::join!(
        follow(stage),
        lives(stage, GROUP, 421),
        lives(stage, GROUP, 422),
        lives(stage, LONER, 423)
    );
}

/// It begins late in some runs, and so in the store and in sealed partitions.
async fn follow(stage: &Stage) {
    let (client, random) = (connect(stage, 420).await, &mut choices(stage, 420));
    let mut options = ReaderOptions::default().reset(Reset::Start).max_bytes(500);
    loop {
        sleep(up_to(random, STINT / 2)).await;
        let mut reader = persist(stage, || client.reader(FEED, options.clone())).await;
        let reading = async {
            loop {
                match reader.next().await {
                    Ok(Some(Event::Record(record))) => {
                        _ = note(stage, |it| it.on_read(FOLLOWER, false, &record))
                    }
                    Ok(Some(Event::Gap { .. })) => stage.feed.borrow_mut().on_gap(FOLLOWER),
                    Ok(_) => {}
                    Err(error) => pause(stage, &error).await,
                }
            }
        };
        let _ = timeout(up_to(random, 2 * STINT), reading).await;
        options = options.resume(reader.position());
    }
}

async fn lives(stage: &Stage, name: &'static str, purpose: u64) {
    let random = &mut choices(stage, purpose);
    for life in (1..).take_while(|_| stage.plan.has_consumers) {
        sleep(up_to(random, STINT / 3)).await;
        let process = Process::start(stage, purpose + life * 10_000).await;
        let (stint, dies) = (up_to(random, STINT), random.random_ratio(1, 3));
        let mut living = Box::pin(consume(stage, &process.client, name, false, random));
        // A late attempt of its last life may take over from a lone consumer.
        if let Ok(Err(error)) = timeout(stint, &mut living).await
            && error.code() != Some(ErrorCode::Fenced)
        {
            pause(stage, &error).await;
        }
        if dies {
            process.silence();
        }
    }
}

pub(super) async fn consume(
    stage: &Stage,
    client: &Client,
    name: &'static str,
    until_end: bool,
    random: &mut Random,
) -> Result<(), Error> {
    let options = ConsumerOptions::default().session_timeout(Duration::from_secs(2));
    let options = options.reset(Reset::Start).until_end(until_end);
    let mut consumer = match name {
        GROUP => client.join_group(name, &[FEED], options).await?,
        _ => client.lone_consumer(name, FEED, options).await?,
    };
    while let Some(event) = consumer.next().await? {
        let commits = match event {
            ConsumerEvent::Record { record, .. } => {
                note(stage, |register| register.on_read(name, true, &record));
                // As after an aborted transaction.
                if random.random_ratio(1, 100) {
                    consumer.rewind();
                }
                random.random_ratio(1, 8)
            }
            ConsumerEvent::Gap { .. } => {
                stage.feed.borrow_mut().on_gap(name);
                false
            }
            ConsumerEvent::Finished(_) | ConsumerEvent::Revoked(_) => true,
            _ => false,
        };
        if commits
            && let Err(error) = consumer.commit().await
            && error.code() != Some(ErrorCode::Fenced)
        {
            return Err(error);
        }
    }
    Ok(())
}
