//! One process of the relay.
//!
//! It reads frames of a fixed size, forwards each to its followers if it has any, and stores it.
//! An answer is the number of frames that a majority of it and its followers have stored, in
//! eight bytes. Every producer has its own connections and threads throughout. A slow follower
//! falls behind by at most its socket buffers and its unsynced frames.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::{fs, process, thread};

use super::store::{Log, Storage, Store};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    storage: Storage,
    #[arg(long)]
    frame_bytes: usize,
    #[arg(long)]
    dir: PathBuf,
    #[arg(long)]
    follower: Vec<SocketAddr>,
}

/// Prints the address that it listens on, and serves until its standard input closes.
pub(crate) fn serve(args: &Args) -> anyhow::Result<()> {
    fs::create_dir_all(&args.dir)?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    println!("{}", listener.local_addr()?);
    spawn(|| {
        io::copy(&mut io::stdin(), &mut io::sink())?;
        process::exit(0)
    });

    let Storage { sync, shared_file } = args.storage;
    let shared = shared_file.then(|| Log::create(&args.dir.join("shared"))).transpose()?;
    for (number, upstream) in listener.incoming().enumerate() {
        let upstream = upstream?;
        upstream.set_nodelay(true)?;
        let log = match &shared {
            Some(log) => log.clone(),
            None => Log::create(&args.dir.join(number.to_string()))?,
        };
        let followers = args.follower.iter().copied().map(connect).collect::<Result<_, _>>()?;
        let frame = vec![0; args.frame_bytes];
        spawn(move || relay(upstream, followers, frame, log, sync));
    }
    Ok(())
}

fn relay(
    mut upstream: TcpStream,
    mut followers: Vec<TcpStream>,
    mut frame: Vec<u8>,
    log: Arc<Log>,
    sync: bool,
) -> io::Result<()> {
    let quorum = Arc::new(Mutex::new(Quorum {
        upstream: upstream.try_clone()?,
        stored: vec![0; 1 + followers.len()],
        answered: 0,
    }));
    let reporter = |member: usize| {
        let quorum = quorum.clone();
        move |frames| quorum.lock().expect("no thread panics").report(member, frames)
    };
    for (index, follower) in followers.iter().enumerate() {
        let (mut follower, report) = (follower.try_clone()?, reporter(1 + index));
        spawn(move || {
            loop {
                report(read_answer(&mut follower)?)?;
            }
        });
    }

    let mut store = Store::new(log, sync, reporter(0));
    loop {
        upstream.read_exact(&mut frame)?;
        for follower in &mut followers {
            follower.write_all(&frame)?;
        }
        store.append(&frame)?;
    }
}

/// How many of a connection's frames each process has stored.
struct Quorum {
    upstream: TcpStream,
    stored: Vec<u64>,
    answered: u64,
}

impl Quorum {
    fn report(&mut self, member: usize, frames: u64) -> io::Result<()> {
        self.stored[member] = frames;
        let holders = |frames| self.stored.iter().filter(|&&stored| stored >= frames).count();
        let majority = self.stored.len() / 2 + 1;
        let agreed = self.stored.iter().copied().filter(|&f| holders(f) >= majority).max();
        if let Some(agreed) = agreed.filter(|&agreed| agreed > self.answered) {
            self.answered = agreed;
            self.upstream.write_all(&agreed.to_le_bytes())?;
        }
        Ok(())
    }
}

pub(crate) fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address)?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

pub(crate) fn read_answer(stream: &mut TcpStream) -> io::Result<u64> {
    let mut answer = [0; 8];
    stream.read_exact(&mut answer)?;
    Ok(u64::from_le_bytes(answer))
}

/// Runs `work` on a thread. Any error but a closed connection ends the process, since a relay
/// that went on without one of its copies would look faster than it is.
pub(crate) fn spawn(work: impl FnOnce() -> io::Result<()> + Send + 'static) {
    use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    thread::spawn(move || {
        if let Err(error) = work()
            && !matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
        {
            eprintln!("the relay failed: {error}");
            process::exit(1);
        }
    });
}
