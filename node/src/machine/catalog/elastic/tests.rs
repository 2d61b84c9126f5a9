use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use stamplog_proto::peer::command::Change;
use stamplog_proto::peer::{Command, CreateTopic, Placement};
use stamplog_proto::v1::{ScaleBy, TopicSettings};
use stamplog_vsr::{Offset, OpNumber, Position};

use super::*;

const TOPIC: u64 = 1;

fn apply(catalog: &mut Catalog, change: Change) -> Outcome {
    let at = catalog.end_offset() + 1;
    let position = Position { op: OpNumber(at), end_offset: Offset(at) };
    catalog.apply(position, Command { format: 1, request_id: at, change: Some(change) });
    catalog.outcome(at).unwrap().clone()
}

fn nodes() -> Vec<Placement> {
    (0..3).map(|node| Placement { node, incarnation: 1 }).collect()
}

fn catalog(partitions: u32) -> Catalog {
    let settings = Some(TopicSettings {
        scale_by: Some(ScaleBy::Manual.into()),
        min_partitions: Some(2),
        max_partitions: Some(6),
        ..Default::default()
    });
    let (name, mut catalog) = ("clicks".into(), Catalog::default());
    let create = CreateTopic {
        name,
        partitions,
        replicas: 3,
        settings,
        nodes: nodes(),
        ..Default::default()
    };
    apply(&mut catalog, Change::CreateTopic(create)).unwrap();
    catalog
}

fn scale(catalog: &mut Catalog, step: Step) -> Outcome {
    apply(catalog, Change::Scale(Scale { topic_id: TOPIC, step: Some(step), nodes: nodes() }))
}

fn begin(parents: &[u32], cuts: &[u32]) -> Step {
    Step::Begin(BeginScale { parents: parents.into(), cuts: cuts.into(), ..Default::default() })
}

fn layout(catalog: &Catalog) -> Layout {
    catalog.with_id(TOPIC).unwrap().elastic_layout().unwrap().clone()
}

#[test]
fn successors_open_only_with_the_sealing_of_their_parents_and_a_late_repeat_changes_nothing() {
    let catalog = &mut catalog(3);
    let open =
        |catalog: &Catalog| Vec::from_iter(layout(catalog).ranges.open().iter().map(|it| it.0));
    assert!(scale(catalog, begin(&[0, 2], &[])).unwrap_err().message.contains("no neighbours"));
    let event = scale(catalog, begin(&[2, 1], &[])).unwrap().scale_event.unwrap();
    assert_eq!(
        (event.parents, event.children, open(catalog)),
        (vec![1, 2], vec![3], vec![0, 1, 2])
    );
    assert_eq!(scale(catalog, begin(&[0], &[7])).unwrap_err().code(), ErrorCode::Fenced);

    let finish = || Step::Finish(FinishScale { first_child: 3, end_offsets: vec![10, 20] });
    scale(catalog, finish()).unwrap();
    assert_eq!(open(catalog), [0, 3]);
    assert_eq!(layout(catalog).ranges.partitions[2].sealed_at(), Some(20));
    assert_eq!(scale(catalog, begin(&[0, 3], &[])).unwrap_err().code(), ErrorCode::LimitExceeded);
    scale(catalog, begin(&[0], &[7])).unwrap();
    assert_eq!(scale(catalog, finish()).unwrap_err().code(), ErrorCode::Fenced);
}

#[test]
fn any_commands_keep_the_ranges_tiled_and_within_their_bounds_and_survive_a_snapshot() {
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let mut pick = |count: u32| random.next_u32() % count;
    let (catalog, mut taken) = (&mut catalog(2), 0);
    for turn in 0..3000 {
        let before = layout(catalog);
        let (open, count) = (before.ranges.open(), before.ranges.partitions.len() as u32);
        let [(one, range), (other, _)] = [(); 2].map(|()| open[pick(open.len() as u32) as usize]);
        let step = match pick(6) {
            0 => begin(&[one], &even_cuts(range.low, range.high, 1 + pick(3))),
            1 => begin(&[pick(count + 1)], &[pick(SPACE), pick(SPACE)]),
            2 => begin(&[one, other], &[]),
            3 => Step::Remove(RemovePartition { partition: pick(count + 1), final_offset: 5 }),
            _ => Step::Finish(FinishScale {
                first_child: before.ranges.opened() - pick(4) / 3,
                end_offsets: vec![9; 1 + pick(2) as usize],
            }),
        };
        match scale(catalog, step) {
            Ok(_) => taken += 1,
            Err(_) => assert_eq!(layout(catalog), before),
        }
        let ranges = layout(catalog).ranges;
        assert!(ranges.is_valid(catalog.with_id(TOPIC).unwrap().partitions), "{ranges:?}");
        assert!((2..=6).contains(&ranges.open().len()), "{ranges:?}");
        if turn % 100 == 0 {
            assert_eq!(Catalog::restore(&catalog.snapshot()).unwrap(), *catalog);
        }
    }
    assert!((300..2000).contains(&taken), "{taken}");
}
