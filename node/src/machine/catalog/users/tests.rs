use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use stamplog_proto::peer::command::Change;
use stamplog_proto::peer::{Command, StoredPassword};
use stamplog_vsr::{Offset, OpNumber, Position};

use super::*;

fn apply(catalog: &mut Catalog, user_id: u64, step: Step) -> Result<u64, ErrorCode> {
    apply_by(catalog, None, user_id, step)
}

fn apply_by(
    catalog: &mut Catalog,
    author: Option<Author>,
    user_id: u64,
    step: Step,
) -> Result<u64, ErrorCode> {
    let at = catalog.end_offset() + 1;
    let secret = at.to_string().into();
    let change = Some(Change::User(UserChange { user_id, step: Some(step), author, secret }));
    let position = Position { op: OpNumber(at), end_offset: Offset(at) };
    catalog.apply(position, Command { format: 1, request_id: at, change });
    let outcome = catalog.outcome(at).unwrap().clone();
    outcome.map(|it| it.user_id.unwrap()).map_err(|error| error.code())
}

fn password(hash: &str) -> Option<StoredPassword> {
    Some(StoredPassword { hash: hash.into(), ..Default::default() })
}

fn user(name: &str, permissions: Vec<Permission>) -> StoredUser {
    let (name, home_stream, password) = (name.into(), "default".into(), password("hash"));
    StoredUser {
        name,
        home_stream,
        permissions,
        password,
        scram_iterations: 1,
        ..Default::default()
    }
}

fn token(name: &str, create_time_ms: i64, expire_time_ms: Option<i64>) -> Step {
    let (name, digest) = (name.into(), create_time_ms.to_string().into());
    Step::AddToken(StoredToken {
        name,
        digest,
        create_time_ms,
        expire_time_ms,
        ..Default::default()
    })
}

#[test]
fn of_two_first_administrators_only_one_is_made_and_it_replaces_a_namesake() {
    let catalog = &mut Catalog::default();
    let namesake = apply(catalog, 0, Step::Create(user("admin", Vec::new()))).unwrap();
    apply(catalog, namesake, token("old", 1, None)).unwrap();
    let first = || Step::CreateFirst(user("admin", vec![administration()]));
    assert_ne!(apply(catalog, 0, first()).unwrap(), namesake);
    assert_eq!(apply(catalog, 0, first()), Err(ErrorCode::UserExists));
    assert_eq!(catalog.users().token(b"1"), None);
}

#[test]
fn an_expired_token_makes_room_for_its_name() {
    let catalog = &mut Catalog::default();
    let id = apply(catalog, 0, Step::Create(user("ann", Vec::new()))).unwrap();
    apply(catalog, id, token("ci", 1, Some(10))).unwrap();
    assert_eq!(apply(catalog, id, token("ci", 9, None)), Err(ErrorCode::TokenExists));
    apply(catalog, id, token("ci", 10, None)).unwrap();
    assert_eq!(catalog.users().token(b"1"), None);
    assert_eq!(catalog.users().token(b"10").unwrap().0.id, id);
}

#[test]
fn a_change_that_was_under_way_when_its_login_or_its_right_ended_is_refused() {
    let catalog = &mut Catalog::default();
    apply(catalog, 0, Step::Create(user("admin", vec![administration()]))).unwrap();
    let id = apply(catalog, 0, Step::Create(user("ann", vec![administration()]))).unwrap();
    apply(catalog, id, token("stolen", 1, None)).unwrap();
    let by = |credential| Some(Author { user_id: id, credential, is_administrator: true });
    let thief = by(catalog.end_offset());
    apply_by(catalog, thief, id, token("spare", 2, None)).unwrap();

    apply(catalog, id, Step::RevokeToken("stolen".into())).unwrap();
    let late = apply_by(catalog, thief, id, token("late", 3, None));
    assert_eq!(late, Err(ErrorCode::Unauthenticated));

    let demotion = AlterUser { revoke: vec![administration()], ..Default::default() };
    apply(catalog, id, Step::Alter(demotion)).unwrap();
    let late = apply_by(catalog, by(id), 0, Step::Create(user("heir", vec![administration()])));
    assert_eq!(late, Err(ErrorCode::PermissionDenied));
}

#[test]
fn the_first_secret_stays() {
    let catalog = &mut Catalog::default();
    let unkeyed = catalog.users().keyed_hash(&[b"ann"]);
    apply(catalog, 0, Step::Create(user("ann", Vec::new()))).unwrap();
    let keyed = catalog.users().keyed_hash(&[b"ann"]);
    apply(catalog, 0, Step::Create(user("bob", Vec::new()))).unwrap();
    assert_ne!(keyed, unkeyed);
    assert_eq!(catalog.users().keyed_hash(&[b"ann"]), keyed);
}

#[test]
fn any_commands_keep_an_administrator_change_nothing_when_refused_and_survive_a_snapshot() {
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let mut pick = |count: usize| random.next_u64() as usize % count;
    let (catalog, mut refused) = (&mut Catalog::default(), 0);
    apply(catalog, 0, Step::CreateFirst(user("a", vec![administration()]))).unwrap();
    for time in 0..1500 {
        let before = catalog.users().clone();
        let ids: Vec<_> = before.all().map(|user| user.id).chain([0]).collect();
        let (name, some) = (["a", "b", "c", "?"][pick(4)], vec![administration(); pick(3)]);
        let step = match pick(8) {
            0 | 1 => Step::Create(user(name, some)),
            2 => Step::Delete(true),
            3 => Step::Alter(AlterUser { grant: some, ..Default::default() }),
            4 => Step::Alter(AlterUser { revoke: some, ..Default::default() }),
            5 => Step::Alter(AlterUser {
                password: password(["", "x"][pick(2)]),
                ..Default::default()
            }),
            6 => token(name, time - pick(9) as i64, [None, Some(time + 20)][pick(2)]),
            _ => Step::RevokeToken(name.into()),
        };
        if apply(catalog, ids[pick(ids.len())], step).is_err() {
            refused += 1;
            assert_eq!(*catalog.users(), before);
        }
        assert!(catalog.users().has_administrator());
        if time % 25 == 0 {
            assert_eq!(Catalog::restore(&catalog.snapshot()).unwrap(), *catalog);
        }
    }
    assert!((300..1200).contains(&refused), "{refused}");
}
