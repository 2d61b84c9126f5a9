//! The figures of a run.

use std::time::Duration;

use serde_json::{Value, json};

use super::load::Latencies;
use crate::cli::output::count;

pub(super) struct Report {
    pub(super) record_bytes: usize,
    pub(super) latencies: Latencies,
    /// From the start to the last acknowledgement.
    pub(super) writing: Duration,
    /// The records that all consumers read together, and how long that took from the start.
    pub(super) reading: Option<(u64, Duration)>,
}

impl Report {
    pub(super) fn json(&self) -> Value {
        let records = self.latencies.len();
        let mut json = json!({
            "mb_per_s": self.mb_per_s(records, self.writing),
            "records_per_s": self.records_per_s(),
            "p50_ms": self.latency_ms(0.5),
            "p99_ms": self.latency_ms(0.99),
            "p999_ms": self.latency_ms(0.999),
            "max_ms": self.latency_ms(1.0),
            "records": records,
            "seconds": self.writing.as_secs_f64(),
        });
        if let Some((records, time)) = self.reading {
            json["records_consumed"] = records.into();
            json["consumed_mb_per_s"] = self.mb_per_s(records, time).into();
        }
        json
    }

    pub(super) fn text(&self) -> String {
        let records = self.latencies.len();
        let [p50, p99, p999, max] = [0.5, 0.99, 0.999, 1.0].map(|q| self.latency_ms(q));
        let mut text = format!(
            "written  {:.1} MB/s, {:.0} records/s ({} in {:.1} s)\n\
             latency  p50 {p50:.2} ms, p99 {p99:.2} ms, p99.9 {p999:.2} ms, max {max:.2} ms",
            self.mb_per_s(records, self.writing),
            self.records_per_s(),
            count(records, "record"),
            self.writing.as_secs_f64(),
        );
        if let Some((records, time)) = self.reading {
            text += &format!("\nread     {:.1} MB/s in all", self.mb_per_s(records, time));
        }
        text
    }

    fn records_per_s(&self) -> f64 {
        self.latencies.len() as f64 / self.writing.as_secs_f64()
    }

    fn mb_per_s(&self, records: u64, time: Duration) -> f64 {
        records as f64 * self.record_bytes as f64 / 1e6 / time.as_secs_f64()
    }

    fn latency_ms(&self, quantile: f64) -> f64 {
        self.latencies.value_at_quantile(quantile) as f64 / 1e3
    }
}
