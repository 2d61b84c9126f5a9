//! Progress on standard error. It is drawn only on a terminal, and only for work that lasts.

use std::fmt::Display;
use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use super::output::note;

/// Work that ends sooner than this shows nothing.
const DELAY: Duration = Duration::from_millis(500);

pub(super) struct Progress {
    bar: ProgressBar,
    /// The thread that shows the bar after the delay, unless its channel closes first. Left to
    /// the next update, the bar would stay hidden through just the waits that need it.
    timer: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Progress {
    /// A bar up to `total`, or a spinner without one, followed by `details`: an indicatif template.
    pub(super) fn new(total: Option<u64>, details: &str) -> Progress {
        let gauge = if total.is_some() { "{bar:30} {percent:>3}%" } else { "{spinner}" };
        let style = ProgressStyle::with_template(&format!("{gauge} {details}"))
            .expect("the templates are valid");
        let bar = ProgressBar::with_draw_target(total, ProgressDrawTarget::hidden())
            .with_style(style)
            .with_finish(ProgressFinish::AndClear);
        let timer = io::stderr().is_terminal().then(|| {
            let (bar, (cancel, cancelled)) = (bar.clone(), mpsc::channel());
            let thread = thread::spawn(move || {
                if cancelled.recv_timeout(DELAY) == Err(RecvTimeoutError::Timeout) {
                    bar.set_draw_target(ProgressDrawTarget::stderr());
                    bar.enable_steady_tick(Duration::from_millis(100));
                }
            });
            (cancel, thread)
        });
        Progress { bar, timer }
    }

    /// For a terminal that shows data or typing, which a bar would garble.
    pub(super) fn hidden_if(mut self, hidden: bool) -> Progress {
        if hidden {
            self.stop_timer();
        }
        self
    }

    fn stop_timer(&mut self) {
        if let Some((cancel, thread)) = self.timer.take() {
            drop(cancel);
            // A panic there has been printed, and costs only the bar.
            let _ = thread.join();
        }
    }

    pub(super) fn update(&self, position: u64, message: impl Display) {
        self.bar.set_position(position);
        self.bar.set_message(message.to_string());
    }

    /// Prints a line on standard error, above the bar.
    pub(super) fn note(&self, line: impl Display) {
        self.above(|| note(line));
    }

    /// Clears the bar for as long as `print` runs.
    pub(super) fn above<T>(&self, print: impl FnOnce() -> T) -> T {
        self.bar.suspend(print)
    }
}

impl Drop for Progress {
    /// The bar is cleared with its last handle, which must not be the timer's.
    fn drop(&mut self) {
        self.stop_timer();
    }
}
