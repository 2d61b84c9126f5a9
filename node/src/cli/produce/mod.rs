//! `stamplog produce`. A thread reads lines and sends them, and the main task follows their
//! acknowledgements in input order.

mod acks;
mod feed;
mod lines;
mod shape;

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use stamplog_client::{Codec, ConnectionString, ProducerOptions};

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
}

pub(super) async fn run(url: ConnectionString, args: Args) -> Result {
    let input = Input::open(args.file.as_deref())?;
    let shares_terminal = input.is_terminal || args.print_acks && io::stdout().is_terminal();
    let progress = Progress::new(input.bytes, "{decimal_bytes} at {decimal_bytes_per_sec}, {msg}")
        .hidden_if(shares_terminal);

    let options = ProducerOptions::default().stop_on_failure(true).compression(args.compression);
    let client = connect(&url).await?;
    let opening = client.producer(&args.topic, options);
    let producer = with_note(opening, &progress, "for the cluster to find the topic").await?;
    if let Some(partition) = args.shape.partition {
        producer.check_partition(partition)?;
    }

    let mut acks = Acks::new(progress, args.print_acks);
    let result = acks.follow(feed::start(input.reader, args.shape, producer)).await;
    let next_line = acks.next_line();
    let lines = acks.finish().map_err(Failure::never_success)?;
    let acknowledged = match lines {
        1 => "1 line was acknowledged".to_owned(),
        _ => format!("{} were acknowledged", count(lines, "line")),
    };
    let stopped = |cause: String, others: &str| {
        let place = format!("{} line {next_line}", input.name);
        Failure::failed(format!("{place}: {cause}\n{acknowledged} before it; {others}"))
    };
    match result {
        Ok(()) if io::stderr().is_terminal() => note(&acknowledged),
        Ok(()) => {}
        Err(Stop::Refused(cause)) => return Err(stopped(cause, "it and the rest were not sent")),
        Err(Stop::Undelivered(error)) => {
            return Err(stopped(error.to_string(), "some of the rest may have been written"));
        }
        Err(Stop::Output(error)) => return Err(Failure::output(error).never_success()),
    }
    Ok(())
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
