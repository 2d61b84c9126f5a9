//! A partition's state as bytes, in a base or a checkpoint.

use bytes::{Buf, BufMut, TryGetError};
use prost::Message;
use stamplog_proto::peer::PartitionHistory;
use stamplog_vsr::{Offset, OpNumber, Position};

use super::{Order, Partition};
use crate::machine::History;
use crate::machine::producers::Producers;
use crate::machine::transactions::Transactions;

pub(super) const SNAPSHOT_FORMAT: u16 = 1;

impl Partition {
    /// A state from which the entries after `at` lead to the committed one.
    pub(in crate::machine) fn snapshot(&self, at: Position) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_u16_le(SNAPSHOT_FORMAT);
        out.put_u64_le(self.start.0);
        let order = self.order.filter(|order| order.op <= at.op);
        let order = order.map_or([0; 3], |o| [o.op.0, o.through.0, o.tombstone_ms]);
        order.into_iter().for_each(|field| out.put_u64_le(field));
        let gaps = &self.gaps[..self.gaps.partition_point(|gap| gap.end <= at.end_offset)];
        out.put_u64_le(gaps.len() as u64);
        for gap in gaps {
            out.put_u64_le(gap.start.0);
            out.put_u64_le(gap.end.0);
        }
        out.put_u64_le(self.gap_end.0);
        let history = self.history().map(History::to_wire).unwrap_or_default();
        out.extend(history.encode_length_delimited_to_vec());
        self.transactions.as_deref().unwrap_or(&Transactions::default()).encode(at, &mut out);
        self.producers.encode(at.op, &mut out);
        out
    }

    pub(in crate::machine) fn restore(mut snapshot: &[u8]) -> Result<Self, String> {
        let short = |error: TryGetError| format!("its snapshot is malformed: {error}");
        let format = snapshot.try_get_u16_le().map_err(short)?;
        if format != SNAPSHOT_FORMAT {
            return Err(format!(
                "its snapshot has format {format}, and this release reads {SNAPSHOT_FORMAT}; {}",
                if format > SNAPSHOT_FORMAT { "upgrade this node" } else { "no release has that" }
            ));
        }
        let mut number = || snapshot.try_get_u64_le().map_err(short);
        let start = Offset(number()?);
        let (op, through, tombstone_ms) = (OpNumber(number()?), OpNumber(number()?), number()?);
        let order = (op > OpNumber(0)).then_some(Order { op, through, tombstone_ms });
        let gaps = (0..number()?).map(|_| Ok(Offset(number()?)..Offset(number()?)));
        let gaps = gaps.collect::<Result<_, String>>()?;
        let gap_end = Offset(number()?);
        let history = PartitionHistory::decode_length_delimited(&mut snapshot)
            .map_err(|error| format!("its snapshot is malformed: {error}"))?;
        let history =
            (history != PartitionHistory::default()).then(|| History::from_wire(history).into());
        let transactions = Transactions::decode(&mut snapshot).map_err(short)?;
        let has_any =
            transactions.open().next().is_some() || transactions.aborted.end() > Offset(0);
        let transactions = has_any.then(|| transactions.into());
        let producers = Producers::decode(snapshot).map_err(short)?;
        Ok(Self {
            producers,
            gaps,
            gap_end,
            start,
            order,
            transactions,
            history,
            ..Self::default()
        })
    }
}
