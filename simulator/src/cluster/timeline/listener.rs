//! Hears the `tracing` events of a run.
//!
//! turmoil opens a span for each host in each step, and a general subscriber spends more time on
//! those than the nodes spend on their work. This one only notes whose turn it is.

use std::cell::RefCell;
use std::fmt::{Debug, Write};
use std::sync::atomic::{AtomicUsize, Ordering};

use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::span::{self, Attributes, Id};
use tracing::{Event, Level, Metadata, Subscriber};

use super::Timeline;
use crate::cluster::plan::{CLIENTS, NODE_NAMES};

/// Stands for the host of what happens between the steps.
const DIRECTOR: &str = "--";

thread_local! {
    static OVERHEARD: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

/// Keeps what `inspect` logs out of the timeline, and gives its warnings to the caller instead.
pub(in crate::cluster) fn quietly<T>(inspect: impl FnOnce() -> T) -> (T, Vec<String>) {
    OVERHEARD.set(Some(Vec::new()));
    (inspect(), OVERHEARD.take().unwrap_or_default())
}

/// One event.
#[derive(Default)]
pub(super) struct Heard {
    pub(super) host: &'static str,
    pub(super) text: String,
    /// It is above the debug level.
    pub(super) is_news: bool,
    pub(super) is_violation: bool,
    pub(super) group: Option<String>,
    pub(super) led_view: Option<u64>,
    pub(super) backup: Option<usize>,
    /// The partition and offset that a producer was given.
    pub(super) acknowledged: Option<(u64, u64)>,
}

impl Heard {
    pub(super) fn node(&self) -> Option<usize> {
        NODE_NAMES.iter().position(|name| *name == self.host)
    }
}

impl Visit for Heard {
    fn record_u64(&mut self, field: &Field, value: u64) {
        match field.name() {
            "led_view" => self.led_view = Some(value),
            "backup" => self.backup = Some(value as usize),
            "acked_partition" => self.acknowledged.get_or_insert_default().0 = value,
            "acked_offset" => self.acknowledged.get_or_insert_default().1 = value,
            _ => {}
        }
        self.record_debug(field, &value);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        let _ = match field.name() {
            "message" => write!(self.text, "{value:?}"),
            name => write!(self.text, " {name}={value:?}"),
        };
        match field.name() {
            "violation" => self.is_violation = true,
            "group" => self.group = Some(format!("{value:?}")),
            _ => {}
        }
    }
}

/// A host's place in [`NODE_NAMES`] plus one, which is its span's id. The clients come last.
struct HostNumber(usize);

impl Visit for HostNumber {
    fn record_str(&mut self, _: &Field, host: &str) {
        self.0 = 1 + NODE_NAMES.iter().position(|name| *name == host).unwrap_or(NODE_NAMES.len());
    }

    fn record_debug(&mut self, _: &Field, _: &dyn Debug) {}
}

pub(super) struct Listener {
    timeline: Timeline,
    /// 0 between the steps.
    running: AtomicUsize,
}

impl Listener {
    pub(super) fn new(timeline: Timeline) -> Self {
        Self { timeline, running: AtomicUsize::new(0) }
    }
}

impl Subscriber for Listener {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        match metadata.is_span() {
            true => metadata.target() == "turmoil::sim",
            false => metadata.target().starts_with("stamplog") && *metadata.level() <= Level::DEBUG,
        }
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::DEBUG)
    }

    fn new_span(&self, attributes: &Attributes<'_>) -> Id {
        let mut number = HostNumber(0);
        attributes.record(&mut number);
        Id::from_u64(number.0 as u64)
    }

    fn enter(&self, span: &Id) {
        self.running.store(span.into_u64() as usize, Ordering::Relaxed);
    }

    fn exit(&self, _: &Id) {
        self.running.store(0, Ordering::Relaxed);
    }

    fn event(&self, event: &Event<'_>) {
        let host = match self.running.load(Ordering::Relaxed) {
            0 => DIRECTOR,
            number => NODE_NAMES.get(number - 1).copied().unwrap_or(CLIENTS),
        };
        let level = *event.metadata().level();
        let mut heard = Heard { host, is_news: level <= Level::INFO, ..Heard::default() };
        event.record(&mut heard);
        // Every start without logins warns of that.
        heard.is_news &= !heard.text.contains("anyone who reaches it");
        OVERHEARD.with_borrow_mut(|overheard| match overheard {
            Some(warnings) => warnings.extend((level <= Level::WARN).then_some(heard.text)),
            None => self.timeline.record().add(heard),
        });
    }

    fn record(&self, _: &Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}
}
