//! Waiting for an acknowledgement. All records of a batch share one [`Outcome`].

use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Waker, ready};

use crate::Error;

/// Where a record was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ack {
    /// Its partition.
    pub partition: u32,
    /// Its offset.
    pub offset: u64,
}

impl Ack {
    /// Makes one, as a test of an application might.
    pub fn new(partition: u32, offset: u64) -> Self {
        Self { partition, offset }
    }
}

/// The fate of a record that a producer has accepted. Dropping it does not stop the record.
#[derive(Debug)]
pub struct Delivery {
    outcome: Arc<Outcome>,
    /// The record's place in its batch.
    index: u32,
    /// The place of this delivery's waker, so that polling again does not add another.
    waker: Option<usize>,
}

impl Delivery {
    pub(super) fn new(outcome: Arc<Outcome>, index: u32) -> Self {
        Self { outcome, index, waker: None }
    }

    /// The result, if it is known already.
    #[inline]
    pub fn result(&self) -> Option<Result<Ack, Error>> {
        match self.outcome.fate.get()? {
            Fate::Settled(Ok(first)) => {
                Some(Ok(Ack { offset: first.offset.wrapping_add(self.index.into()), ..*first }))
            }
            Fate::Settled(Err(error)) => Some(Err(error.clone())),
            Fate::Moved(all) => all[self.index as usize].result(),
        }
    }

    /// Waits for its whole batch. If that has moved, gives a delivery of each batch that it went to.
    pub(super) async fn of_batch(mut self) -> Result<Vec<Self>, Error> {
        std::future::poll_fn(|cx| self.poll_fate(cx)).await;
        match self.outcome.fate.get().expect("that was waited for") {
            Fate::Settled(result) => result.clone().map(|_| Vec::new()),
            Fate::Moved(all) => Ok(all.iter().map(Self::again).collect()),
        }
    }

    fn again(&self) -> Self {
        Self::new(self.outcome.clone(), self.index)
    }

    fn poll_fate(&mut self, cx: &Context<'_>) -> Poll<()> {
        if self.outcome.is_settled() {
            return Poll::Ready(());
        }
        let mut wakers = self.outcome.wakers.lock().expect("no panic under an outcome's lock");
        // `decide` may have taken the wakers since the look above.
        if self.outcome.is_settled() {
            return Poll::Ready(());
        }
        match self.waker {
            Some(index) => wakers[index].clone_from(cx.waker()),
            None => {
                self.waker = Some(wakers.len());
                wakers.push(cx.waker().clone());
            }
        }
        Poll::Pending
    }
}

impl Future for Delivery {
    type Output = Result<Ack, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        loop {
            ready!(this.poll_fate(cx));
            match this.outcome.fate.get() {
                Some(Fate::Moved(all)) => *this = all[this.index as usize].again(),
                _ => return Poll::Ready(this.result().expect("it is settled")),
            }
        }
    }
}

#[derive(Debug)]
enum Fate {
    /// The result of its first record.
    Settled(Result<Ack, Error>),
    /// Its partition was sealed. Each record has a place in another batch.
    Moved(Vec<Delivery>),
}

/// What has become of a batch.
#[derive(Debug, Default)]
pub(super) struct Outcome {
    fate: OnceLock<Fate>,
    wakers: Mutex<Vec<Waker>>,
}

impl Outcome {
    pub(super) fn is_settled(&self) -> bool {
        self.fate.get().is_some()
    }

    pub(super) fn settle(&self, result: Result<Ack, Error>) {
        self.decide(Fate::Settled(result));
    }

    pub(super) fn move_to(&self, records: Vec<Delivery>) {
        self.decide(Fate::Moved(records));
    }

    /// The first one stands.
    fn decide(&self, fate: Fate) {
        if self.fate.set(fate).is_ok() {
            let mut wakers = self.wakers.lock().expect("no panic under an outcome's lock");
            let waiting = std::mem::take(&mut *wakers);
            drop(wakers);
            waiting.into_iter().for_each(Waker::wake);
        }
    }
}
