//! One log of a run: its faults, the nodes' own logs, and what the clients were told.

use std::fmt::{Debug, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id};
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Layer, registry};

#[derive(Default)]
pub(crate) struct Record {
    pub(crate) now: Duration,
    pub(crate) lines: Vec<String>,
    pub(crate) view_changes: usize,
    /// What the nodes reported of each other. No correct node gives cause for it.
    pub(crate) violations: Vec<String>,
}

#[derive(Clone, Default)]
pub(crate) struct Timeline(pub(crate) Arc<Mutex<Record>>);

impl Timeline {
    /// Collects all that this thread logs while `run` runs.
    pub(crate) fn record<T>(&self, run: impl FnOnce() -> T) -> T {
        // turmoil's spans say which host is running.
        let wanted = Targets::new()
            .with_target("stamplog", LevelFilter::DEBUG)
            .with_target("turmoil::sim", LevelFilter::INFO);
        tracing::subscriber::with_default(registry().with(wanted).with(self.clone()), run)
    }
}

#[derive(Default)]
struct Fields {
    text: String,
    host: String,
    led_view: Option<u64>,
    violation: bool,
}

impl Visit for Fields {
    fn record_u64(&mut self, field: &Field, value: u64) {
        self.led_view = self.led_view.or((field.name() == "led_view").then_some(value));
        self.record_debug(field, &value);
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        if field.name() == "name" {
            value.clone_into(&mut self.host);
        }
        self.record_debug(field, &value);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.violation |= field.name() == "violation";
        let _ = match field.name() {
            "message" => write!(self.text, "{value:?}"),
            name => write!(self.text, " {name}={value:?}"),
        };
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Timeline {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(fields.host);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let span = context.event_scope(event).and_then(|scope| scope.from_root().next());
        let host = span.and_then(|span| span.extensions().get::<String>().cloned());
        let mut record = self.0.lock().unwrap();
        let (seconds, host) = (record.now.as_secs_f64(), host.as_deref().unwrap_or("FAULT"));
        let line = format!("{seconds:7.3} {host:8} {}", fields.text);
        record.view_changes += usize::from(fields.led_view > Some(0));
        record.violations.extend(fields.violation.then(|| line.clone()));
        record.lines.push(line);
    }
}
