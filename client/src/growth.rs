//! Looks out for partitions that are added to a topic, and for its scale events.

use std::sync::Arc;
use std::time::Duration;

use stamplog_proto::v1::{KeyRanges, LocateResponse};
use tokio::time::{Instant, sleep_until};

use crate::locate::{Located, Rules};
use crate::pool::Pool;
use crate::probe::Prober;
use crate::route::Route;

const INTERVAL: Duration = Duration::from_secs(1);
/// A reader has nothing to read from a scale event until it hears of it.
const ELASTIC_INTERVAL: Duration = Duration::from_millis(250);
const URGENT_INTERVAL: Duration = Duration::from_millis(10);

/// What one node says about a topic.
pub(crate) struct News {
    /// The partitions that follow those known so far, in order.
    pub(crate) added: Vec<(u32, Route)>,
    pub(crate) rules: Rules,
    /// If they are later than those known so far. There is one for each partition.
    pub(crate) ranges: Option<KeyRanges>,
}

/// The nodes are asked in turn, since one that is cut off hears of nothing.
pub(crate) struct Watch {
    prober: Prober,
    interval: Duration,
    next_turn: (Instant, usize),
}

impl Watch {
    pub(crate) fn new(pool: Arc<Pool>, topic: &Located) -> Self {
        let mut prober = Prober::new(pool, topic.id, URGENT_INTERVAL);
        prober.known = topic.version();
        let interval = if topic.ranges.is_some() { ELASTIC_INTERVAL } else { INTERVAL };
        Self { prober, interval, next_turn: (Instant::now() + interval, 0) }
    }

    /// While it `is_urgent`, all nodes are asked, and often. Cancel-safe.
    pub(crate) async fn next(&mut self, is_urgent: bool) -> News {
        loop {
            let (due, turn) = self.next_turn;
            tokio::select! {
                biased;
                answer = self.prober.next(is_urgent) => return self.take(answer),
                () = sleep_until(due) => {
                    self.prober.ask_in_turn(turn);
                    self.next_turn = (Instant::now() + self.interval, turn + 1);
                }
            }
        }
    }

    fn take(&mut self, answer: LocateResponse) -> News {
        let (partitions, version) = &mut self.prober.known;
        let later = answer.routes.iter().skip_while(|route| route.partition < *partitions);
        let routes = (*partitions..).zip(later).map_while(|(partition, route)| {
            Some((partition, Route::new(route).filter(|_| route.partition == partition)?))
        });
        let added: Vec<_> = routes.collect();
        *partitions += added.len() as u32;
        let ranges = answer.ranges.filter(|it| it.version > *version && it.is_valid(*partitions));
        *version = ranges.as_ref().map_or(*version, |ranges| ranges.version);
        News { added, rules: Rules::of(&answer.topic.unwrap_or_default()), ranges }
    }
}
