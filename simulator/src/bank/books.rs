//! What the bank's transactions have written, what their producers were told, and what readers saw.

use std::collections::{BTreeMap, BTreeSet};

/// What one record stands for. The numbers are those of transfers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Item {
    /// An order to move money.
    Transfer(usize),
    /// Its one half.
    Debit(usize),
    /// Its other half.
    Credit(usize),
    /// The last word of a producer.
    Signature,
}

impl Item {
    fn cents(self) -> i64 {
        match self {
            Self::Debit(transfer) => -1 - transfer as i64 % 97,
            Self::Credit(transfer) => 1 + transfer as i64 % 97,
            Self::Transfer(_) | Self::Signature => 0,
        }
    }
}

/// What is known of a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// Nobody has asked to commit it.
    Open,
    /// Its commit has no known outcome.
    Asked,
    /// Its producer was told so, or a reader has seen one of its records.
    Committed,
    /// Its producer was told that its commit has failed for good.
    Aborted,
}

struct Transaction {
    signer: String,
    fate: Fate,
    values: Vec<String>,
}

/// The checker of the [bank](super).
#[derive(Default)]
pub struct Books {
    transactions: Vec<Transaction>,
    /// By its value, each record's transaction and meaning.
    records: BTreeMap<String, (usize, Item)>,
    transfers: usize,
    /// The items of committed transactions, less their signatures.
    committed: BTreeSet<Item>,
    commits: usize,
    revision: usize,
    /// The broken promises.
    pub violations: Vec<String>,
}

impl Books {
    /// Gives the new transaction's number.
    pub fn begin(&mut self, signer: &str) -> usize {
        self.transactions.push(Transaction {
            signer: signer.into(),
            fate: Fate::Open,
            values: Vec::new(),
        });
        self.transactions.len() - 1
    }

    /// One that no transaction has had.
    pub(crate) fn new_transfer(&mut self) -> Item {
        self.transfers += 1;
        Item::Transfer(self.transfers)
    }

    /// Gives the record's value, and its producer's name.
    pub(super) fn on_sent(&mut self, number: usize, item: Item) -> (String, String) {
        let transaction = &mut self.transactions[number];
        let value =
            format!("{item:?}, record {} of transaction {number}", transaction.values.len());
        transaction.values.push(value.clone());
        self.records.insert(value.clone(), (number, item));
        self.revision += 1;
        (value, transaction.signer.clone())
    }

    /// What is known of transaction `number`.
    pub(crate) fn fate(&self, number: usize) -> Fate {
        self.transactions[number].fate
    }

    /// How many transactions are known to be committed, and how many others have written.
    pub fn counts(&self) -> (usize, usize) {
        let written = self.transactions.iter().filter(|it| !it.values.is_empty()).count();
        (self.commits, written - self.commits)
    }

    pub(super) fn revision(&self) -> usize {
        self.revision
    }

    /// Takes news of a transaction, and judges it.
    pub(crate) fn on_fate(&mut self, number: usize, fate: Fate) {
        let before = self.fate(number);
        if before == fate {
            return;
        }
        if !matches!((before, fate), (Fate::Open, Fate::Asked) | (Fate::Asked, _)) {
            let why = format!(
                "only committed transactions are read: {number} was {before:?}, and is {fate:?}"
            );
            return self.violations.push(why);
        }
        (self.transactions[number].fate, self.revision) = (fate, self.revision + 1);
        if fate == Fate::Committed {
            self.commits += 1;
            for value in &self.transactions[number].values {
                let (_, item) = self.records[value];
                if item != Item::Signature && !self.committed.insert(item) {
                    self.violations.push(format!("each transfer counts once: {value} repeats it"));
                }
            }
        }
    }

    /// A reader of committed data has got this value.
    pub fn on_read(&mut self, value: &[u8]) -> Option<Item> {
        let value = String::from_utf8_lossy(value);
        let Some(&(number, item)) = self.records.get(&*value) else {
            self.violations.push(format!("only what was sent is read: {value:?} was not"));
            return None;
        };
        self.on_fate(number, Fate::Committed);
        Some(item)
    }

    /// A committed transfer that is not known to be posted.
    pub(crate) fn unposted(&self) -> Option<usize> {
        self.committed.iter().find_map(|item| match *item {
            Item::Transfer(it) => (!self.committed.contains(&Item::Debit(it))).then_some(it),
            _ => None,
        })
    }

    /// `seen` counts the values of all topics, at a time when no transaction was open.
    pub(super) fn check_whole(&mut self, seen: &BTreeMap<Vec<u8>, usize>) {
        // Compaction may take all of a producer's signatures but its last.
        let mut signed = BTreeSet::new();
        for transaction in self.transactions.iter().rev().filter(|it| it.fate == Fate::Committed) {
            for value in &transaction.values {
                let may_go =
                    self.records[value].1 == Item::Signature && !signed.insert(&transaction.signer);
                match seen.get(value.as_bytes()).copied().unwrap_or(0) {
                    1 => {}
                    0 if may_go => {}
                    times => self.violations.push(format!(
                        "a committed transaction is whole: {value} is there {times} times"
                    )),
                }
            }
        }
    }

    pub(super) fn check_total(&mut self, seen: &BTreeMap<Vec<u8>, usize>) {
        let cents = self.records.iter().map(|(value, (_, item))| {
            item.cents() * seen.get(value.as_bytes()).copied().unwrap_or(0) as i64
        });
        let total: i64 = cents.sum();
        if total != 0 {
            self.violations.push(format!("the bank keeps its total: it is off by {total}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn posting(books: &mut Books) -> (usize, [String; 2]) {
        let number = books.begin("teller");
        (number, [Item::Debit(1), Item::Credit(1)].map(|item| books.on_sent(number, item).0))
    }

    #[test]
    fn a_record_that_is_read_before_its_commit_or_after_its_abort_is_caught() {
        for fates in [&[][..], &[Fate::Asked, Fate::Aborted]] {
            let mut books = Books::default();
            let (number, [debit, _]) = posting(&mut books);
            fates.iter().for_each(|&fate| books.on_fate(number, fate));
            books.on_read(debit.as_bytes());
            assert!(books.violations[0].starts_with("only committed"), "{:?}", books.violations);
        }
    }

    #[test]
    fn a_torn_transaction_and_a_second_posting_are_caught() {
        let mut books = Books::default();
        let (number, [debit, _]) = posting(&mut books);
        books.on_fate(number, Fate::Asked);
        books.on_read(debit.as_bytes());
        let seen = BTreeMap::from([(debit.into_bytes(), 1)]);
        books.check_whole(&seen);
        books.check_total(&seen);
        let (again, _) = posting(&mut books);
        [Fate::Asked, Fate::Committed].into_iter().for_each(|fate| books.on_fate(again, fate));
        let promises = books.violations.iter().map(|it| it.split(':').next().unwrap());
        let expected = [
            "a committed transaction is whole",
            "the bank keeps its total",
            "each transfer counts once",
        ];
        assert_eq!(promises.take(3).collect::<Vec<_>>(), expected);
    }
}
