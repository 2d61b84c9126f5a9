//! What is known of the users at each moment, and so which answers a node may give them.
//!
//! A change takes effect between its request and its acknowledgement. One whose outcome is unknown
//! may do so at any later time, so it must be the last to its user.

#[cfg(test)]
mod tests;

use std::fmt;
use std::time::Duration;

/// For this long a node may go by users that it has confirmed with the controller.
pub(super) const LEASE: Duration = Duration::from_secs(8);
/// How long a node may delay the refusal of a login, to slow down guessing.
pub(super) const LONGEST_REFUSAL: Duration = Duration::from_secs(2);

/// Something that holds or does not: a user exists, a credential is valid, a permission stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Fact(usize);

#[derive(Clone, Copy)]
struct Change {
    holds: bool,
    acknowledged: Option<Duration>,
}

/// One life of a user. A later user of the same name has another.
#[derive(Clone)]
pub(super) struct Account {
    pub(super) name: String,
    pub(super) exists: Fact,
    /// It has a permission that lets it describe the workload's topic.
    pub(super) is_permitted: Fact,
}

/// A password or a token.
#[derive(Clone)]
pub(super) struct Credential {
    pub(super) account: Account,
    /// A token's name.
    pub(super) token: Option<String>,
    /// Unknown for a token whose creation was not acknowledged.
    pub(super) secret: Option<String>,
    pub(super) is_valid: Fact,
}

impl fmt::Display for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Fact(number), user) = (self.is_valid, &self.account.name);
        match &self.token {
            Some(name) => write!(f, "token {number} ({name}) of {user}"),
            None => write!(f, "password {number} of {user}"),
        }
    }
}

/// What a node made of a call about the workload's topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Served,
    Denied,
    Unauthenticated,
}

#[derive(Default)]
pub(super) struct Users {
    /// The changes of each fact, in their order. None holds at first.
    facts: Vec<Vec<Change>>,
    pub(super) accounts: Vec<Account>,
    pub(super) credentials: Vec<Credential>,
    /// The first promise that was broken over the budget.
    pub(super) doubt: Option<String>,
}

impl Users {
    fn add_fact(&mut self) -> Fact {
        self.facts.push(Vec::new());
        Fact(self.facts.len() - 1)
    }

    pub(super) fn add_account(&mut self, name: String) -> Account {
        let account = Account { name, exists: self.add_fact(), is_permitted: self.add_fact() };
        self.accounts.push(account.clone());
        account
    }

    pub(super) fn add_credential(&mut self, account: &Account, token: Option<String>) -> Fact {
        let (account, is_valid) = (account.clone(), self.add_fact());
        self.credentials.push(Credential { account, token, secret: None, is_valid });
        is_valid
    }

    pub(super) fn set_secret(&mut self, is_valid: Fact, secret: String) {
        let credential = self.credentials.iter_mut().find(|it| it.is_valid == is_valid);
        credential.expect("it is a credential's fact").secret = Some(secret);
    }

    /// The credentials that can be tried, oldest first.
    pub(super) fn known(&self) -> Vec<Credential> {
        self.credentials.iter().filter(|it| it.secret.is_some()).cloned().collect()
    }

    pub(super) fn on_sent(&mut self, changes: &[(Fact, bool)]) {
        for &(Fact(fact), holds) in changes {
            let changes = &mut self.facts[fact];
            assert!(changes.iter().all(|it| it.acknowledged.is_some()), "a change is in doubt");
            changes.push(Change { holds, acknowledged: None });
        }
    }

    pub(super) fn on_acknowledged(&mut self, changes: &[(Fact, bool)], now: Duration) {
        for &(Fact(fact), _) in changes {
            self.facts[fact].last_mut().expect("it was sent").acknowledged = Some(now);
        }
    }

    /// The request certainly had no effect.
    pub(super) fn on_failed(&mut self, changes: &[(Fact, bool)]) {
        for &(Fact(fact), _) in changes {
            self.facts[fact].pop();
        }
    }

    /// Whether `fact` may have been as `holds` says at some moment from `from` until now.
    pub(super) fn may_be(&self, Fact(fact): Fact, holds: bool, from: Duration) -> bool {
        let changes = &self.facts[fact];
        match changes.iter().rposition(|it| it.acknowledged.is_some_and(|at| at < from)) {
            Some(settled) => changes[settled..].iter().any(|it| it.holds == holds),
            None => !holds || changes.iter().any(|it| it.holds),
        }
    }

    /// Judges the answer to a call that `began`, and has ended `now`.
    pub(super) fn judge(
        &self,
        node: usize,
        credential: &Credential,
        verdict: Verdict,
        began: Duration,
        now: Duration,
    ) -> Result<(), String> {
        let (is_valid, is_permitted) = (credential.is_valid, credential.account.is_permitted);
        let leased = began.saturating_sub(LEASE + (now - began));
        let promise = match verdict {
            Verdict::Served | Verdict::Denied if !self.may_be(is_valid, true, leased) => {
                "a removed credential is refused after the lease"
            }
            Verdict::Served if !self.may_be(is_permitted, true, leased) => {
                "a revoked permission is denied after the lease"
            }
            Verdict::Denied if !self.may_be(is_permitted, false, leased) => {
                "a permission that has stood for the lease is honoured"
            }
            Verdict::Unauthenticated if !self.may_be(is_valid, false, began) => {
                "a valid credential is never called wrong"
            }
            _ => return Ok(()),
        };
        Err(format!(
            "{promise}: node {node} answers {verdict:?} to {credential}, sent at {began:?}"
        ))
    }

    /// Judges what a node has listed as `name`, in answer to a call that `began`.
    pub(super) fn judge_listed(
        &self,
        name: &str,
        listed: Option<&Listed>,
        began: Duration,
    ) -> Result<(), String> {
        let may_be = |fact, holds| self.may_be(fact, holds, began);
        // Several facts share a name if it was used again. At most one of them holds.
        let fits = |facts: Vec<Fact>, shows: bool| match shows {
            true => facts.into_iter().any(|fact| may_be(fact, true)),
            false => facts.into_iter().all(|fact| may_be(fact, false)),
        };
        let accounts = || self.accounts.iter().filter(|it| it.name == name);
        let credentials = || self.credentials.iter().filter(|it| it.account.name == name);
        let named = |token: Option<&String>| {
            credentials().filter(|it| it.token.as_ref() == token).map(|it| it.is_valid).collect()
        };
        let is_right = fits(accounts().map(|it| it.exists).collect(), listed.is_some())
            && listed.is_none_or(|Listed { is_permitted, tokens }| {
                let mut names = credentials().filter_map(|it| it.token.as_ref()).chain(tokens);
                fits(accounts().map(|it| it.is_permitted).collect(), *is_permitted)
                    && names.all(|token| fits(named(Some(token)), tokens.contains(token)))
            });
        match is_right {
            true => Ok(()),
            false => Err(format!("lists {name} as {listed:?}")),
        }
    }
}

/// A user as a node describes it.
#[derive(Debug)]
pub(super) struct Listed {
    pub(super) is_permitted: bool,
    pub(super) tokens: Vec<String>,
}
