//! The HTTP listener: probes, metrics and JSON. `tests/console.sh` tests its console.

mod admin;
mod health;
mod input;
mod metrics;
mod records;

pub(crate) use metrics::Scrape;
