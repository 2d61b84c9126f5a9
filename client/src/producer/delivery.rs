//! Waiting for an acknowledgement. All records of a batch share one [`Outcome`].

use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Waker};

use crate::Error;

/// Where a record was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ack {
    /// Its partition.
    pub partition: u32,
    /// Its offset.
    pub offset: u64,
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
        Some(match self.outcome.result.get()? {
            Ok(first) => Ok(Ack { offset: first.offset.wrapping_add(self.index.into()), ..*first }),
            Err(error) => Err(error.clone()),
        })
    }
}

impl Future for Delivery {
    type Output = Result<Ack, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        if let Some(result) = this.result() {
            return Poll::Ready(result);
        }
        let mut wakers = this.outcome.wakers.lock().expect("no panic under an outcome's lock");
        // `settle` may have taken the wakers since the look above.
        if let Some(result) = this.result() {
            return Poll::Ready(result);
        }
        match this.waker {
            Some(index) => wakers[index].clone_from(cx.waker()),
            None => {
                this.waker = Some(wakers.len());
                wakers.push(cx.waker().clone());
            }
        }
        Poll::Pending
    }
}

/// The result of a batch's first record.
#[derive(Debug, Default)]
pub(super) struct Outcome {
    result: OnceLock<Result<Ack, Error>>,
    wakers: Mutex<Vec<Waker>>,
}

impl Outcome {
    pub(super) fn is_settled(&self) -> bool {
        self.result.get().is_some()
    }

    /// The first result stands.
    pub(super) fn settle(&self, result: Result<Ack, Error>) {
        if self.result.set(result).is_ok() {
            let mut wakers = self.wakers.lock().expect("no panic under an outcome's lock");
            let waiting = std::mem::take(&mut *wakers);
            drop(wakers);
            waiting.into_iter().for_each(Waker::wake);
        }
    }
}
