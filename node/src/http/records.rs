//! Writing and reading records, in the form that `consume --json` prints.

use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stamplog_client::{Header, Start};
use stamplog_proto::v1::{
    self, AppendRequest, Error, ErrorCode, ProducerSequence, ReadRequest, ReadResponse,
};

use super::call::{Answer, Call, JSON, Nothing, line};
use super::refusal::{Refusal, invalid};
use crate::broker::{MAX_READ_RECORDS, MAX_WAIT, Parcel, Reading, Visit};
use crate::memory::no_room_for_answers;
use crate::notation::json::record::{HeaderIn, Line, RecordIn};
use crate::notation::start::parse_start;
use crate::notation::units::parse_duration;

const DEFAULT_RECORDS: u32 = 100;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WriteIn {
    records: Vec<RecordIn>,
    /// For the records that name none.
    partition: Option<u32>,
    producer: Option<ProducerIn>,
    expected_offset: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ProducerIn {
    id: i64,
    sequence: i32,
}

pub(super) async fn write(call: Call) -> Answer {
    call.query::<Nothing>()?;
    call.admit(&AppendRequest { topic: call.name.clone(), ..Default::default() }).await?;
    // The largest record has to fit in base64.
    let config = &call.context.config;
    let limit = (config.max_batch_bytes() / 3 * 4).min(config.shares().largest_request());
    let WriteIn { records, partition, producer, expected_offset } = call.json_up_to(limit).await?;
    let record = |RecordIn { key, value, headers, timestamp, partition: own, .. }| {
        let headers = headers
            .into_iter()
            .flatten()
            .map(|HeaderIn { name, value }| v1::Header { name, value });
        (
            own.or(partition),
            v1::Record { key, value, headers: headers.collect(), timestamp, offset: 0 },
        )
    };
    let parcel = Parcel {
        topic: call.name.clone(),
        records: records.into_iter().map(record).collect(),
        producer: producer.map(|it| ProducerSequence {
            producer_id: it.id,
            sequence: it.sequence,
            transaction_epoch: None,
        }),
        expected_offset,
    };
    let outcomes = call.broker.append_anywhere(&call.visit, parcel).await?;
    let place =
        |&(partition, offset): &(u32, u64)| json!({"partition": partition, "offset": offset});
    let places: Value = outcomes.iter().map(|it| it.as_ref().map_or(Value::Null, place)).collect();
    // A doubt must not hide behind an error that promises that nothing was written.
    let errors = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
    let Some(error) = errors.min_by_key(|it| it.code() != ErrorCode::OutcomeUnknown) else {
        return call.ok(&json!({"records": places}));
    };
    let Refusal { status, error } = error.clone().into();
    // Nor may a proxy repeat a request of which a part was written.
    let is_partial =
        status == StatusCode::SERVICE_UNAVAILABLE && outcomes.iter().any(Result::is_ok);
    let status = if is_partial { StatusCode::INTERNAL_SERVER_ERROR } else { status };
    Ok(call.send(status, JSON, line(&json!({"error": error, "records": places}))))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ReadIn {
    partition: Option<String>,
    from: Option<String>,
    limit: Option<String>,
    wait: Option<String>,
    #[serde(default)]
    uncommitted: bool,
}

/// Reads a parameter, and names it in the error.
fn parameter<T, E: ToString>(
    name: &str,
    text: Option<String>,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Option<T>, Refusal> {
    let parsed = text.as_deref().map(parse).transpose();
    parsed.map_err(|why| invalid(format!("in `{name}`: {}", why.to_string())))
}

pub(super) async fn read(call: Call) -> Answer {
    let ReadIn { partition, from, limit, wait, uncommitted } = call.query()?;
    let limit = parameter("limit", limit, |text| {
        let limit = text.parse().ok().filter(|&it| (1..=MAX_READ_RECORDS as u32).contains(&it));
        limit.ok_or(format!("give 1 to {MAX_READ_RECORDS}"))
    })?;
    let wait = parameter("wait", wait, |text| {
        Some(parse_duration(text)?)
            .filter(|&it| it <= MAX_WAIT)
            .ok_or(format!("give at most {MAX_WAIT:?}"))
    })?;
    let partition = parameter("partition", partition, str::parse)?.unwrap_or(0);
    let reading = Reading {
        topic: call.name.clone(),
        partition,
        start: parameter("from", from, parse_start)?.unwrap_or(Start::Beginning),
        max_records: limit.unwrap_or(DEFAULT_RECORDS),
        max_wait: wait.unwrap_or_default(),
        read_uncommitted: uncommitted,
    };
    call.admit(&ReadRequest { topic: call.name.clone(), ..Default::default() }).await?;
    let (read, end_offset) = call.broker.read_anywhere(&call.visit, reading).await?;
    let visit = call.visit.clone();
    let text =
        call.broker.decompressing(move || render(&visit, partition, read, end_offset)).await?;
    Ok(call.send(StatusCode::OK, JSON, text))
}

/// JSON can take six bytes for one, so that memory is looked for again. It cannot wait for any,
/// since it holds some.
fn render(
    visit: &Visit,
    partition: u32,
    read: ReadResponse,
    end_offset: u64,
) -> Result<Vec<u8>, Error> {
    #[derive(Serialize)]
    struct ReadOut<'a> {
        records: Vec<Line<'a>>,
        gaps: Value,
        next_offset: u64,
        end_offset: u64,
    }
    if !visit.answer.account.may_answer() {
        return Err(no_room_for_answers());
    }
    let ReadResponse { mut records, gaps, next_offset } = read;
    let header = |v1::Header { name, value }| Header { name, value };
    let headers: Vec<Vec<_>> =
        records.iter_mut().map(|it| it.headers.drain(..).map(header).collect()).collect();
    let records = records.iter().zip(&headers).map(|(record, headers)| Line {
        partition,
        offset: record.offset,
        timestamp: record.timestamp(),
        key: &record.key,
        value: &record.value,
        headers,
    });
    let gaps =
        gaps.iter().map(|it| json!({"start_offset": it.start_offset, "end_offset": it.end_offset}));
    let mut text = line(&ReadOut {
        records: records.collect(),
        gaps: gaps.collect(),
        next_offset,
        end_offset,
    });
    text.shrink_to_fit();
    visit.answer.grow_to(text.len());
    Ok(text)
}
