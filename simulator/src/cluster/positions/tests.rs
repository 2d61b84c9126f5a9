use super::*;

const EXPLICIT: Commits = Commits::Explicit { moves: false };

fn assign(all: &mut Positions, start: Option<u64>) -> usize {
    let asked = all.tick();
    all.of("g", 0).on_assigned(asked, start)
}

fn commit(all: &mut Positions, own: usize, position: u64) -> Result<(), String> {
    let asked = all.tick();
    all.of("g", 0).on_offered(own, position);
    all.of("g", 0).on_committed(own, asked, position)
}

fn read(all: &mut Positions, position: Option<u64>) -> Result<(), String> {
    let asked = all.tick();
    all.of("g", 0).on_read(EXPLICIT, asked, position)
}

#[test]
fn a_report_is_of_a_commit_and_of_none_before_the_last_acknowledged() {
    let all = &mut Positions::default();
    let own = assign(all, None);
    commit(all, own, 3).unwrap();
    let early = all.tick();
    commit(all, own, 5).unwrap();
    all.of("g", 0).on_offered(own, 9);
    all.of("g", 0).on_read(EXPLICIT, early, Some(3)).unwrap();
    assert!(read(all, None).is_err() && read(all, Some(3)).is_err());
    assert!(read(all, Some(7)).unwrap_err().contains("no owner committed"));
    assert!(read(all, Some(5)).is_ok() && read(all, Some(9)).is_ok());
    assert!(read(all, Some(5)).is_err());
}

#[test]
fn a_former_owner_stores_nothing() {
    let all = &mut Positions::default();
    let former = assign(all, None);
    assign(all, None);
    assert!(commit(all, former, 4).unwrap_err().contains("from a former owner"));
    assert!(read(all, Some(4)).is_err());
}

#[test]
fn an_owner_that_hears_of_its_partition_late_is_not_taken_for_the_later_one() {
    let all = &mut Positions::default();
    let joined = all.tick();
    let own = assign(all, None);
    all.of("g", 0).on_assigned(joined, None);
    commit(all, own, 4).unwrap();
}

#[test]
fn a_new_owner_begins_at_the_last_commit_unless_there_was_a_seek() {
    let all = &mut Positions::default();
    let (joined, first) = (all.tick(), assign(all, None));
    commit(all, first, 5).unwrap();
    let second = all.of("g", 0).on_assigned(joined, Some(3));
    assert!(commit(all, second, 6).unwrap_err().contains("began at Some(3)"));
    let asked = all.tick();
    all.of("g", 0).on_moved(asked, Some(1));
    let third = assign(all, Some(1));
    assert!(commit(all, third, 2).is_ok() && commit(all, second, 7).is_err());
}

#[test]
fn auto_commit_delivers_no_record_twice() {
    let all = &mut Positions::default();
    let own = assign(all, None);
    all.of("g", 0).on_delivered(Commits::Auto, own, 0).unwrap();
    assert!(all.of("g", 0).on_delivered(Commits::Auto, own, 0).unwrap_err().contains("twice"));
}
