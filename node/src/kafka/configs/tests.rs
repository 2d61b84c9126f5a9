use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use stamplog_vsr::Durability;

use super::table::CONFIGS;
use super::topic::{Configs, Edit, Facts};
use crate::machine::{Notes, TopicSettings};

const FACTS: Facts = Facts {
    replicas: 3,
    durability: Durability::Replicated,
    max_record_bytes: 8 << 20,
    sync_interval_ms: 1000,
};

fn pairs(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split_whitespace().map(|pair| pair.split_once('=').unwrap())
}

fn created(text: &str) -> Result<Configs, String> {
    Configs::new(pairs(text), FACTS)
}

fn set(configs: &Configs, text: &str) -> Result<Configs, String> {
    configs.altered(pairs(text).map(|(name, text)| (name, Edit::Set(text))), false)
}

#[test]
fn the_defaults_that_are_shown_are_those_that_hold() {
    let none = Configs::of(&TopicSettings::default(), Notes::new(), FACTS);
    assert_eq!(none.set, Notes::new());
    let defaults: Vec<_> =
        CONFIGS.iter().filter_map(|it| Some((it.name, FACTS.default_of(it)?))).collect();
    let all = Configs::new(defaults.iter().map(|(name, text)| (*name, &**text)), FACTS).unwrap();
    assert_eq!(all.settings(), TopicSettings { max_batch_bytes: Some(8 << 20), ..none.settings() });
    assert_eq!(all.facts.durability, Durability::Replicated);
    assert!(defaults.iter().all(|(name, text)| all.set[*name] == *text));
}

#[test]
fn retention_lies_dormant_until_the_policy_deletes() {
    let compact = created("cleanup.policy=compact retention.ms=5 retention.bytes=0").unwrap();
    assert_eq!(compact.settings(), TopicSettings { compact: true, ..Default::default() });
    assert_eq!(Configs::of(&compact.settings(), compact.set.clone(), FACTS), compact);

    let both =
        compact.altered([("cleanup.policy", Edit::Append("delete, compact"))], false).unwrap();
    assert_eq!(both.value("cleanup.policy"), "compact,delete");
    assert_eq!((both.settings().retention_ms, both.settings().retention_bytes), (Some(5), Some(1)));
    let neither = both.altered([("cleanup.policy", Edit::Subtract("delete,compact"))], false);
    assert_eq!(neither.unwrap().settings(), TopicSettings::default());
}

#[test]
fn the_other_protocol_never_wakes_a_dormant_limit() {
    let compact = created("cleanup.policy=compact retention.ms=5 retention.bytes=9").unwrap();
    let sized = TopicSettings { retention_bytes: Some(7), ..compact.settings() };
    let shown = Configs::of(&sized, compact.set, FACTS);
    assert_eq!(shown, created("cleanup.policy=compact,delete retention.bytes=7").unwrap());

    let unlimited = TopicSettings { compact: true, ..Default::default() };
    let shown = Configs::of(&unlimited, created("retention.ms=5").unwrap().set, FACTS);
    assert_eq!(shown, created("cleanup.policy=compact").unwrap());
}

#[test]
fn early_syncs_make_a_new_topic_persisted_and_are_refused_on_another() {
    let replicated = created("flush.ms=1000").unwrap();
    assert_eq!(replicated.facts.durability, Durability::Replicated);
    for early in ["flush.messages=1", "flush.messages=5000", "flush.ms=999"] {
        let persisted = created(early).unwrap();
        assert_eq!(persisted.value("durability"), "persisted");
        assert!(set(&persisted, "flush.ms=0 durability=Persisted").is_ok());
        assert_eq!(persisted.altered([], true).unwrap().value("durability"), "persisted");
        assert!(persisted.altered([("durability", Edit::Delete)], false).is_err());
        assert!(set(&replicated, early).unwrap_err().contains("durability=persisted"));
        assert!(created(&format!("{early} durability=replicated")).is_err());
    }
}

#[test]
fn each_refusal_names_its_config() {
    for given in [
        "retention.hours=1",
        "retention.ms=-2",
        "retention.ms=1h",
        "segment.bytes=1023",
        "segment.bytes=2147483648",
        "cleanup.policy=compact,shred",
        "min.cleanable.dirty.ratio=NaN",
        "preallocate=yes",
        "compression.type=brotli",
        "leader.replication.throttled.replicas=0:1,*",
        "min.insync.replicas=3",
        "remote.storage.enable=TRUE",
        "min.compaction.lag.ms=2 max.compaction.lag.ms=1",
        "durability=persisted",
    ] {
        let why = set(&created("").unwrap(), given).unwrap_err();
        assert!(why.contains(pairs(given).next().unwrap().0), "{given}: {why}");
    }
    let alone = Facts { replicas: 1, ..FACTS };
    assert!(Configs::new(pairs("min.insync.replicas=2"), alone).is_ok());
}

fn edits() -> impl Strategy<Value = Vec<(&'static str, u8, String)>> {
    let names: Vec<_> = CONFIGS.iter().chain(&CONFIGS[..10]).map(|config| config.name).collect();
    let text = "-?[0-9]{1,4}|[0-9]{19}|(compact|delete|,| ){0,3}|LogAppendTime|true|0:1|\\PC{0,3}";
    vec((prop_oneof![Just("cleanup.policy"), select(names)], 0..6u8, text), 0..40)
}

/// Carries out those that are not refused, one at a time.
fn play(mut configs: Configs, edits: &[(&str, u8, String)]) -> Configs {
    for (name, how, text) in edits {
        let ways = [Edit::Delete, Edit::Append(text), Edit::Subtract(text)];
        let edit = ways.get(usize::from(*how)).copied().unwrap_or(Edit::Set(text));
        configs = configs.altered([(*name, edit)], false).unwrap_or(configs);
    }
    configs
}

fn any_settings() -> impl Strategy<Value = TopicSettings> {
    let limit = || option::of(1..4u64);
    let sizes = (select(&[1024, 256 << 20, 2 << 30][..]), limit(), limit(), limit());
    (sizes, any::<[bool; 2]>(), [0..3u64, 0..3u64, 0..3u64]).prop_map(|(sizes, flags, times)| {
        TopicSettings {
            segment_bytes: sizes.0,
            retention_ms: sizes.1,
            retention_bytes: sizes.2,
            max_batch_bytes: sizes.3,
            compact: flags[0],
            log_append_time: flags[1],
            tombstone_ms: times[0],
            compaction_delay_ms: times[1],
            compaction_min_age_ms: times[2],
            ..TopicSettings::default()
        }
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn what_is_accepted_suits_the_catalog_and_reads_back(edits in edits()) {
        let configs = play(created("").unwrap(), &edits);
        let settings = configs.settings();
        prop_assert_eq!(TopicSettings::default().altered(Some(settings.to_wire())), Ok(settings));
        prop_assert_eq!(&Configs::of(&settings, configs.set.clone(), FACTS), &configs);
        if !configs.value("cleanup.policy").contains("delete") {
            prop_assert_eq!((settings.retention_ms, settings.retention_bytes), (None, None));
        }
    }

    #[test]
    fn any_settings_are_shown_truly_and_can_be_sent_back(edits in edits(), settings in any_settings()) {
        let shown = Configs::of(&settings, play(created("").unwrap(), &edits).set, FACTS);
        prop_assert_eq!(shown.settings(), settings);
        let all = shown.set.iter().map(|(name, text)| (&**name, Edit::Set(text)));
        prop_assert_eq!(shown.altered(all, true), Ok(shown.clone()));
    }
}
