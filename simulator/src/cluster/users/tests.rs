use super::Verdict::{Denied, Served, Unauthenticated};
use super::*;

fn at(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// A permitted user and its token, which were acknowledged at 2 s.
fn with_token() -> (Users, Credential) {
    let mut users = Users::default();
    let account = users.add_account("ann".into());
    let token = users.add_credential(&account, Some("ci".into()));
    let changes = [(account.exists, true), (account.is_permitted, true), (token, true)];
    users.on_sent(&changes);
    users.on_acknowledged(&changes, at(2));
    let credential = users.credentials[0].clone();
    (users, credential)
}

fn remove(users: &mut Users, fact: Fact, seconds: u64) {
    users.on_sent(&[(fact, false)]);
    users.on_acknowledged(&[(fact, false)], at(seconds));
}

fn allowed(users: &Users, credential: &Credential, seconds: u64) -> Vec<Verdict> {
    let is_allowed =
        |it: &Verdict| users.judge(0, credential, *it, at(seconds), at(seconds)).is_ok();
    [Served, Denied, Unauthenticated].into_iter().filter(is_allowed).collect()
}

#[test]
fn a_credential_counts_at_once_and_a_permission_after_the_lease() {
    let (users, token) = with_token();
    assert_eq!(allowed(&users, &token, 2), [Served, Denied, Unauthenticated]);
    assert_eq!(allowed(&users, &token, 3), [Served, Denied]);
    assert_eq!(allowed(&users, &token, 11), [Served]);
}

#[test]
fn a_removal_counts_after_the_lease() {
    let (mut users, token) = with_token();
    remove(&mut users, token.account.is_permitted, 20);
    assert_eq!(allowed(&users, &token, 28), [Served, Denied]);
    assert_eq!(allowed(&users, &token, 29), [Denied]);
    remove(&mut users, token.is_valid, 30);
    assert_eq!(allowed(&users, &token, 38), [Denied, Unauthenticated]);
    assert_eq!(allowed(&users, &token, 39), [Unauthenticated]);
}

#[test]
fn a_change_of_unknown_outcome_stays_in_doubt_and_a_failed_one_does_not() {
    let (mut users, token) = with_token();
    let removal = [(token.is_valid, false)];
    users.on_sent(&removal);
    assert_eq!(allowed(&users, &token, 100), [Served, Unauthenticated]);
    users.on_failed(&removal);
    assert_eq!(allowed(&users, &token, 100), [Served]);
}

#[test]
fn a_listing_has_just_what_was_acknowledged() {
    let (mut users, token) = with_token();
    let fits = |users: &Users, is_permitted, tokens: &[&str]| {
        let tokens = tokens.iter().map(|&name| name.into()).collect();
        users.judge_listed("ann", Some(&Listed { is_permitted, tokens }), at(9)).is_ok()
    };
    assert!(fits(&users, true, &["ci"]) && users.judge_listed("ann", None, at(9)).is_err());
    assert!(!fits(&users, false, &["ci"]) && !fits(&users, true, &[]));
    assert!(!fits(&users, true, &["ci", "other"]));
    remove(&mut users, token.is_valid, 5);
    assert!(fits(&users, true, &[]) && !fits(&users, true, &["ci"]));
    remove(&mut users, token.account.exists, 6);
    assert!(!fits(&users, true, &[]) && users.judge_listed("ann", None, at(9)).is_ok());
}
