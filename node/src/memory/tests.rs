use std::future::poll_fn;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::*;

const MIB: usize = 1 << 20;

/// Each pool has 32 MiB.
fn memory() -> Arc<Memory> {
    let memory = Arc::new(Memory::new(Shares(LEAST_BUDGET_BYTES)));
    tokio::spawn(memory.clone().watch_pressure(|_| ()));
    memory
}

fn holding(memory: &Arc<Memory>, side: Side, bytes: usize) -> Lease {
    let lease = memory.open_account(Ipv4Addr::LOCALHOST.into()).lease(side);
    lease.grow(bytes);
    lease
}

fn is_closed(lease: &Lease) -> bool {
    poll_fn(|cx| lease.account.poll_closed(cx)).now_or_never().is_some()
}

#[tokio::test(start_paused = true)]
async fn a_stalled_reader_is_closed_only_once_another_waits_and_a_slow_one_is_spared() {
    let memory = memory();
    let [stalled, slow, small, new] =
        [20 * MIB, 10 * MIB, MIB, 0].map(|bytes| holding(&memory, Side::Answers, bytes));
    sleep(Duration::from_secs(60)).await;
    assert!(!is_closed(&stalled));

    let account = new.account.clone();
    let waiting = tokio::spawn(async move { account.wait_for_records().await });
    for _ in 0..10 {
        sleep(Duration::from_millis(100)).await;
        slow.account.on_moved(Side::Answers, MIB / 2);
    }
    assert_eq!([&stalled, &slow, &small].map(is_closed), [true, false, false]);
    assert!(!waiting.is_finished());
    drop(stalled);
    timeout(Duration::from_millis(1), waiting).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn requests_that_fill_the_pool_half_received_all_arrive_within_the_bound() {
    let memory = memory();
    let receive = async |_| {
        let lease = holding(&memory, Side::Requests, 0);
        while lease.bytes() < 8 * MIB {
            lease.grow(poll_fn(|cx| lease.account.poll_room(cx)).await.min(MIB / 8));
            assert!(memory.used(Side::Requests) <= 56 * MIB + 100 * ALLOWANCE_BYTES);
            tokio::task::yield_now().await;
        }
        is_closed(&lease)
    };
    let closed = timeout(Duration::from_millis(1), join_all((0..100).map(receive))).await.unwrap();
    assert_eq!(closed, [false; 100]);
    assert_eq!(memory.used(Side::Requests), 0);
    assert!(memory.accounts.lock().unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_small_request_passes_a_pool_that_is_overwhelmed() {
    let memory = memory();
    let [hoarder, new] = [48 * MIB, 0].map(|bytes| holding(&memory, Side::Requests, bytes));
    let room = |lease: &Lease| poll_fn(|cx| lease.account.poll_room(cx)).now_or_never();
    assert_eq!((room(&hoarder), room(&new)), (None, Some(MODEST_BYTES)));
    hoarder.grow(8 * MIB);
    assert_eq!((room(&hoarder), room(&new)), (None, Some(ALLOWANCE_BYTES)));
}

#[tokio::test(start_paused = true)]
async fn freed_memory_goes_to_the_oldest_connection() {
    let memory = memory();
    let [hoarder, old, young] = [32 * MIB, 0, 0].map(|it| holding(&memory, Side::Answers, it));
    let read = |lease: Lease| {
        tokio::spawn(async move {
            lease.account.wait_for_records().await;
            lease.grow(32 * MIB);
            lease
        })
    };
    let [young, old] = [young, old].map(read);
    sleep(Duration::from_millis(1)).await;
    drop(hoarder);
    sleep(Duration::from_millis(1)).await;
    assert_eq!([old.is_finished(), young.is_finished()], [true, false]);
}

#[tokio::test(start_paused = true)]
async fn a_full_pool_costs_neither_a_write_that_waits_for_the_node_nor_a_long_poll_its_connection()
{
    let memory = memory();
    let (writer, poll) =
        (holding(&memory, Side::Requests, 33 * MIB), holding(&memory, Side::Calls, MIB));
    let excuse = writer.account.excuse();
    sleep(Duration::from_secs(60)).await;
    assert_eq!([&writer, &poll].map(is_closed), [false, false]);
    assert!(poll_fn(|cx| poll.account.poll_room(cx)).now_or_never().is_some());

    drop(excuse);
    sleep(Duration::from_secs(1)).await;
    assert_eq!([&writer, &poll].map(is_closed), [true, false]);
}
