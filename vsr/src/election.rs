//! Who may lead, given what a set of replicas says about their logs.
//!
//! Pre-votes and votes are judged by the same function, so a view is only tried if it can start.

use std::collections::BTreeMap;

use crate::planted::Bug;
use crate::{
    Configuration, Durability, Incarnation, MAX_REPLICAS, NodeId, Offset, OpNumber, Quorums,
    Standing, Suspicion, View, Waiver,
};

pub(crate) type Standings = BTreeMap<NodeId, Standing>;

/// When wiped disks took the ceilings with them, offsets go on from this many for each wipe.
const WIPE_STRIDE: u64 = 1 << 40;
/// The least that is skipped then. It is far below a stride, or a few elections that are repeated
/// after one wipe would use up the offsets that the next wipe starts from.
const MIN_WIPE_GAP: u64 = 1 << 32;

/// Each set of survivors has a part of a stride to itself. If one set is lost in turn, and the
/// operator goes on with another that knows nothing of it, no offset is used twice. Sets that differ
/// only in observers after the sixth member share a part.
fn place_in_stride(configuration: &Configuration, waiver: Waiver) -> u64 {
    let bits = configuration.nodes().len().clamp(MAX_REPLICAS, MAX_REPLICAS + 1);
    waiver.excused % (1 << bits) * (WIPE_STRIDE >> bits)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// Too few trusted replicas have spoken, and not all replicas.
    TooFew,
    /// Each of these has a log as good as those of a trusted quorum, so it holds every commit.
    Quorum(Vec<NodeId>),
    /// There is no trusted quorum, but all replicas have spoken, and these have the best log.
    AllReplicas(Vec<NodeId>),
    /// A quorum has lost synced entries, and the others hold entries that may have been replaced.
    InDoubt,
}

fn rank(standing: &Standing) -> (View, OpNumber) {
    if Bug::LongestLog.is_planted() {
        return (View(0), standing.head);
    }
    (standing.rank_view, standing.head)
}

fn those(standings: &Standings, test: impl Fn(&Standing) -> bool) -> Vec<NodeId> {
    standings.iter().filter(|(_, standing)| test(standing)).map(|(&node, _)| node).collect()
}

fn is_wiped(standing: &Standing) -> bool {
    standing.suspicion == Some(Suspicion::Wiped)
}

/// Whether the operator has overruled these replicas, and no view has started since.
fn is_overruled(waiver: Waiver, standings: &Standings) -> bool {
    standings.values().any(|s| s.suspicion == Some(Suspicion::Overruled))
        && standings.values().all(|s| s.log_view < waiver.view)
}

/// `standings` are those of members that are not excused.
pub(crate) fn judge(
    configuration: &Configuration,
    waiver: Waiver,
    standings: &Standings,
) -> Verdict {
    let quorums = Quorums::new(configuration, waiver);
    let set = |test: &dyn Fn(&Standing) -> bool| configuration.set_of(those(standings, test));
    let trusted = |s: &Standing| s.suspicion.is_none() || Bug::SuspectVotes.is_planted();
    if quorums.is_met(set(&trusted)) {
        let mut candidates = those(standings, |candidate| {
            trusted(candidate) && quorums.is_met(set(&|s| trusted(s) && rank(s) <= rank(candidate)))
        });
        candidates.retain(|&node| configuration.set_of([node]) & quorums.voters() != 0);
        return Verdict::Quorum(candidates);
    }
    // Those who do not vote may hold the last copy of a commit, and may have shown it.
    if set(&|_| true) != quorums.all() {
        return Verdict::TooFew;
    }

    let longest = standings.values().map(|s| s.head).max().expect("a group has replicas");
    if is_overruled(waiver, standings) {
        // No replica may be asked to give up what it knows to be committed.
        let certain = standings.values().map(|s| s.certain).max().expect("a group has replicas");
        let fit = |s: &Standing| {
            if certain == longest { s.certain == longest } else { s.head >= certain }
        };
        let best = standings.values().filter(|s| fit(s)).map(rank).max();
        return Verdict::AllReplicas(those(standings, |s| fit(s) && Some(rank(s)) == best));
    }
    // Excused replicas may know of commits that every voter has lost, and have no say.
    let has_lost =
        |s: &Standing| matches!(s.suspicion, Some(Suspicion::Damaged | Suspicion::Wiped));
    if waiver.is_open() && standings.values().all(has_lost) {
        return Verdict::InDoubt;
    }

    let best = standings.values().map(rank).max().expect("a group has replicas");
    if !quorums.may_hide_commit(set(&|s| is_wiped(s) || s.log_view > best.0)) {
        return Verdict::AllReplicas(those(standings, |s| rank(s) == best));
    }
    // A later view, whose entries are all gone, may have committed other records at the offsets
    // of the best log's uncommitted tail. Readers may have seen them, so that tail must not be
    // served; nor is it ours to throw away, since it may hold acknowledged records.
    match those(standings, |s| s.certain == longest) {
        certain if certain.is_empty() => Verdict::InDoubt,
        certain => Verdict::AllReplicas(certain),
    }
}

/// The first view after `view` that one of `candidates` may lead, a willing one if there is any.
/// One that reaches no quorum is never chosen: with the best log, it would be chosen for ever.
pub(crate) fn next_view(
    configuration: &Configuration,
    standings: &Standings,
    candidates: &[NodeId],
    view: View,
) -> Option<View> {
    let turn = |node: &NodeId| (!standings[node].willing, configuration.next_view_of(*node, view));
    candidates.iter().filter(|node| standings[node].connected).map(turn).min().map(|(_, view)| view)
}

/// After all replicas have voted: the offset to skip to, if acknowledged records may lie between
/// `end`, where the best log ends, and it.
pub(crate) fn gap_end(
    configuration: &Configuration,
    waiver: Waiver,
    durability: Durability,
    standings: &Standings,
    incarnations: &[Incarnation],
    end: Offset,
) -> Option<Offset> {
    let quorums = Quorums::new(configuration, waiver);
    let set = |test: &dyn Fn(&Standing) -> bool| configuration.set_of(those(standings, test));
    let suspects = || standings.values().filter(|s| s.suspicion.is_some());
    // A power cut tears only unsynced entries, which a `persisted` replica never acknowledges.
    let only_torn = set(&|s| s.suspicion > Some(Suspicion::Tail)) & quorums.voters() == 0;
    let harmless = durability == Durability::Persisted && only_torn;
    let overruled = is_overruled(waiver, standings);
    if !overruled && (!quorums.may_hide_commit(set(&|s| s.suspicion.is_some())) || harmless) {
        return None;
    }
    let mut bound = suspects().map(|s| s.ceiling).max()?;
    if overruled || quorums.may_hide_commit(set(&is_wiped)) {
        // Nobody remembers how far the log went, or even that an earlier gap was made. The number
        // of wipes is what still only rises, and a node that is given up counts as wiped.
        let wipes = incarnations.iter().map(|incarnation| incarnation.0.saturating_sub(1));
        let wipes = wipes.fold(configuration.past_wipes(), u64::saturating_add);
        let start = wipes.min(1 << 20) * WIPE_STRIDE + place_in_stride(configuration, waiver);
        bound = Offset(start.max(bound.max(end).0 + MIN_WIPE_GAP));
    }
    (bound > end && !Bug::NoGap.is_planted()).then_some(bound)
}
