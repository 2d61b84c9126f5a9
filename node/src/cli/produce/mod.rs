//! `stamplog produce`. A thread reads lines and sends them, and the main task follows their
//! acknowledgements in input order.

mod acks;
mod atomic;
mod feed;
mod lines;
mod shape;

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use stamplog_client::{
    Client, Codec, ConnectionString, ErrorCode, ErrorKind, Producer, ProducerOptions,
};

use super::connection::connect;
use super::failure::{Failure, Result};
use super::output::{count, note};
use super::progress::Progress;
use super::topic::parse_topic;
use acks::{Acks, Stop, with_note};
use shape::Shape;

#[derive(clap::Args)]
pub(super) struct Args {
    /// STREAM/TOPIC, or TOPIC in the connection's stream
    #[arg(value_parser = parse_topic)]
    topic: String,
    /// Read this file instead of standard input
    #[arg(long)]
    file: Option<PathBuf>,
    #[command(flatten)]
    shape: Shape,
    /// Compress batches: none, gzip, snappy, lz4 or zstd
    #[arg(short = 'z', long, value_name = "CODEC", default_value_t)]
    compression: Codec,
    /// Print PARTITION OFFSET for each line, in input order, as soon as it is acknowledged
    #[arg(long)]
    print_acks: bool,
    /// Write only if the partition ends at this offset, and stop if another writer gets in between
    #[arg(long, value_name = "N")]
    expect_offset: Option<u64>,
    #[command(flatten)]
    transaction: atomic::Args,
}

pub(super) async fn run(url: ConnectionString, args: Args) -> Result {
    let input = Input::open(args.file.as_deref())?;
    let shares_terminal = input.is_terminal || args.print_acks && io::stdout().is_terminal();
    let progress = Progress::new(input.bytes, "{decimal_bytes} at {decimal_bytes_per_sec}, {msg}")
        .hidden_if(shares_terminal);

    let options = ProducerOptions::default().stop_on_failure(true).compression(args.compression);
    let client = connect(&url).await?;
    let options = match args.expect_offset {
        Some(offset) => options.expect_offset(sole_partition(&client, &args).await?, offset),
        None => options,
    };
    let outcome = if args.transaction.is_wanted() {
        atomic::write(&client, options, input, progress, args).await?
    } else {
        let opening = client.producer(&args.topic, options);
        let producer = with_note(opening, &progress, "for the cluster to find the topic").await?;
        write(&client, producer, input, progress, &args).await?
    };
    if io::stderr().is_terminal() {
        note(outcome);
    }
    Ok(())
}

/// The partition that an expected offset is for.
async fn sole_partition(client: &Client, args: &Args) -> Result<u32> {
    match args.shape.partition {
        Some(partition) => Ok(partition),
        None if client.partitions(&args.topic).await? == 1 => Ok(0),
        None => Err(Failure::usage(format!(
            "each partition of {} has its own offsets; name the one for --expect-offset with --partition",
            args.topic
        ))),
    }
}

/// Sends all lines and waits for their acknowledgements. Gives a sentence that counts them.
async fn write(
    client: &Client,
    producer: Producer,
    input: Input,
    progress: Progress,
    args: &Args,
) -> Result<String> {
    if let Some(partition) = args.shape.partition {
        producer.check_partition(partition)?;
    }
    let mut acks = Acks::new(progress, args.print_acks);
    let mut shape = args.shape.clone();
    shape.repartition |= producer.is_elastic();
    let result = acks.follow(feed::start(input.reader, shape, producer)).await;
    let next_line = acks.next_line();
    let lines = acks.finish().map_err(Failure::never_success)?;
    let acknowledged = match lines {
        1 => "1 line was acknowledged".to_owned(),
        _ => format!("{} were acknowledged", count(lines, "line")),
    };
    let stopped = |cause: String, others: &str| {
        let place = format!("{} line {next_line}", input.name);
        Failure::failed(match args.transaction.is_wanted() {
            true => format!("{place}: {cause}"),
            false => format!("{place}: {cause}\n{acknowledged} before it; {others}"),
        })
    };
    match result {
        Ok(()) if lines == 0 => check_end(client, args).await.map(|()| acknowledged),
        Ok(()) => Ok(acknowledged),
        Err(Stop::Refused(cause)) => Err(stopped(cause, "it and the rest were not sent")),
        Err(Stop::Undelivered(error)) => {
            let is_conflict = (error.code(), error.kind())
                == (Some(ErrorCode::OffsetConflict), ErrorKind::Invalid);
            let others = if is_conflict {
                "it and the rest were not written"
            } else {
                "some of the rest may have been written"
            };
            Err(stopped(error.to_string(), others))
        }
        Err(Stop::Output(error)) => Err(Failure::output(error).never_success()),
    }
}

/// An empty input has no batch to carry its condition.
async fn check_end(client: &Client, args: &Args) -> Result {
    let Some(expected) = args.expect_offset else { return Ok(()) };
    match client.offsets(&args.topic, args.shape.partition.unwrap_or(0)).await?.end {
        end if end == expected => Ok(()),
        end => {
            Err(Failure::failed(format!("the partition ends at offset {end}, not at {expected}")))
        }
    }
}

struct Input {
    name: String,
    reader: Box<dyn Read + Send>,
    /// Its size, if it is a file.
    bytes: Option<u64>,
    is_terminal: bool,
}

impl Input {
    fn open(path: Option<&Path>) -> Result<Input> {
        let Some(path) = path.filter(|path| *path != Path::new("-")) else {
            let stdin = io::stdin();
            let (name, is_terminal) = ("standard input".into(), stdin.is_terminal());
            return Ok(Input { name, reader: Box::new(stdin), bytes: None, is_terminal });
        };
        let name = path.display().to_string();
        let unreadable = |error| Failure::failed(format!("cannot read --file {name}: {error}"));
        let file = File::open(path).map_err(unreadable)?;
        let metadata = file.metadata().map_err(unreadable)?;
        if metadata.is_dir() {
            return Err(unreadable(io::ErrorKind::IsADirectory.into()));
        }
        let bytes = metadata.is_file().then_some(metadata.len());
        Ok(Input { name, bytes, is_terminal: file.is_terminal(), reader: Box::new(file) })
    }
}
