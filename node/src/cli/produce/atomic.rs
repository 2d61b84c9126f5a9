//! `produce --transaction`: the whole input, or nothing.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use stamplog_client::{Client, ErrorKind, ProducerOptions, TransactionOptions};
use tokio::time::Instant;

use super::Input;
use super::acks::with_note;
use crate::cli::failure::{Failure, Result};
use crate::cli::output::note;
use crate::cli::progress::Progress;
use crate::cli::signals::{flag_on_signal, stop_on_signal};
use crate::cli::transaction::parse_id;
use crate::machine::{DEFAULT_TRANSACTION_TIMEOUT_MS, TRANSACTION_TIMEOUT_MS};
use crate::notation::units::parse_duration_in;

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// Write the whole input or nothing: readers get it once all of it is acknowledged
    #[arg(long)]
    transaction: bool,
    /// Abort if the input takes longer, at most 15m. After a `kill -9`, readers wait this long [default: 1m]
    #[arg(long, value_name = "DURATION", requires = "transaction", value_parser = parse_timeout)]
    transaction_timeout: Option<Duration>,
    /// Abort the open transaction of an earlier run with this id, and fence that run
    #[arg(long, value_name = "ID", requires = "transaction", value_parser = parse_id)]
    transactional_id: Option<String>,
}

impl Args {
    pub(super) fn is_wanted(&self) -> bool {
        self.transaction
    }
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    parse_duration_in(text, TRANSACTION_TIMEOUT_MS)
}

pub(super) async fn write(
    client: &Client,
    options: ProducerOptions,
    input: Input,
    progress: Progress,
    args: super::Args,
) -> Result<String> {
    let Args { transaction_timeout, transactional_id, .. } = &args.transaction;
    let options = TransactionOptions::default().producer(options);
    let options = transaction_timeout.iter().copied().fold(options, TransactionOptions::timeout);
    // A mistaken name should fence nobody.
    with_note(client.partitions(&args.topic), &progress, "for the cluster to find the topic")
        .await?;
    let id = transactional_id
        .clone()
        .unwrap_or_else(|| format!("produce-{:016x}", rand::random::<u64>()));
    let mut producer = client.transactional_producer(&id, options).await?;
    let (stop, is_signalled) = (stop_on_signal()?, flag_on_signal()?);

    let limit =
        transaction_timeout.unwrap_or(Duration::from_millis(DEFAULT_TRANSACTION_TIMEOUT_MS.into()));
    let began = Instant::now();
    let nothing_written = |failure| match failure {
        Failure::Failed(why) if began.elapsed() >= limit => Failure::Failed(format!(
            "{why}\nno line is committed; for a slow input, raise --transaction-timeout"
        )),
        Failure::Failed(why) => Failure::Failed(format!("{why}\nno line is committed")),
        other => other,
    };
    let mut transaction = producer.begin().await?;
    let written = async {
        let records = transaction.producer(&args.topic).await?.clone();
        super::write(client, records, input, progress, &args).await
    };
    // Ctrl-C also ends whatever writes to the pipe, which looks like the end of the input.
    let written = stop.run_until_cancelled(written).await.filter(|_| !is_signalled.load(SeqCst));
    let result = match written.unwrap_or_else(|| Err(Failure::failed("stopped by a signal"))) {
        Ok(acknowledged) => match transaction.commit().await {
            Ok(()) => Ok(format!("{acknowledged} and committed")),
            Err(error) if error.kind() == ErrorKind::Unknown => {
                return Err(Failure::failed(format!(
                    "{error}\neither all lines are committed or none; `stamplog transaction list` \
                     will show which, under {id}"
                )));
            }
            Err(error) => Err(error.into()),
        },
        Err(failure) => {
            if let Err(error) = transaction
                .abort()
                .await
                .or_else(|it| if it.kind() == ErrorKind::Invalid { Ok(()) } else { Err(it) })
            {
                note(format!("warning: {error}; readers wait until its timeout"));
                return Err(nothing_written(failure));
            }
            Err(failure)
        }
    };
    // An id that the user has named keeps the outcome for its earlier producers.
    if transactional_id.is_none() {
        let _ = producer.close().await;
    }
    result.map_err(nothing_written)
}
