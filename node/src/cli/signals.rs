//! Turns Ctrl-C and SIGTERM into a request to stop.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::consts::{SIGINT, SIGTERM};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::failure::{Failure, Result};
use super::output::note;

/// A token that the first SIGINT or SIGTERM cancels. The second ends the process at once.
pub(super) fn stop_on_signal() -> Result<CancellationToken> {
    let listen = |kind| signal(kind).map_err(unhandled);
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    let stop = CancellationToken::new();
    let requested = stop.clone();
    tokio::spawn(async move {
        for _ in 0..2 {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            requested.cancel();
        }
        note("error: a second signal arrived; exiting without a clean stop");
        std::process::exit(1);
    });
    Ok(stop)
}

/// A flag that the handler of either signal sets itself, and so before a token can be cancelled.
pub(super) fn flag_on_signal() -> Result<Arc<AtomicBool>> {
    let flag = Arc::<AtomicBool>::default();
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, flag.clone()).map_err(unhandled)?;
    }
    Ok(flag)
}

fn unhandled(error: std::io::Error) -> Failure {
    Failure::failed(format!("cannot handle signals: {error}"))
}
