//! Goes through the items of a request.
//!
//! There may be 250,000, and a node with one shard has one thread. So these functions yield, or the
//! node's heartbeats would stop.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use tokio::task::coop::consume_budget;

/// How many items of a request are under way together, and so can share a sync.
const AT_ONCE: usize = 16;

/// The first item of each key, in order, with whether others had that key too. A small request must
/// not get a large answer many times over.
pub(super) async fn distinct<T, K: Ord>(items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<(T, bool)> {
    let (mut places, mut firsts) = (BTreeMap::new(), Vec::new());
    for item in items {
        consume_budget().await;
        let place = *places.entry(key(&item)).or_insert(firsts.len());
        match firsts.get_mut(place) {
            Some((_, is_repeated)) => *is_repeated = true,
            None => firsts.push((item, false)),
        }
    }
    firsts
}

/// The answer to each item, in order.
pub(super) async fn each<T, F: Future>(items: Vec<T>, answer: impl Fn(T) -> F) -> Vec<F::Output> {
    each_by(AT_ONCE, items, answer).await
}

/// The same, with `width` of them under way together.
pub(super) async fn each_by<T, F: Future>(
    width: usize,
    items: Vec<T>,
    answer: impl Fn(T) -> F,
) -> Vec<F::Output> {
    consume_budget().await;
    let (mut items, mut answers) = (items.into_iter(), Vec::new());
    while items.len() > 0 {
        let mut turn = Vec::new();
        for item in items.by_ref().take(width) {
            consume_budget().await;
            turn.push(answer(item));
        }
        answers.extend(join_all(turn).await);
    }
    answers
}

#[cfg(test)]
mod tests {
    use std::future::{poll_fn, ready};
    use std::pin::pin;

    use super::*;

    async fn with_polls<F: Future>(future: F) -> (F::Output, usize) {
        let (mut future, mut polls) = (pin!(future), 0);
        let counted = poll_fn(|context| {
            polls += 1;
            future.as_mut().poll(context)
        });
        (counted.await, polls)
    }

    #[tokio::test]
    async fn items_that_wait_for_nothing_still_let_other_tasks_run() {
        let items = Vec::from_iter(0..10_000);
        let (firsts, polls) = with_polls(distinct(items.clone(), |&n| n.min(1))).await;
        assert_eq!(firsts, [(0, false), (1, true)]);
        assert!(polls > 50, "{polls}");
        let (answers, polls) = with_polls(each(items.clone(), ready)).await;
        assert_eq!(answers, items);
        assert!(polls > 50, "{polls}");
    }
}
