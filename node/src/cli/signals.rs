//! Turns Ctrl-C and SIGTERM into a request to stop.

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::failure::{Failure, Result};
use super::output::note;

/// A token that the first SIGINT or SIGTERM cancels. The second ends the process at once.
pub(super) fn stop_on_signal() -> Result<CancellationToken> {
    let listen = |kind| {
        signal(kind).map_err(|error| Failure::failed(format!("cannot handle signals: {error}")))
    };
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
