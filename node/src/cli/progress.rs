//! Progress on standard error. It is drawn only on a terminal, and only for work that lasts.

use std::fmt::Display;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use super::output::note;

/// Work that ends sooner than this shows nothing.
const DELAY: Duration = Duration::from_millis(500);

pub(super) struct Progress {
    bar: ProgressBar,
    /// `None` once the bar is shown, or if it never will be.
    show_at: Option<Instant>,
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
        Progress { bar, show_at: io::stderr().is_terminal().then(|| Instant::now() + DELAY) }
    }

    /// For a terminal that shows data or typing, which a bar would garble.
    pub(super) fn hidden_if(mut self, hidden: bool) -> Progress {
        self.show_at = self.show_at.filter(|_| !hidden);
        self
    }

    pub(super) fn update(&mut self, position: u64, message: impl Display) {
        self.bar.set_position(position);
        self.bar.set_message(message.to_string());
        if self.show_at.take_if(|show_at| *show_at <= Instant::now()).is_some() {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
            self.bar.enable_steady_tick(Duration::from_millis(100));
        }
    }

    /// Prints a line on standard error, above the bar.
    pub(super) fn note(&self, line: impl Display) {
        self.bar.suspend(|| note(line));
    }
}
