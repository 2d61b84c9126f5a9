//! The yardstick: three processes that copy bytes to files, with no checksums, offsets or failover.

mod serve;
mod store;

use std::env;
use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, ensure};
use stamplog_tests::{PATIENCE, Process, wait_until};
use tempfile::TempDir;

pub(crate) use serve::{Args, serve};
pub(crate) use store::Storage;

use super::{NODES, Producer, Writer, writer_of};
use crate::machine::files;
use crate::workload::{Batch, Shape};
use serve::{connect, read_answer};

pub(crate) struct Relay {
    processes: Vec<Process>,
    address: SocketAddr,
    shape: Shape,
    folder: TempDir,
}

impl Relay {
    /// A frame is as large as the values of a batch.
    pub(crate) fn start(parent: &Path, storage: Storage, shape: Shape) -> anyhow::Result<Relay> {
        let folder = TempDir::with_prefix_in("relay-", parent)?;
        let start = |node: usize, followers: &[SocketAddr]| {
            start(storage, shape.batch, &folder.path().join(node.to_string()), followers)
        };
        let (second, second_address) = start(1, &[])?;
        let (third, third_address) = start(2, &[])?;
        let (first, address) = start(0, &[second_address, third_address])?;
        Ok(Relay { processes: vec![first, second, third], address, shape, folder })
    }

    pub(crate) fn ids(&self) -> Vec<u32> {
        self.processes.iter().map(Process::id).collect()
    }

    pub(crate) fn writer(&self) -> anyhow::Result<Writer> {
        let open = |_| -> anyhow::Result<Box<dyn Producer>> {
            let stream = connect(self.address)?;
            stream.set_read_timeout(Some(PATIENCE))?;
            let frame = self.shape.batch.value().repeat(self.shape.batch.records as usize);
            Ok(Box::new(Sender { stream, frame, sent: 0 }))
        };
        Ok(writer_of((0..self.shape.producers).map(open).collect::<Result<_, _>>()?, self.shape))
    }

    /// The records that all three have, once they agree. Until then each producer may have had
    /// another majority, and no one process need hold all that was acknowledged.
    pub(crate) fn stored(&self) -> u64 {
        let size = |node: usize| -> u64 {
            files(&self.folder.path().join(node.to_string())).iter().map(|(_, size)| size).sum()
        };
        wait_until("the relay's followers to catch up", || {
            (1..NODES).all(|it| size(it) == size(0))
        });
        size(0) / self.shape.batch.record_bytes as u64
    }
}

fn start(
    storage: Storage,
    batch: Batch,
    dir: &Path,
    followers: &[SocketAddr],
) -> anyhow::Result<(Process, SocketAddr)> {
    let mut command = Command::new(env::current_exe()?);
    command.args(["relay", "--frame-bytes", &batch.bytes().to_string(), "--dir"]).arg(dir);
    command.args(storage.sync.then_some("--sync"));
    command.args(storage.shared_file.then_some("--shared-file"));
    command.args(followers.iter().map(|address| format!("--follower={address}")));
    let mut process = Process::spawn(&mut command);
    wait_until("the relay to listen", || process.lines_printed() > 0 || !process.is_running());
    let address = String::from_utf8(process.stdout())?.trim().parse();
    let address = address.with_context(|| format!("the relay failed: {}", process.stderr()))?;
    Ok((process, address))
}

struct Sender {
    stream: TcpStream,
    frame: Vec<u8>,
    sent: u64,
}

impl Producer for Sender {
    fn send(&mut self, partitions: &[u32]) -> anyhow::Result<()> {
        for _ in partitions {
            self.stream.write_all(&self.frame)?;
            self.sent += 1;
            let stored = read_answer(&mut self.stream)?;
            ensure!(stored == self.sent, "frame {} got answer {stored}", self.sent);
        }
        Ok(())
    }
}
