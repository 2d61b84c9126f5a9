//! One scrape's metrics. Their series keep the order in which they are given.

use std::fmt::{self, Debug};

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, text};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::{MetricType, TypedMetric};
use prometheus_client::registry::Registry;

use crate::metrics::Latency;

type Labels = Vec<(&'static str, String)>;

pub(super) struct Page(Registry);

impl Page {
    pub(super) fn new() -> Self {
        Self(Registry::with_prefix("stamplog"))
    }

    pub(super) fn gauge(&mut self, name: &str, help: &str, value: u64) {
        self.gauges(name, help, [(Vec::new(), value)]);
    }

    pub(super) fn counter(&mut self, name: &str, help: &str, value: u64) {
        self.counters(name, help, [(Vec::new(), value)]);
    }

    pub(super) fn gauges(
        &mut self,
        name: &str,
        help: &str,
        rows: impl IntoIterator<Item = (Labels, u64)>,
    ) {
        let gauge = |value: u64| ConstGauge::new(i64::try_from(value).unwrap_or(i64::MAX));
        let rows = rows.into_iter().map(|(labels, value)| (labels, gauge(value)));
        self.0.register(name, help, Rows(rows.collect()));
    }

    pub(super) fn counters(
        &mut self,
        name: &str,
        help: &str,
        rows: impl IntoIterator<Item = (Labels, u64)>,
    ) {
        let rows = rows.into_iter().map(|(labels, value)| (labels, ConstCounter::new(value)));
        self.0.register(name, help, Rows(rows.collect()));
    }

    pub(super) fn histograms<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        (label, values): (&'static str, [&str; N]),
        latencies: &[Latency; N],
    ) {
        let rows = values.into_iter().zip(latencies);
        let rows = rows.map(|(value, latency)| (vec![(label, value.into())], latency.0.clone()));
        self.0.register(name, help, Rows(rows.collect()));
    }

    pub(super) fn finish(self) -> Vec<u8> {
        let mut page = String::new();
        text::encode(&mut page, &self.0).expect("it goes to memory");
        page.into_bytes()
    }
}

#[derive(Debug)]
struct Rows<M>(Vec<(Labels, M)>);

impl<M: EncodeMetric + TypedMetric> EncodeMetric for Rows<M> {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        match &self.0[..] {
            [(labels, only)] if labels.is_empty() => only.encode(encoder),
            rows => rows
                .iter()
                .try_for_each(|(labels, metric)| metric.encode(encoder.encode_family(labels)?)),
        }
    }

    fn metric_type(&self) -> MetricType {
        M::TYPE
    }
}
