use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use stamplog_proto::peer::{CreateStream, DeleteStream};
use stamplog_proto::v1;
use stamplog_vsr::{Incarnation, NodeId};

use super::*;

mod members;

fn placed(nodes: &[u32], incarnation: u64) -> Vec<Placement> {
    nodes.iter().map(|&node| Placement { node, incarnation }).collect()
}

fn creation(name: &str, partitions: u32, replicas: u32, nodes: &[u32]) -> Change {
    let (name, nodes) = (name.into(), placed(nodes, 1));
    Change::CreateTopic(CreateTopic { name, partitions, replicas, nodes, ..Default::default() })
}

fn alteration(name: &str, partitions: Option<u32>, settings: v1::TopicSettings) -> Change {
    let (name, nodes) = (name.into(), placed(&[0, 1, 2, 3], 2));
    Change::AlterTopic(AlterTopic {
        name,
        partitions,
        settings: Some(settings),
        nodes,
        ..Default::default()
    })
}

fn deletion(name: &str) -> Change {
    Change::DeleteTopic(DeleteTopic { name: name.into(), id: None })
}

fn new_stream(name: &str) -> Change {
    Change::CreateStream(CreateStream { name: name.into() })
}

fn stream_deletion(name: &str, force: bool) -> Change {
    Change::DeleteStream(DeleteStream { name: name.into(), force })
}

impl Catalog {
    fn next(&self, offsets: u64) -> Position {
        Position { op: self.applied().next(), end_offset: Offset(self.end_offset() + offsets) }
    }

    fn request(&mut self, request_id: u64, change: Change) -> Outcome {
        self.apply(self.next(1), Command { format: 1, request_id, change: Some(change) });
        self.outcome(request_id).unwrap().clone()
    }

    fn run(&mut self, change: Change) -> Result<Changed, ErrorCode> {
        self.request(1000 + self.end_offset(), change).map_err(|error| error.code())
    }

    fn topic(&mut self, change: Change) -> Arc<Topic> {
        let id = self.run(change).unwrap().topic.unwrap().id;
        self.with_id(id).unwrap().clone()
    }

    fn lose(&mut self, offsets: u64) {
        let next = self.next(offsets);
        self.skip(next, self.applied.end_offset..next.end_offset);
    }
}

#[test]
fn the_topics_that_were_made_altered_or_deleted_count_as_changed() {
    let mut catalog = Catalog::default();
    let [a, _, c, d] =
        ["a", "b", "c", "d"].map(|name| catalog.topic(creation(name, 1, 1, &[0])).id);
    let before = catalog.clone();
    assert!(catalog.changed_since(&before).is_empty());

    catalog.run(deletion("a")).unwrap();
    catalog.run(alteration("c", Some(2), v1::TopicSettings::default())).unwrap();
    catalog.run(deletion("d")).unwrap();
    assert_eq!(catalog.changed_since(&before), [a, c, d]);
    let e = catalog.topic(creation("e", 1, 1, &[0])).id;
    assert_eq!(catalog.changed_since(&before), [a, c, d, e]);
}

#[test]
fn primaries_spread_across_topics_as_well_as_partitions() {
    let mut catalog = Catalog::default();
    let mut primaries = Vec::new();
    for (name, partitions) in [("a", 1), ("b", 1), ("c", 4)] {
        let topic = catalog.topic(creation(name, partitions, 3, &[0, 1, 2]));
        primaries.extend((0..partitions).map(|p| topic.configuration(p).nodes()[0].0));
    }
    assert_eq!(primaries, [0, 1, 2, 0, 1, 2]);
}

#[test]
fn a_rehearsal_foretells_the_topic_or_the_refusal() {
    let mut catalog = Catalog::default();
    let grow = |name, count| alteration(name, Some(count), Default::default());
    for (change, succeeds) in [
        (creation("t", 2, 3, &[0, 1, 2]), true),
        (creation("t", 1, 1, &[0]), false),
        (creation("u", 1, 3, &[0, 1, 2]), true),
        (grow("t", 5), true),
        (grow("t", 5), true),
        (grow("t", 4), false),
        (grow("none", 4), false),
    ] {
        let foretold = match &change {
            Change::CreateTopic(create) => catalog.rehearse_creation(create),
            Change::AlterTopic(alter) => catalog.rehearse_alteration(alter),
            _ => unreachable!(),
        };
        assert_eq!(foretold.is_ok(), succeeds, "{change:?}");
        match foretold {
            Ok(topic) => assert_eq!(*catalog.topic(change), topic),
            Err(error) => assert_eq!(catalog.run(change), Err(error.code())),
        }
    }
}

#[test]
fn a_late_retry_of_a_deletion_spares_the_next_topic_of_that_name() {
    let mut catalog = Catalog::default();
    let first = catalog.topic(creation("t", 1, 1, &[0]));
    catalog.request(2, deletion("t")).unwrap();
    let second = catalog.topic(creation("t", 1, 1, &[0]));

    assert_eq!(catalog.request(2, deletion("t")).unwrap().topic.unwrap().id, first.id);
    assert!(catalog.is_deleted(first.id) && catalog.with_id(second.id).is_ok());
}

#[test]
fn an_id_in_a_gap_or_beyond_the_log_is_not_deleted() {
    let mut catalog = Catalog::default();
    catalog.topic(creation("t", 1, 1, &[0]));
    catalog.run(deletion("t")).unwrap();
    catalog.lose(3);
    catalog.topic(creation("t", 1, 1, &[0]));
    catalog.run(deletion("t")).unwrap();

    assert!((0..10).filter(|&id| catalog.is_deleted(id)).eq([1, 2, 6, 7]));
    assert!((0..10).filter(|&id| catalog.is_stream_deleted(id)).eq([1, 2, 6, 7]));
}

#[test]
fn a_stream_takes_its_own_topics_along_and_only_by_force() {
    let mut catalog = Catalog::default();
    assert_eq!(catalog.run(creation("dev/t", 1, 1, &[0])), Err(ErrorCode::UnknownStream));
    let dev = catalog.run(new_stream("dev")).unwrap().stream.unwrap();
    assert_eq!(catalog.run(new_stream("dev")), Err(ErrorCode::StreamExists));
    let inside = catalog.topic(creation("dev/t", 1, 1, &[0]));
    let outside = catalog.topic(creation("t", 1, 1, &[0]));

    assert_eq!(catalog.run(stream_deletion("dev", false)), Err(ErrorCode::StreamNotEmpty));
    assert_eq!(catalog.run(stream_deletion("default", true)), Err(ErrorCode::InvalidArgument));
    assert!(!catalog.is_stream_deleted(dev.id));
    catalog.run(stream_deletion("dev", true)).unwrap();
    catalog.run(new_stream("dev")).unwrap();

    assert!(catalog.is_stream_deleted(dev.id) && catalog.is_deleted(inside.id));
    assert!(catalog.topics().eq([&outside]));
}

#[test]
fn added_partitions_have_their_own_placement_and_move_no_others() {
    let mut catalog = Catalog::default();
    let before = catalog.topic(creation("t", 3, 2, &[0, 1, 2]));
    let after = catalog.topic(alteration("t", Some(5), Default::default()));

    assert!((0..3).all(|p| after.configuration(p) == before.configuration(p)));
    assert_eq!(after.configuration(3).nodes(), [NodeId(3), NodeId(0)]);
    let names_second = |cohort: &Cohort| cohort.was_created_on(NodeId(0), Incarnation(2));
    assert!(after.cohorts.iter().map(names_second).eq([false, true]));
}

#[test]
fn an_alteration_changes_what_it_names_or_nothing() {
    let mut catalog = Catalog::default();
    let none = v1::TopicSettings::default();
    catalog.topic(creation("t", 2, 1, &[0]));
    let first = v1::TopicSettings { retention_ms: Some(5), retention_bytes: Some(7), ..none };
    catalog.topic(alteration("t", None, first));

    let compact = v1::TopicSettings { compact: Some(true), ..none };
    let zero = v1::TopicSettings { retention_ms: Some(0), ..compact };
    for refused in [alteration("t", Some(1), compact), alteration("t", Some(3), zero)] {
        assert_eq!(catalog.run(refused), Err(ErrorCode::InvalidArgument));
    }
    let unlimited = v1::TopicSettings { retention_ms: Some(-1), ..none };
    let topic = catalog.topic(alteration("t", None, unlimited));
    let expected = TopicSettings { retention_bytes: Some(7), ..Default::default() };
    assert_eq!((topic.partitions, topic.settings), (2, expected));
}

fn annotation(name: &str, version: Option<u64>, text: &str) -> Change {
    let notes = Some(notes_to_wire([("note".into(), text.into())].into()));
    Change::AlterTopic(AlterTopic { name: name.into(), notes, version, ..Default::default() })
}

fn assignment(name: &str, partitions: u32, replicas: u32, nodes: &[u32]) -> Change {
    let Change::CreateTopic(create) = creation(name, partitions, replicas, nodes) else { panic!() };
    Change::CreateTopic(CreateTopic { assigned: true, ..create })
}

#[test]
fn notes_are_bounded_and_outlast_other_alterations() {
    let mut catalog = Catalog::default();
    catalog.topic(creation("t", 1, 1, &[0]));
    catalog.topic(annotation("t", None, "kept"));
    let long = "x".repeat(4096);
    assert_eq!(catalog.run(annotation("t", None, &long)), Err(ErrorCode::InvalidArgument));
    assert_eq!(catalog.topic(alteration("t", Some(2), Default::default())).notes["note"], "kept");
}

#[test]
fn an_alteration_of_one_version_spares_later_ones_and_later_topics() {
    let mut catalog = Catalog::default();
    let first = catalog.topic(creation("t", 1, 1, &[0]));
    let second = catalog.topic(annotation("t", Some(first.version), "a"));
    assert_eq!(catalog.run(annotation("t", Some(first.version), "b")), Err(ErrorCode::Fenced));

    let by_id = Change::DeleteTopic(DeleteTopic { name: String::new(), id: Some(first.id) });
    catalog.run(by_id.clone()).unwrap();
    catalog.topic(creation("t", 1, 1, &[0]));
    assert_eq!(catalog.run(annotation("t", Some(second.version), "b")), Err(ErrorCode::Fenced));
    assert_eq!(catalog.run(by_id), Err(ErrorCode::UnknownTopic));
}

#[test]
fn assigned_partitions_are_where_they_were_put() {
    let mut catalog = Catalog::default();
    catalog.topic(creation("turns-the-rotation", 1, 1, &[0, 1, 2]));
    for nodes in [&[2, 0, 2][..], &[2, 0, 1, 1]] {
        assert_eq!(catalog.run(assignment("t", 2, 2, nodes)), Err(ErrorCode::InvalidArgument));
    }
    let topic = catalog.topic(assignment("t", 2, 2, &[2, 0, 2, 1]));
    assert_eq!(topic.configuration(0).nodes(), [NodeId(2), NodeId(0)]);
    assert_eq!(topic.configuration(1).nodes(), [NodeId(2), NodeId(1)]);
}

/// A request, or else a gap.
type Step = Option<(u64, Change)>;

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let (topic, stream) = ("(s/|z/)?[ab.]", "s|z|default|/");
    let settings = (option::of(-2..4i64), option::of(any::<bool>()), option::of(1023..1030u64))
        .prop_map(|(retention_ms, compact, segment_bytes)| v1::TopicSettings {
            retention_ms,
            compact,
            segment_bytes,
            ..Default::default()
        });
    let change = prop_oneof![
        4 => (topic, 0..4u32, 0..4u32, vec(0..9u32, 0..5))
            .prop_map(|(name, partitions, replicas, nodes)| creation(&name, partitions, replicas, &nodes)),
        3 => (topic, option::of(0..9u32), settings)
            .prop_map(|(name, partitions, settings)| alteration(&name, partitions, settings)),
        2 => (topic, 0..3u32, 0..3u32, vec(0..9u32, 0..5))
            .prop_map(|(name, partitions, replicas, nodes)| assignment(&name, partitions, replicas, &nodes)),
        1 => (topic, option::of(0..9u64), ".{0,3}")
            .prop_map(|(name, version, text)| annotation(&name, version, &text)),
        1 => topic.prop_map(|name| deletion(&name)),
        2 => stream.prop_map(|name| new_stream(&name)),
        1 => (stream, any::<bool>()).prop_map(|(name, force)| stream_deletion(&name, force)),
    ];
    vec(option::weighted(0.95, (0..200u64, change)), 0..40)
}

fn play(catalog: &mut Catalog, steps: &[Step]) {
    for step in steps.iter().cloned() {
        match step {
            Some((request, change)) => drop(catalog.request(request, change)),
            None => catalog.lose(5),
        }
    }
}

fn assert_usable(catalog: &Catalog) {
    assert_eq!(catalog.by_id.len(), catalog.by_name.len());
    for topic in catalog.topics() {
        assert!(!catalog.is_deleted(topic.id));
        assert_eq!(catalog.stream(topic.name.stream()).unwrap().id, topic.stream_id);
        for partition in 0..topic.partitions {
            assert_eq!(topic.configuration(partition).nodes().len(), topic.replicas as usize);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 128, ..Default::default() })]

    #[test]
    fn a_restored_catalog_goes_on_like_its_original(before in steps(), after in steps()) {
        let mut original = Catalog::default();
        play(&mut original, &before);
        let mut restored = Catalog::restore(&original.snapshot()).unwrap();
        prop_assert_eq!(&restored, &original);

        play(&mut original, &after);
        play(&mut restored, &after);
        prop_assert_eq!(&restored, &original);
        assert_usable(&original);
    }

    #[test]
    fn a_damaged_snapshot_is_refused_or_usable(steps in steps(), damage in vec(any::<(Index, u8)>(), 16)) {
        let mut catalog = Catalog::default();
        play(&mut catalog, &steps);
        // Their messages would take most of the damage.
        catalog.outcomes.clear();
        for (at, byte) in damage {
            let mut bytes = catalog.snapshot();
            *at.get_mut(&mut bytes) = byte;
            for bytes in [&bytes[..], &bytes[..at.index(bytes.len())]] {
                Catalog::restore(bytes).iter().for_each(assert_usable);
            }
        }
    }
}
