//! A [bank](stamplog_sim::bank) for each durability, whose clerks and tellers work through the faults.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rand::RngExt;
use stamplog_client::{Client, Durability, Error, ErrorKind, TopicSettings};
use stamplog_sim::bank::{Bank, TRANSACTION_TIMEOUT, is_replaced};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::session::{Random, Session};

pub(super) const PREFIX: &str = "bank-";
const PAUSE: Duration = Duration::from_millis(100);
/// The longest that a clerk or a teller lives.
const STINT: Duration = Duration::from_secs(20);

pub(super) struct Banks {
    banks: Vec<Arc<Bank>>,
    client: Client,
    /// They stop with the faults.
    staff: JoinSet<()>,
    last_tellers: JoinSet<()>,
}

impl Banks {
    pub(super) async fn start(session: &Session, url: &str) -> Result<Self> {
        let (client, mut banks, mut staff) =
            (Client::connect(url).await?, Vec::new(), JoinSet::new());
        for (purpose, durability) in [(100, Durability::Replicated), (110, Durability::Persisted)] {
            let bank = Arc::new(Bank::new(&format!("{PREFIX}{durability}")));
            let settings =
                TopicSettings::default().durability(durability).replicas(session.nodes as u32);
            bank.open(&client, &settings.segment_bytes(64 << 10)).await?;
            staff.spawn(clerk(bank.clone(), client.clone(), session.random(purpose)));
            for index in 1..=2 {
                staff.spawn(teller(
                    bank.clone(),
                    client.clone(),
                    index,
                    Some(session.random(purpose + index)),
                ));
            }
            let (books, reader) = (bank.clone(), client.clone());
            staff.spawn(async move {
                loop {
                    can_go_on(&books, books.audit(&reader, &books.postings, false).await.map(drop))
                        .await;
                }
            });
            banks.push(bank);
        }
        Ok(Self { banks, client, staff, last_tellers: JoinSet::new() })
    }

    pub(super) fn take_violations(&self) -> Vec<String> {
        self.banks.iter().flat_map(|bank| std::mem::take(&mut bank.books().violations)).collect()
    }

    /// How many transactions are committed, and how many others have written.
    pub(super) fn counts(&self) -> (usize, usize) {
        let counts = self.banks.iter().map(|bank| bank.books().counts());
        counts.fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1))
    }

    /// Replaces the staff by one steady teller for each bank. Passes on the panic of a task.
    pub(super) async fn wind_down(&mut self) -> Result<()> {
        self.staff.try_join_next().unwrap_or(Ok(()))?;
        self.staff.shutdown().await;
        for bank in &self.banks {
            self.last_tellers.spawn(teller(bank.clone(), self.client.clone(), 1, None));
        }
        Ok(())
    }

    /// Judges the books, or says what it waits for.
    pub(super) async fn close(&mut self) -> Result<(), String> {
        for bank in &self.banks {
            bank.close(&self.client).await.map_err(|error| error.to_string())??;
        }
        self.last_tellers.shutdown().await;
        Ok(())
    }
}

/// Says whether the producer can go on.
async fn can_go_on(bank: &Bank, result: Result<(), Error>) -> bool {
    let Err(error) = result else { return true };
    if !matches!(error.kind(), ErrorKind::Retry | ErrorKind::Unknown) && !is_replaced(&error) {
        bank.books().violations.push(format!("a correct request was refused: {error}"));
    }
    sleep(PAUSE).await;
    !is_replaced(&error)
}

/// Waits before a transaction's end, now and then beyond its timeout. Says whether to commit.
fn dawdle(random: Option<&mut Random>) -> impl Future<Output = bool> + use<> {
    let (wait, commits) = random.map_or((Duration::ZERO, true), |random| {
        let longest = if random.random_ratio(1, 100) { 2 * TRANSACTION_TIMEOUT } else { PAUSE };
        (longest.mul_f64(random.random()), random.random_ratio(7, 8))
    });
    async move {
        sleep(wait).await;
        commits
    }
}

async fn clerk(bank: Arc<Bank>, client: Client, mut random: Random) {
    loop {
        let span = STINT.mul_f64(random.random());
        let life = async {
            let mut producer = bank.producer(&client, "clerk").await?;
            loop {
                let dawdle = dawdle(Some(&mut random));
                if !can_go_on(
                    &bank,
                    bank.write_transfers(("clerk", &mut producer), &mut random, dawdle).await,
                )
                .await
                {
                    return Ok(());
                }
            }
        };
        can_go_on(&bank, timeout(span, life).await.unwrap_or(Ok(()))).await;
    }
}

/// Without `random` it neither aborts nor dies.
async fn teller(bank: Arc<Bank>, client: Client, index: u64, mut random: Option<Random>) {
    loop {
        let span = random.as_mut().map_or(100 * STINT, |random| STINT.mul_f64(random.random()));
        let life = async {
            let mut teller = bank.teller(&client, &format!("teller-{index}")).await?;
            loop {
                let most = random.as_mut().map_or(999, |random| random.random_range(1..=10));
                if !can_go_on(
                    &bank,
                    bank.post_transfers(&mut teller, most, dawdle(random.as_mut())).await,
                )
                .await
                {
                    return Ok(());
                }
            }
        };
        can_go_on(&bank, timeout(span, life).await.unwrap_or(Ok(()))).await;
    }
}
