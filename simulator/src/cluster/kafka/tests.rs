//! Each promise about a Kafka group, kept and then broken.

use super::group::Caller;
use super::*;
use crate::cluster::positions::{Positions, Tick};

fn clock() -> impl FnMut() -> Tick {
    let mut positions = Positions::default();
    move || positions.tick()
}

fn caller(id: &str, generation: i32) -> Caller {
    Caller { id: id.into(), generation }
}

fn fails<T: std::fmt::Debug>(result: Result<T, String>, words: &str) {
    assert!(result.as_ref().is_err_and(|why| why.contains(words)), "{result:?}");
}

#[test]
fn a_generation_has_one_leader_and_never_falls_or_repeats() {
    let (mut group, mut tick) = (Group::default(), clock());
    let mut join = |id, generation, leader, ended| {
        group.on_joined((tick(), tick()), &caller(id, generation), leader, ended)
    };
    assert_eq!(join("static0-a", 2, "static0-a", None), Ok(()));
    assert_eq!(join("static0-b", 2, "static0-b", None), Ok(()));
    fails(join("static0-a", 2, "static0-a", None), "had a successor");
    fails(join("c", 2, "c", None), "has the leaders static0 and c");
    fails(join("c", 1, "c", None), "joined generation 1");
    fails(join("c", 2, "static0-b", Some(2)), "joined generation 2");
    assert!(group.is_fenced(&caller("static0-a", 2), tick()));
    assert!(group.is_fenced(&caller("static0-b", 1), tick()));
    assert!(!group.is_fenced(&caller("static0-b", 2), tick()));
}

#[test]
fn all_members_get_their_shares_of_one_proposal() {
    let (mut group, mut tick) = (Group::default(), clock());
    let [a, b] = ["a", "b"].map(|id| caller(id, 2));
    group.on_joined((tick(), tick()), &a, "a", None).unwrap();
    let [old, first, second] = [1, 2, 2].map(|g| group.propose(g, &["a".into(), "b".into()], 3));
    fails(group.on_synced(&a, &old[0]), "did not assign");
    fails(group.on_synced(&a, &first[1]), "did not assign");
    fails(group.on_synced(&a, ""), "did not assign");
    assert_eq!(group.on_synced(&a, &first[0]), Ok(vec![1]));
    fails(group.on_synced(&b, &second[1]), "unlike the others");
    assert_eq!(group.on_synced(&b, &first[1]), Ok(vec![0, 2]));
    group.on_working(&a);
    assert!(!group.has_settled(1) && !group.has_settled(2));
    group.on_working(&b);
    assert!(group.has_settled(2));
}

#[test]
fn a_position_is_the_latest_commit_that_was_not_fenced() {
    let (mut commits, mut tick) = (Commits::default(), clock());
    let [old, late, first] = [1, 2, 2].map(|g| commits.on_sent(tick(), 0, g, false));
    commits.on_stored(tick(), first).unwrap();
    let second = commits.on_sent(tick(), 0, 2, false);
    commits.on_stored(tick(), second).unwrap();
    let fenced = commits.on_sent(tick(), 0, 2, true);
    let mut fetch = |partition, position| commits.on_fetched((tick(), tick()), partition, position);
    assert_eq!(fetch(1, None), Ok(()));
    fails(fetch(1, Some(first)), "nobody committed");
    for position in [None, Some(old), Some(first)] {
        fails(fetch(0, position), "after 3 was stored");
    }
    assert_eq!(fetch(0, Some(second)), Ok(()));
    assert_eq!(fetch(0, Some(late)), Ok(()));
    fails(fetch(0, Some(fenced)), "though fenced");
    fails(commits.on_refused(late), "though fenced");
}
