//! Logs what strangers cause, but not so often that they could fill the log.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

const COMPLAINTS: u64 = 30;
const COMPLAINT_PERIOD: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Complaints(Mutex<Option<(Instant, u64)>>);

impl Complaints {
    pub(crate) fn log(&self, complaint: std::fmt::Arguments) {
        let mut period = self.0.lock().unwrap();
        if let Some((_, count)) = period.take_if(|(began, _)| began.elapsed() >= COMPLAINT_PERIOD)
            && count > COMPLAINTS
        {
            tracing::warn!("{} more refusals were not logged", count - COMPLAINTS);
        }
        let (_, count) = period.get_or_insert_with(|| (Instant::now(), 0));
        *count += 1;
        if *count <= COMPLAINTS {
            tracing::warn!("{complaint}");
        }
    }
}
