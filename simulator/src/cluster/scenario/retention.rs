//! Scenarios in which retention moves a partition's start.

use std::ops::Range;
use std::time::Duration;

use stamplog_client::{Event, ReaderOptions, Reset, Start};

use super::script::{SECOND, Script};
use crate::cluster::control::Outcome;
use crate::cluster::nodes::Death;
use crate::cluster::plan::Plan;
use crate::cluster::trouble::Trouble;
use crate::cluster::workload::TOPIC;
use crate::cluster::workload::records::{self, Sent};

const RETENTION: Duration = Duration::from_secs(6);
const ALL: [usize; 3] = [0, 1, 2];

pub(super) fn briefly(plan: &mut Plan) {
    plan.policy.retention.time = Some(RETENTION);
}

pub(super) fn little(plan: &mut Plan) {
    plan.policy.retention.bytes = Some(3000);
}

fn offsets(s: &mut Script<'_>) -> Outcome<Range<u64>> {
    s.call(async |client| client.offsets(TOPIC, 0).await)
}

fn is_empty_everywhere(s: &Script<'_>) -> bool {
    ALL.iter().all(|&node| s.log(node).entries.iter().all(|it| it.records().next().is_none()))
}

pub(super) fn empties(s: &mut Script<'_>) -> Outcome {
    let clients = s.cluster.stage.plan.clients();
    s.write(20)?;
    s.impose("mute-node", "no node can send to a client", ALL.map(|n| Trouble::OneWay(n, clients)));
    let pending = s.send();
    s.until("a record is stored at offset 20, but the reply is lost", |s| {
        s.log(s.primary()).entries.last().is_some_and(|last| last.entry.end_offset.0 == 21)
    })?;
    s.impose("isolation", "nor can a client reach a node", ALL.map(|n| Trouble::Cut(n, clients)));
    s.until("all records have expired, and are gone from every disk", is_empty_everywhere)?;
    for _ in 0..2 {
        s.end_nodes(&ALL, Death::Kill);
        s.start(&ALL);
        s.cluster.run_for(2 * SECOND)?;
    }
    let retries = s.reached("retry-after-commit");
    s.lift("the producer gets through, and sends the record again");
    let is_known = s.acknowledged(pending)? == 20 && s.reached("retry-after-commit") > retries;
    s.expect(is_known, "it is recognised, and answered with offset 20")?;
    let is_empty = offsets(s)? == (21..21);
    s.expect(is_empty, "the partition starts and ends at offset 21")?;
    let pending = s.send();
    let goes_on = s.acknowledged(pending)? == 21;
    s.expect(goes_on, "the next record gets offset 21")
}

pub(super) fn briefly_in_small_segments(plan: &mut Plan) {
    briefly(plan);
    plan.segment_bytes = 1 << 10;
}

pub(super) fn spent_seal(s: &mut Script<'_>) -> Outcome {
    s.write(1)?;
    s.until("the record has expired, and each log is one seal", is_empty_everywhere)?;
    s.cluster.run_for(2 * SECOND)?;
    let producer = s.producer.clone();
    let batch = s.cluster.spawn(async move |stage| {
        let mut sent = Vec::new();
        for _ in 0..100 {
            sent.push(records::send(stage, &producer, 0, 0).await);
        }
        for sent in sent {
            records::settle(stage, sent).await?;
        }
        Ok(0)
    });
    s.acknowledged(batch)?;
    s.say("a large batch begins a new segment, and the start stays where it is");
    s.cluster.run_for(2 * SECOND)?;
    let begins_with_it =
        |node| s.log(node).entries.first().is_some_and(|it| it.records().next().is_some());
    let is_gone = ALL.into_iter().all(begins_with_it);
    s.expect(is_gone, "every replica has deleted the segment of the seal")
}

pub(super) fn overtaken_reader(s: &mut Script<'_>) -> Outcome {
    s.write(10)?;
    let mut readers = Vec::new();
    for reset in [Reset::Fail, Reset::Start, Reset::End] {
        let options = ReaderOptions::default().from(Start::Offset(1)).max_bytes(1).reset(reset);
        readers.push((reset, s.call(async |client| client.reader(TOPIC, options).await)?));
    }
    s.say("three readers begin at offset 1, and stall");
    s.write(100)?;
    s.cluster.await_upkeep()?;
    let Range { start, end } = offsets(s)?;
    s.expect(start > 50, &format!("retention has moved the start to {start}"))?;

    for (reset, mut reader) in readers {
        // What a reader has fetched ahead comes first.
        let (next, event) = s.call(async move |_| {
            let mut next = 1;
            loop {
                match reader.next().await {
                    Ok(Some(Event::Record(record))) if record.offset == next => next += 1,
                    Ok(Some(Event::Skipped { partition: 0, offsets, .. })) => {
                        return Ok((next, Ok(Some(offsets))));
                    }
                    Ok(_) => return Ok((next, Ok(None))),
                    Err(error) => {
                        let offsets = error.overtaken().map(|it| (it.offset, it.start_offset));
                        return Ok((next, Err(offsets)));
                    }
                }
            }
        })?;
        let skipped = |to| Ok(Some(next..to));
        let (expected, what) = match reset {
            Reset::Start => (skipped(start), "is told that it skips to the start"),
            Reset::End => (skipped(end), "is told that it skips to the end"),
            _ => (Err(Some((next, start))), "gets an error with the new start"),
        };
        s.expect(event == expected, &format!("at offset {next}, one {what}"))?;
    }
    Ok(())
}

pub(super) fn future_record(s: &mut Script<'_>) -> Outcome {
    const YEAR_2100_MS: i64 = 4_102_444_800_000;
    let (producer, sent_at) = (s.producer.clone(), s.cluster.now());
    let pending = s.cluster.spawn(async move |stage| {
        let (id, record) = records::next_record(stage, 0, 0);
        records::settle(stage, Sent(id, producer.send(record.timestamp_ms(YEAR_2100_MS)).await))
            .await
    });
    s.acknowledged(pending)?;
    s.say(&format!(
        "a record of the year 2100 goes to a topic that keeps records for {RETENTION:?}"
    ));
    s.cluster.run_for(RETENTION / 2)?;
    s.end_nodes(&ALL, Death::Kill);
    s.start(&ALL);
    s.cluster.run_for(RETENTION / 2 - SECOND / 5)?;
    let stays = offsets(s)? == (0..1);
    s.expect(stays, "just before its time, it is still there")?;
    s.cluster.run_for((sent_at + RETENTION + SECOND / 2).saturating_sub(s.cluster.now()))?;
    let is_gone = offsets(s)? == (1..1);
    s.expect(is_gone, "half a second after its time, it is gone")?;
    s.until("so are its files", is_empty_everywhere)
}
