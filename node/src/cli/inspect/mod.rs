//! `stamplog inspect`.

mod contents;
mod names;
mod printer;
mod state;
mod summary;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use stamplog_client::ConnectionString;
use stamplog_proto::name::TopicName;
use stamplog_storage::{GroupId, Inspector, OpenError, ReadOnlyDisk};

use self::contents::Source;
use self::names::Names;
use self::printer::Printer;
use self::summary::Row;
use super::failure::{Failure, Result};
use super::folders::{NODES_FILE, is_node_folder};
use super::output::{count, join};
use crate::machine::Partition;

#[derive(clap::Args)]
#[command(after_help = "Exits 0 if all is whole, and 1 if anything is damaged. With --entries or \
                        --records, the report goes to standard error.")]
pub(super) struct Args {
    /// The data directory of a node that is not running
    data_dir: PathBuf,
    /// Check no other topic's logs; takes a name, or the id that begins the name of its folders
    #[arg(long)]
    topic: Option<String>,
    /// Check only this partition of the topic
    #[arg(short, long, requires = "topic")]
    partition: Option<u32>,
    /// Print every whole entry
    #[arg(long)]
    entries: bool,
    /// Print the records of every whole entry, including those that follow damage
    #[arg(long)]
    records: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

/// Of the connection string, only the stream matters, and only for `--topic`.
pub(super) fn run(url: impl Fn() -> Result<ConnectionString>, args: &Args) -> Result {
    let parse = |topic| {
        TopicName::parse(topic, url()?.stream())
            .map_err(|error| Failure::usage(format!("--topic: {error}")))
    };
    let topic = args.topic.as_deref().map(parse).transpose()?;
    check_folder(&args.data_dir)?;
    let mut printer = Printer::new(args);
    let inspector = Inspector::open(Arc::new(ReadOnlyDisk), &args.data_dir, &mut printer);
    let inspector = inspector.map_err(|error| match error {
        OpenError::Locked { path } => Failure::failed(format!(
            "cannot inspect {}: a running node holds it; stop the node first, or ask it with \
             `stamplog cluster status`",
            path.display()
        )),
        other => Failure::failed(other),
    })?;
    let names = Names::read(&inspector);
    let mut groups: Vec<GroupId> = inspector.groups().collect();
    if let Some(topic) = &topic {
        groups = names.select(groups, topic, args.partition).inspect_err(|_| printer.abandon())?;
    }

    printer.begin_logs(groups.iter().map(|&group| inspector.log_bytes(group)).sum());
    let mut rows = Vec::new();
    for group in groups {
        let (name, record) = (names.of(group), inspector.record(group));
        let damage_before = printer.damage();
        let commit = record.map(|record| record.state.commit).unwrap_or_default();
        let (machine, end) = state::replay(&inspector, group);
        let (start, partition) = (machine.start(), machine.partition());
        let stable = partition.and_then(Partition::stable).unwrap_or(end);
        let aborted = partition.map(|it| it.aborted(start..end)).unwrap_or_default();
        let label = name.map(String::from);
        printer.begin_log(Source { group, name: label, commit, start, stable, aborted });
        let log = inspector.check_log(group, &mut printer);
        printer.end_log()?;
        rows.push(Row {
            group,
            name,
            record,
            log,
            start,
            is_whole: printer.damage() == damage_before,
        });
    }
    match printer.finish(inspector.identity(), &rows)? {
        0 => Ok(()),
        damage => {
            let (path, places) = (args.data_dir.display(), count(damage, "place"));
            Err(Failure::failed(format!("{path} is damaged in {places}")))
        }
    }
}

/// Refuses a path that no node has used. One that has lost both identities is still inspected.
fn check_folder(path: &Path) -> Result {
    let refuse =
        |why: String| Err(Failure::failed(format!("cannot inspect {}: {why}", path.display())));
    let children = match fs::read_dir(path) {
        Ok(children) => children.flatten().map(|child| child.path()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return refuse("there is no such directory".into());
        }
        Err(error) if error.kind() == io::ErrorKind::NotADirectory => {
            return refuse("it is a file; give the node's whole data directory".into());
        }
        Err(error) => return refuse(error.to_string()),
    };
    if is_node_folder(path) || ["journal", "groups"].iter().any(|name| path.join(name).is_dir()) {
        return Ok(());
    }
    let mut nodes: Vec<_> = children.filter(|child| is_node_folder(child)).collect();
    nodes.sort();
    let listed = join(nodes.iter().take(5).map(|node| node.display()), ", ");
    refuse(match nodes.is_empty() {
        true => "it is no node's data directory: it has no identity, journal or logs".into(),
        false if path.join(NODES_FILE).is_file() => {
            format!("it holds a whole cluster of `stamplog dev`; inspect each of {listed}")
        }
        false => format!("it is no node's data directory; give one of those inside it: {listed}"),
    })
}
