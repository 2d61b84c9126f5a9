//! A bank, as a workload for transactions: clerks write transfers, and tellers turn each into a debit
//! and a credit. The money must add up, and no transfer may count twice or not at all.
//!
//! Every transaction also writes its number to a compacted topic, under its producer's name. The
//! caller supplies the clients, their deaths and the faults.

mod books;

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use rand::{Rng, RngExt};
use stamplog_client::{
    Client, Consumer, ConsumerEvent, ConsumerOptions, Error, ErrorCode, ErrorKind, Event,
    ReaderOptions, Record, TopicSettings, Transaction, TransactionOptions, TransactionalProducer,
};
use tokio::time::timeout;

pub use books::{Books, Fate, Item};

/// Short, so that a dead producer holds the readers up only for a moment.
pub const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a teller waits for a further transfer.
const LINGER: Duration = Duration::from_millis(100);

/// One bank's topics and books.
pub struct Bank {
    /// The input.
    pub transfers: String,
    /// The debits and credits.
    pub postings: String,
    /// Compacted.
    pub signatures: String,
    name: String,
    books: Mutex<Books>,
}

/// A producer and a consumer that work together.
pub struct Teller {
    name: String,
    producer: TransactionalProducer,
    consumer: Consumer,
}

impl Bank {
    /// Its topics' and its group's names begin with `name`.
    pub fn new(name: &str) -> Self {
        let [transfers, postings, signatures] =
            ["transfers", "postings", "signatures"].map(|it| format!("{name}-{it}"));
        Self { transfers, postings, signatures, name: name.into(), books: Mutex::default() }
    }

    /// What has been written and seen so far.
    pub fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap()
    }

    /// The names of its topics.
    pub fn topics(&self) -> [&str; 3] {
        [&self.transfers, &self.postings, &self.signatures]
    }

    /// Makes those of its topics that are missing.
    pub async fn open(&self, client: &Client, settings: &TopicSettings) -> Result<(), Error> {
        for topic in self.topics() {
            let settings = match topic == self.signatures {
                true => settings
                    .clone()
                    .partitions(1)
                    .compact(true)
                    .compaction_delay(Duration::from_secs(1)),
                false => settings.clone().partitions(2),
            };
            match client.create_topic(topic, settings).await {
                Err(error) if error.code() != Some(ErrorCode::TopicExists) => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Fences the last producer of this name.
    pub async fn producer(
        &self,
        client: &Client,
        name: &str,
    ) -> Result<TransactionalProducer, Error> {
        let options = TransactionOptions::default().timeout(TRANSACTION_TIMEOUT);
        client.transactional_producer(&format!("{}-{name}", self.name), options).await
    }

    /// Likewise, and joins the tellers' group.
    pub async fn teller(&self, client: &Client, name: &str) -> Result<Teller, Error> {
        let producer = self.producer(client, name).await?;
        let options = ConsumerOptions::default().session_timeout(Duration::from_secs(2));
        let options = options.release_timeout(Duration::from_secs(3));
        let consumer = client.join_group(&self.name, &[&self.transfers], options).await?;
        Ok(Teller { name: name.into(), producer, consumer })
    }

    /// Likewise, and takes the transfers over from any other lone teller at once.
    pub(crate) async fn lone_teller(&self, client: &Client, name: &str) -> Result<Teller, Error> {
        let (producer, options) = (self.producer(client, name).await?, ConsumerOptions::default());
        let consumer = client.lone_consumer(&self.name, &self.transfers, options).await?;
        Ok(Teller { name: name.into(), producer, consumer })
    }

    /// One transaction of new transfers. `dawdle` runs before its end, and says whether to commit.
    pub async fn write_transfers(
        &self,
        (name, producer): (&str, &mut TransactionalProducer),
        random: &mut impl Rng,
        dawdle: impl Future<Output = bool>,
    ) -> Result<(), Error> {
        let (mut transaction, number) = (producer.begin().await?, self.books().begin(name));
        for _ in 0..random.random_range(1..=3) {
            let item = self.books().new_transfer();
            self.send(&mut transaction, number, item).await?;
        }
        self.send(&mut transaction, number, Item::Signature).await?;
        if !dawdle.await {
            return transaction.abort().await;
        }
        self.books().on_fate(number, Fate::Asked);
        self.settle(number, transaction.commit().await)
    }

    /// One transaction that posts the next few transfers, if there are any.
    pub async fn post_transfers(
        &self,
        Teller { name, producer, consumer }: &mut Teller,
        most: usize,
        dawdle: impl Future<Output = bool>,
    ) -> Result<(), Error> {
        let mut transaction = producer.begin().await?;
        let (number, mut count) = (self.books().begin(name), 0);
        let posting = async {
            while count < most {
                match timeout(LINGER, consumer.next()).await {
                    Ok(Ok(Some(ConsumerEvent::Record { record, .. }))) => {
                        let read =
                            self.books().on_read(record.value.as_deref().unwrap_or_default());
                        let Some(Item::Transfer(transfer)) = read else { continue };
                        self.send(&mut transaction, number, Item::Debit(transfer)).await?;
                        self.send(&mut transaction, number, Item::Credit(transfer)).await?;
                        count += 1;
                    }
                    // Now and then it goes on after a revocation, and the commit has to refuse.
                    Ok(Ok(Some(ConsumerEvent::Revoked(_)))) if !most.is_multiple_of(4) => break,
                    Ok(Ok(_)) => {}
                    Ok(Err(error)) => return Err(error),
                    Err(_) => break,
                }
            }
            if count > 0 {
                self.send(&mut transaction, number, Item::Signature).await?;
            }
            Ok(count > 0 && dawdle.await)
        };
        match posting.await {
            Ok(true) => {
                self.books().on_fate(number, Fate::Asked);
                self.settle(number, transaction.commit_with(consumer).await)
            }
            Ok(false) if count == 0 => Ok(()),
            Ok(false) => {
                consumer.rewind();
                transaction.abort().await
            }
            Err(error) => {
                consumer.rewind();
                Err(error)
            }
        }
    }

    /// Its topic, its partition, and the record for it in transaction `number`.
    pub fn place(&self, number: usize, item: Item) -> (&str, u32, Option<String>, String) {
        let (value, signer) = self.books().on_sent(number, item);
        match item {
            Item::Transfer(transfer) => (&self.transfers, transfer as u32 % 2, None, value),
            Item::Debit(transfer) => (&self.postings, transfer as u32 % 2, None, value),
            Item::Credit(transfer) => (&self.postings, transfer as u32 / 2 % 2, None, value),
            Item::Signature => (&self.signatures, 0, Some(signer), value),
        }
    }

    /// Sends one record of the books' transaction `number`.
    pub async fn send(
        &self,
        transaction: &mut Transaction<'_>,
        number: usize,
        item: Item,
    ) -> Result<(), Error> {
        let (topic, partition, key, value) = self.place(number, item);
        let record = key.into_iter().fold(Record::new(value).partition(partition), Record::key);
        transaction.send(topic, record).await.map(drop)
    }

    /// Tells the books what came of a commit, and passes that on.
    pub fn settle(&self, number: usize, result: Result<(), Error>) -> Result<(), Error> {
        match &result {
            Ok(()) => self.books().on_fate(number, Fate::Committed),
            Err(error) if error.kind() == ErrorKind::Unknown => {}
            Err(_) => self.books().on_fate(number, Fate::Aborted),
        }
        result
    }

    /// Reads a topic from its start, and gives how often it met each record.
    pub async fn audit(
        &self,
        client: &Client,
        topic: &str,
        until_end: bool,
    ) -> Result<BTreeMap<Vec<u8>, usize>, Error> {
        let mut reader =
            client.reader(topic, ReaderOptions::default().until_end(until_end)).await?;
        let mut seen = BTreeMap::new();
        while let Some(event) = reader.next().await? {
            if let Event::Record(record) = event {
                let value = record.value.unwrap_or_default().to_vec();
                self.books().on_read(&value);
                *seen.entry(value).or_default() += 1;
            }
        }
        Ok(seen)
    }

    /// Once the clerks have stopped: judges all topics if no transaction is open and every transfer
    /// seems posted, and otherwise says what it waits for.
    pub async fn close(&self, client: &Client) -> Result<Result<(), String>, Error> {
        let (before, mut seen) = (self.books().revision(), BTreeMap::new());
        let all = client.list_transactions(client.connection_string().stream()).await?;
        if let Some(open) =
            all.iter().find(|it| it.name.starts_with(&self.name) && it.begin_time_ms.is_some())
        {
            return Ok(Err(format!("a transaction of {} is {}", open.name, open.state)));
        }
        for topic in self.topics() {
            let mut partitions = client.describe_topic(topic).await?.partitions.into_iter();
            if let Some(it) =
                partitions.find(|it| it.end_offset.is_none() || it.stable_offset != it.end_offset)
            {
                return Ok(Err(format!("partition {} of {topic} is held up", it.id)));
            }
            seen.extend(self.audit(client, topic, true).await?);
        }
        let group = client.describe_group(&self.name, None).await?;
        let mut books = self.books();
        if books.revision() != before {
            return Ok(Err("the books are still changing".into()));
        }
        books.check_whole(&seen);
        if let Some(transfer) = books.unposted() {
            return Ok(Err(format!(
                "transfer {transfer} is not posted, and the group has {:?}",
                group.partitions
            )));
        }
        books.check_total(&seen);
        Ok(Ok(()))
    }
}

/// Whether a producer or a teller can only be replaced after this error.
pub fn is_replaced(error: &Error) -> bool {
    matches!(error.code(), Some(ErrorCode::Fenced | ErrorCode::UnknownProducer))
}
