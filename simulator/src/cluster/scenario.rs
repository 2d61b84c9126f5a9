//! Named scenarios: short scripts on the real cluster, which tell what happens as a story.
//!
//! Each checks its own expected result. All the checks of a seed apply as well.

mod bases;
mod compaction;
mod damage;
mod failover;
mod feed;
mod groups;
mod kafka;
mod links;
mod members;
mod memory;
mod redo;
mod resources;
mod retention;
mod script;
mod sleep;
#[cfg(test)]
mod tests;
mod topics;
mod transactions;
mod users;

use stamplog_client::Durability::{self, Persisted, Replicated};

use self::script::Script;
use super::control::Outcome;
use super::plan::Plan;
use super::simulate;
use crate::{Options, Report, TraceHash};

/// A script for `--scenario`.
#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    /// Its name.
    pub name: &'static str,
    /// What happens, and what is expected, in one line.
    pub about: &'static str,
    script: fn(&mut Script<'_>) -> Outcome,
    /// Changes what [`Plan::plain`] gives.
    tune: fn(&mut Plan),
    /// It runs once with each. If there are none, the seed chooses.
    durabilities: &'static [Durability],
}

const fn scenario(
    name: &'static str,
    script: fn(&mut Script<'_>) -> Outcome,
    about: &'static str,
) -> Scenario {
    Scenario { name, about, script, tune: |_| {}, durabilities: &[] }
}

/// All scenarios.
#[rustfmt::skip]
pub const SCENARIOS: &[Scenario] = &[
    scenario("view-change", failover::view_change, "The primary is killed; another takes over"),
    scenario("partition", failover::partition, "The primary is cut off; only the majority commits"),
    scenario("power-loss", memory::power_loss, "All nodes lose power; what each durability keeps")
        .with(&[Replicated, Persisted]),
    scenario("bit-rot", damage::bit_rot, "A replica rots and then leads; readers get the right bytes")
        .tuned(|plan| plan.settings.scrub_bytes_per_second = 0),
    scenario("wiped-disk", damage::wiped_disk, "A node returns with an empty disk; it refills"),
    scenario("lost-quorum", damage::lost_quorum, "Two of three nodes are gone for good; an operator goes on with the third")
        .with(&[Replicated, Persisted]),
    scenario("rot-everywhere", damage::rot_everywhere, "Every replica has other damage; all are repaired"),
    scenario("metadata-damage", damage::metadata, "A node's metadata rots; it deletes nothing"),
    scenario("deleted-segment", damage::deleted_segment, "Every node's open segment is deleted; each writes it again"),
    scenario("witness-power-cut", memory::witness_power_cut, "One holder of a record is away, the other loses power; the group waits")
        .with(&[Replicated]),
    scenario("witness-wiped", memory::witness_wiped, "The same, but the other is wiped"),
    scenario("witness-damaged", memory::witness_damaged, "The same, but its last entry rots")
        .tuned(memory::without_redo),
    scenario("witness-cut-short", memory::witness_cut_short, "The same, but its log is cut short")
        .tuned(memory::without_redo),
    scenario("unsynced-backup", memory::unsynced_backup, "A backup is killed before a sync, and later loses power; nothing is lost")
        .with(&[Persisted]),
    scenario("redo-cut", redo::cut_then_power_cut, "A replica cuts an entry and loses power; its redo log does not bring it back")
        .with(&[Persisted]),
    scenario("redo-rot", redo::rot, "A redo log rots in a power cut; its replica is suspect, and nothing is lost")
        .with(&[Persisted]),
    scenario("idle-suspect", memory::idle_suspect, "A suspect returns to an idle partition; it backs a later failover")
        .with(&[Replicated]),
    scenario("restarted-voter", memory::restarted_voter, "A voter restarts and meets the old primary; it keeps its view"),
    scenario("quiet-restart", memory::quiet_restart, "All nodes restart and nobody writes; readers reach the end"),
    scenario("flapping-primary", failover::flapping_primary, "The preferred node keeps failing; it leads again only once it stays up"),
    scenario("hung-shard", failover::hung_shard, "A shard hangs on a live node; its partition fails over"),
    scenario("interrupted-transfer", failover::interrupted_transfer, "A view change interrupts a state transfer; nothing is lost"),
    scenario("dead-successor", failover::dead_successor, "The next primary in turn is dead; it is skipped at once")
        .tuned(|plan| (plan.nodes, plan.replicas) = (5, 5)),
    scenario("lagging-successor", failover::lagging_successor, "The next primary in turn is far behind; it is skipped"),
    scenario("one-way", failover::one_way, "A node is deaf, and later mute; the rest keep committing"),
    scenario("sleeping-failover", sleep::failover, "A sleeping primary is killed, hangs or is paused; another takes over unasked")
        .tuned(sleep::soon),
    scenario("sleeping-mute", sleep::mute, "A sleeping primary answers but cannot connect; its backups wake")
        .tuned(sleep::soon),
    scenario("lost-reply", failover::lost_reply, "A reply is lost; the retry gets the first offset"),
    scenario("create-while-down", topics::create_while_down, "A topic is created while a node is down; it takes writes at once"),
    scenario("recreated-topic", topics::recreated, "A topic is deleted and created again; no old record shows"),
    scenario("kill-while-deleting", topics::kill_while_deleting, "All nodes are killed while 200 topics are deleted; the space is freed"),
    scenario("retention-empties", retention::empties, "Retention removes everything, and all are killed twice; offsets go on, and a retry is known")
        .tuned(retention::briefly),
    scenario("spent-seal", retention::spent_seal, "A large batch follows a segment that has only a seal; backups delete that segment too")
        .tuned(retention::briefly_in_small_segments),
    scenario("overtaken-reader", retention::overtaken_reader, "Retention overtakes readers; each gets the error or the reset that it asked for")
        .tuned(retention::little),
    scenario("future-record", retention::future_record, "A record is dated years ahead, and all nodes restart; it expires on time")
        .tuned(retention::briefly),
    scenario("left-behind", bases::left_behind, "A replica returns after retention has passed its log's end; it takes a peer's base")
        .tuned(retention::little),
    scenario("left-behind-compacted", bases::left_behind, "The same, with compacted records")
        .tuned(compaction::eagerly),
    scenario("hidden-need", bases::hidden_need, "A new view hides for a moment that a replica needs a base; it takes one all the same")
        .tuned(compaction::eagerly),
    scenario("hole-below-bases", bases::hole_below_bases, "A replica's damaged entry is gone from its peers, who lose power; the group comes back")
        .with(&[Replicated])
        .tuned(compaction::eagerly),
    scenario("snapshot-damage", bases::snapshot_damage, "One copy of a node's metadata snapshot rots, and then both; it deletes nothing")
        .tuned(|plan| plan.settings.snapshot_bytes = 200),
    scenario("cut-to-base", bases::cut_to_base, "A deposed controller cuts its log back to its snapshot; the spent segment goes")
        .tuned(|plan| plan.settings.snapshot_bytes = 1000),
    scenario("base-rot", bases::rot, "The bases of running replicas rot; the scrub has them written again or fetched")
        .tuned(compaction::eagerly),
    scenario("crash-in-compaction", compaction::crashes, "A lone node is killed or loses power all through a compaction; nothing is lost")
        .with(&[Persisted])
        .tuned(compaction::alone),
    scenario("late-compaction", compaction::late_backup, "A backup compacts later than its primary; its tombstones go too")
        .tuned(compaction::eagerly),
    scenario("recreated-positions", groups::recreated, "A topic is deleted and created again; no old position shows")
        .tuned(groups::consumers),
    scenario("coordinator-moves", groups::coordinator_moves, "The coordinator moves during commits and reports; nothing else does")
        .tuned(groups::consumers),
    scenario("dead-rebalance", groups::dead_rebalance, "All members die halfway through a rebalance; a newcomer is assigned")
        .tuned(groups::consumers),
    scenario("idle-group", groups::idle, "Two groups are idle for too long; only the empty one expires")
        .tuned(groups::short_memory),
    scenario("position-in-gap", groups::position_in_gap, "A position lies beyond a lost tail; the consumer is told of the gap")
        .with(&[Replicated])
        .tuned(groups::consumers),
    scenario("coordinator-snapshots", groups::snapshots, "A coordinator's log stays short; a replica catches up from a snapshot")
        .tuned(groups::small_snapshots),
    scenario("lost-coordinator", groups::lost_quorum, "An operator recovers a coordinator; its member joins again, and reads on")
        .tuned(groups::consumers),
    scenario("kafka-gap", kafka::gap, "A power cut takes a tail that Kafka's clients have seen; both notice, and go on")
        .with(&[Replicated]),
    scenario("kafka-stranded-node", kafka::stranded_node, "The node that Kafka's clients use loses its peers; they turn to the others"),
    scenario("kafka-cut-link", kafka::cut_link, "Each link is cut in turn; Kafka's clients reach all leaders from any node")
        .tuned(|plan| (plan.partitions, plan.has_consumers) = (3, true)),
    scenario("detour", links::detour, "A partition's primary loses the coordinator's; both go through a third node")
        .tuned(groups::consumers),
    scenario("kafka-group-stays", kafka::coordinator_moves, "A Kafka group's coordinator fails over twice; there is no rebalance")
        .tuned(groups::consumers),
    scenario("transaction-power-cut", transactions::power_cut, "All nodes lose power after a commit, and before one; no transaction is torn")
        .with(&[Replicated, Persisted])
        .tuned(groups::consumers),
    scenario("transaction-failovers", transactions::failovers, "Each node is killed while a transaction is open; readers wait, and it commits")
        .tuned(groups::consumers),
    scenario("transaction-zombies", transactions::zombies, "One producer falls silent and one is replaced; neither can commit")
        .tuned(groups::consumers),
    scenario("transaction-handover", transactions::handover, "A member leaves during its commit; its heir waits for the position")
        .tuned(groups::consumers),
    scenario("transaction-deposed", transactions::deposed, "A reader is replaced before its commit; the transaction is aborted")
        .tuned(groups::consumers),
    scenario("transaction-stop", transactions::stop, "A lone node stops while a commit waits; it exits, and the commit ends later")
        .tuned(|plan| (plan.nodes, plan.replicas, plan.has_consumers) = (1, 1, true)),
    scenario("transaction-orphan", transactions::orphan, "A coordinator loses an open transaction; its partitions abort it")
        .tuned(groups::consumers),
    scenario("revoked-while-cut-off", users::revoked_while_cut_off, "A token is revoked while a node is cut off; that node serves no user after its lease")
        .tuned(users::secured),
    scenario("users-snapshot", users::snapshot, "A node misses changes of users, and takes a snapshot; old credentials fail, and new ones work")
        .tuned(users::secured),
    scenario("scale-interrupted", feed::interrupted, "The controller dies with a partition closed; the next one opens its successors")
        .tuned(feed::elastic),
    scenario("scale-lost-reply", feed::lost_reply, "A partition is sealed while its answers are lost; no retry goes to its successors")
        .tuned(feed::elastic),
    scenario("store-outage", feed::outage, "The object store is down; writes go on, nothing is dropped, and the status says so")
        .tuned(feed::tiered),
    scenario("late-store-failure", feed::late_failure, "A call to the store fails after its primary has made way; the status forgets it")
        .tuned(feed::tiered),
    scenario("tiered-wipe", feed::wipe, "A tiered partition's replica is wiped; it copies only the local part")
        .tuned(feed::tiered),
    scenario("restore-interrupted", feed::restore, "Nodes die and the store fails during a restore; the copy is whole")
        .tuned(feed::tiered),
    scenario("grow-and-shrink", members::grow_and_shrink, "One node grows to five, one dies for good, and the first is removed; no write fails")
        .tuned(members::from_one),
    scenario("move-interrupted", members::interrupted, "The controller, and then every node, dies at each step of a move; it ends")
        .with(&[Persisted])
        .tuned(members::with_spare),
    scenario("newcomer-dies", members::newcomer_dies, "A replica's new node dies during the copy; writes go on, and another takes it")
        .tuned(members::with_spare),
    scenario("last-sound-replica", members::last_sound_replica, "A topic goes down to one replica, which has a hole; the other stays until that is repaired")
        .tuned(members::from_one),
    scenario("wiped-first-home", members::wiped_first_home, "A partition's once only node is wiped, and replays the metadata; it waits for the others")
        .tuned(members::from_one_slowly),
    scenario("recover-and-replace", members::recover_and_replace, "Two of three nodes are gone for good; the third goes on, and new nodes replace them")
        .tuned(members::with_spare),
    scenario("full-disk", resources::full_disk, "The disks fill; writes are refused until a topic is deleted"),
    scenario("no-descriptors", resources::no_descriptors, "File descriptors run out; writes fail and then resume"),
    scenario("crowded-files", resources::crowded_files, "More partitions are written than files may be open; the shards keep taking turns")
        .tuned(resources::few_open_files),
    scenario("back-pressure", resources::back_pressure, "A backup stalls, then the disks do; nothing piles up")
        .with(&[Persisted])
        .tuned(|plan| plan.settings.limits.window_bytes = 8 << 10),
];

impl Scenario {
    const fn with(self, durabilities: &'static [Durability]) -> Self {
        Self { durabilities, ..self }
    }

    const fn tuned(self, tune: fn(&mut Plan)) -> Self {
        Self { tune, ..self }
    }

    /// Runs it on this thread. The seed decides only the timing, and what a power cut keeps.
    pub fn run(&self, seed: u64, options: &Options) -> Report {
        let durabilities = match (options.durability, self.durabilities) {
            (Some(durability), _) => vec![durability],
            (None, []) => vec![if seed.is_multiple_of(2) { Replicated } else { Persisted }],
            (None, durabilities) => durabilities.to_vec(),
        };
        let runs: Vec<_> = durabilities.iter().map(|&d| self.run_with(seed, d, options)).collect();
        let compares = self.durabilities.len() > 1;
        let table = if compares { side_by_side(&durabilities, &runs) } else { Vec::new() };
        let mut report = runs.into_iter().map(|(report, _)| report).reduce(join).expect("it ran");
        report.story.extend(table.into_iter().filter(|_| report.ok));
        report
    }

    /// Also gives the reported gaps.
    fn run_with(&self, seed: u64, durability: Durability, options: &Options) -> (Report, String) {
        let mut plan = Plan::plain(seed, durability);
        (self.tune)(&mut plan);
        let partitions = match plan.partitions {
            1 => format!("one {durability} partition"),
            count => format!("{count} {durability} partitions"),
        };
        let mut story = vec![format!("{}: {} nodes, and {partitions}", self.name, plan.nodes)];
        let mut gaps = String::new();
        let report = simulate(plan, options, |cluster| {
            let mut script = Script::begin(cluster, &mut story)?;
            (self.script)(&mut script)?;
            let log = script.end()?;
            let ranges: Vec<_> = log.gaps.iter().map(|gap| format!("{gap:?}")).collect();
            gaps = if ranges.is_empty() { "none".into() } else { ranges.join(", ") };
            Ok(vec![log])
        });
        story.extend((self.durabilities.len() > 1).then(String::new));
        (Report { story, ..report }, gaps)
    }
}

fn side_by_side(durabilities: &[Durability], runs: &[(Report, String)]) -> Vec<String> {
    let row = |name: &str, cell: &dyn Fn(usize) -> String| {
        (0..runs.len()).fold(format!("{name:12}"), |row, run| format!("{row}  {:>16}", cell(run)))
    };
    vec![
        row("", &|run| durabilities[run].to_string()),
        row("acknowledged", &|run| runs[run].0.acked.to_string()),
        row("kept", &|run| (runs[run].0.acked - runs[run].0.lost).to_string()),
        row("lost", &|run| runs[run].0.lost.to_string()),
        row("reported gap", &|run| runs[run].1.clone()),
    ]
}

fn join(mut first: Report, second: Report) -> Report {
    let mut hash = TraceHash::default();
    hash.add((first.trace_hash + &second.trace_hash).as_bytes());
    first.trace_hash = hash.to_string();
    first.ok &= second.ok;
    first.acked += second.acked;
    first.lost += second.lost;
    first.view_changes += second.view_changes;
    for (sums, counters) in [(&mut first.faults, second.faults), (&mut first.paths, second.paths)] {
        counters.into_iter().for_each(|(name, count)| *sums.entry(name).or_default() += count);
    }
    first.setup = format!("{}; then {}", first.setup, second.setup);
    first.violations.extend(second.violations);
    first.timeline.extend(second.timeline);
    first.story.extend(second.story);
    first
}
