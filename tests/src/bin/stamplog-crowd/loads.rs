//! Who is in the crowd, and what became of their connections.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;
use stamplog_client::Codec;
use stamplog_tests::crowd::{GrpcLink, KafkaLink, Nuisance, Target, bombs};
use tokio::task::JoinSet;
use tokio::time::sleep;

/// How long a connection's successor waits.
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Load {
    /// Connections that log in, and then say nothing
    IdleGrpc,
    IdleKafka,
    /// Fetches of 16 MiB on 16 streams and more, whose windows are never opened
    StalledGrpc,
    /// The same with open windows, on a socket that is never read
    DeafGrpc,
    /// The same as stalled-grpc, with `Read` of compressed batches
    StalledPlain,
    /// Fetches of 16 MiB on a socket that is never read
    StalledKafka,
    /// Half of a request of 8 MiB, on 16 streams
    HalfSentGrpc,
    HalfSentKafka,
    /// Requests that claim 1 GiB, with and without a login
    OversizedGrpc,
    OversizedKafka,
    /// Batches in every codec that decompress to 16 and to 64 MiB
    BombsGrpc,
    BombsKafka,
}

impl Load {
    fn connections(self) -> usize {
        match self {
            Self::IdleGrpc | Self::IdleKafka => 1000,
            Self::StalledKafka => 150,
            Self::StalledGrpc | Self::DeafGrpc | Self::StalledPlain => 50,
            Self::HalfSentGrpc | Self::HalfSentKafka => 25,
            Self::OversizedGrpc | Self::OversizedKafka | Self::BombsGrpc | Self::BombsKafka => 8,
        }
    }

    fn name(self) -> String {
        self.to_possible_value().expect("none is skipped").get_name().to_owned()
    }
}

#[derive(Default)]
struct Tally {
    /// Closed or refused by the node.
    ended: usize,
    failed: usize,
    last_failure: String,
}

struct Group {
    load: Load,
    connections: usize,
    /// Its connections take these in turn. The idle have none.
    nuisances: Vec<Nuisance>,
    tally: Arc<Mutex<Tally>>,
}

pub(crate) struct Crowd {
    target: Target,
    groups: Vec<Group>,
    tasks: JoinSet<()>,
}

impl Crowd {
    /// Makes the topics and the bombs. All loads take part if `only` is empty.
    pub(crate) async fn prepare(target: &Target, only: &[Load], scale: f64) -> Result<Crowd> {
        let backlog = target.create_backlog("backlog", Codec::None).await?;
        let dense = target.create_backlog("dense", Codec::Zstd).await?;
        let (bombed, bombs) = (target.create("bombed").await?, bombs()?);
        let bombing = |make: fn(_, _) -> Nuisance| {
            bombs.iter().map(|bomb| make(bombed.clone(), bomb.clone())).collect()
        };
        let nuisances = |load| match load {
            Load::IdleGrpc | Load::IdleKafka => Vec::new(),
            Load::StalledGrpc => vec![Nuisance::GrpcStalled(backlog.clone())],
            Load::DeafGrpc => vec![Nuisance::GrpcDeaf(backlog.clone())],
            Load::StalledPlain => vec![Nuisance::GrpcStalledPlain(dense.clone())],
            Load::StalledKafka => vec![Nuisance::KafkaStalled(backlog.clone())],
            Load::HalfSentGrpc => vec![Nuisance::GrpcHalfSent],
            Load::HalfSentKafka => vec![Nuisance::KafkaHalfSent],
            Load::OversizedGrpc => {
                [true, false].map(|logs_in| Nuisance::GrpcOversized { logs_in }).into()
            }
            Load::OversizedKafka => {
                [true, false].map(|logs_in| Nuisance::KafkaOversized { logs_in }).into()
            }
            Load::BombsGrpc => bombing(Nuisance::GrpcBomb),
            Load::BombsKafka => bombing(Nuisance::KafkaBomb),
        };
        let chosen =
            Load::value_variants().iter().filter(|it| only.is_empty() || only.contains(it));
        let groups = chosen.map(|&load| Group {
            load,
            connections: (load.connections() as f64 * scale).ceil() as usize,
            nuisances: nuisances(load),
            tally: Arc::default(),
        });
        Ok(Crowd { target: target.clone(), groups: groups.collect(), tasks: JoinSet::new() })
    }

    /// Returns once the idle have logged in. The others go on while the runtime does.
    pub(crate) async fn gather(&mut self) -> Result<()> {
        for group in &self.groups {
            for index in 0..group.connections {
                let (target, tally) = (self.target.clone(), group.tally.clone());
                let failed = || format!("connection {index} of {} failed", group.load.name());
                match group.load {
                    Load::IdleGrpc => {
                        let link = GrpcLink::login(&target).await.with_context(failed)?;
                        self.tasks.spawn(idle(link.closed(), tally))
                    }
                    Load::IdleKafka => {
                        let mut link = KafkaLink::login(&target).await.with_context(failed)?;
                        self.tasks.spawn(idle(async move { link.closed().await }, tally))
                    }
                    _ => {
                        let nuisance = group.nuisances[index % group.nuisances.len()].clone();
                        self.tasks.spawn(repeat(nuisance, target, tally))
                    }
                };
            }
        }
        Ok(())
    }

    pub(crate) fn has_kept_the_idle(&self) -> bool {
        let mut idle = self.groups.iter().filter(|group| group.nuisances.is_empty());
        idle.all(|group| group.tally.lock().unwrap().ended == 0)
    }

    pub(crate) fn print(&self) {
        println!("Load             Connections  Closed or refused  Failed");
        for Group { load, connections, tally, .. } in &self.groups {
            let Tally { ended, failed, last_failure } = &*tally.lock().unwrap();
            let row = format!("{:<16} {connections:>11}  {ended:>17}  {failed:>6}", load.name());
            println!("{}", format!("{row}  {last_failure}").trim_end());
        }
        println!();
    }
}

async fn idle(closed: impl Future<Output = ()>, tally: Arc<Mutex<Tally>>) {
    closed.await;
    tally.lock().unwrap().ended += 1;
}

async fn repeat(nuisance: Nuisance, target: Target, tally: Arc<Mutex<Tally>>) {
    loop {
        match (nuisance.commit(&target).await, &mut *tally.lock().unwrap()) {
            (Ok(()), tally) => tally.ended += 1,
            (Err(error), tally) => {
                tally.failed += 1;
                tally.last_failure = format!("{error:#}");
            }
        }
        sleep(PAUSE).await;
    }
}
