//! Looks out for partitions that are added to a topic.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use tokio::time::sleep;

use crate::locate::{Located, Rules};
use crate::pool::Pool;
use crate::probe::probe;
use crate::route::Route;

const INTERVAL: Duration = Duration::from_secs(1);

/// What one node says about a topic.
pub(crate) struct News {
    /// The partitions that follow those known so far, in order.
    pub(crate) added: Vec<(u32, Route)>,
    pub(crate) rules: Rules,
}

/// A stream without end. The nodes are asked in turn, since one that is cut off hears of nothing.
pub(crate) fn watch(pool: Arc<Pool>, topic: &Located) -> BoxStream<'static, News> {
    let topic_id = topic.id;
    let next = move |(pool, known, mut turn): (Arc<Pool>, u32, usize)| async move {
        loop {
            sleep(INTERVAL).await;
            let addresses = pool.addresses(None);
            let address = &addresses[turn % addresses.len()];
            turn += 1;
            let Some(answer) = probe(&pool, address, topic_id, known).await else { continue };
            let routes = (known..).zip(&answer.routes).map_while(|(partition, route)| {
                Some((partition, Route::new(route).filter(|_| route.partition == partition)?))
            });
            let added: Vec<_> = routes.collect();
            let rules = Rules::of(&answer.topic.unwrap_or_default());
            let known = known + added.len() as u32;
            return Some((News { added, rules }, (pool, known, turn)));
        }
    };
    stream::unfold((pool, topic.partitions(), 0), next).boxed()
}
