//! Counts the words in the topic `text`, in memory, and saves the counts in a folder at each of its
//! group's checkpoints. Several processes share the partitions, and that folder.
//!
//! ```sh
//! cargo run -p stamplog-client --example checkpoint counters counts &
//! stamplog group checkpoint counters noon
//! kill -9 %1
//! stamplog group restore counters noon
//! cargo run -p stamplog-client --example checkpoint counters counts --until-end
//! ```
//!
//! A file holds one partition's counts up to one offset, and is named after both. So wherever the
//! group is put, a member that is given a partition knows which file goes with it.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use stamplog_client::{Client, Consumer, ConsumerEvent, ConsumerOptions, ErrorCode};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

struct Counts {
    folder: PathBuf,
    partitions: BTreeMap<u32, BTreeMap<String, u64>>,
}

impl Counts {
    fn file(&self, partition: u32, offset: u64) -> PathBuf {
        self.folder.join(format!("{partition}-{offset}.json"))
    }

    fn load(&mut self, partition: u32, offset: u64) -> Result {
        let counts = match offset {
            0 => BTreeMap::new(),
            _ => serde_json::from_slice(&fs::read(self.file(partition, offset))?)?,
        };
        self.partitions.insert(partition, counts);
        eprintln!("partition {partition} goes on at offset {offset}");
        Ok(())
    }

    fn save(&self, partition: u32, offset: u64) -> Result {
        let draft = self.folder.join(format!("{}.draft", std::process::id()));
        let mut file = File::create(&draft)?;
        file.write_all(&serde_json::to_vec(&self.partitions[&partition])?)?;
        file.sync_all()?;
        fs::rename(draft, self.file(partition, offset))?;
        Ok(File::open(&self.folder)?.sync_all()?)
    }

    fn save_all(&self, consumer: &Consumer) -> Result {
        let position = consumer.position();
        let mut held = position.offsets().filter(|it| self.partitions.contains_key(&it.1));
        held.try_for_each(|(_, partition, offset)| self.save(partition, offset))
    }
}

#[tokio::main]
async fn main() -> Result {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [group, folder, flags @ ..] = &arguments[..] else {
        return Err("usage: checkpoint GROUP FOLDER [--until-end]".into());
    };
    fs::create_dir_all(folder)?;
    let mut counts = Counts { folder: folder.into(), partitions: BTreeMap::new() };
    let url = std::env::var("STAMPLOG_URL").unwrap_or_else(|_| "stamplog://127.0.0.1".into());
    let client = Client::connect(&url).await?;

    let options = ConsumerOptions::default().until_end(flags == ["--until-end"]);
    let mut consumer = client.join_group(group, &["text"], options).await?;
    while let Some(event) = consumer.next().await? {
        match event {
            ConsumerEvent::Record { record, .. } => {
                let words = counts.partitions.entry(record.partition).or_default();
                let line = record.value.unwrap_or_default();
                for word in String::from_utf8_lossy(&line).split_whitespace() {
                    *words.entry(word.to_owned()).or_default() += 1;
                }
            }
            // The next call of `next` confirms it.
            ConsumerEvent::Checkpoint { .. } => counts.save_all(&consumer)?,
            ConsumerEvent::Assigned(partitions) => {
                for it in partitions {
                    counts.load(it.partition, it.offset.unwrap_or(0))?;
                }
            }
            // A commit covers the partitions that it keeps too, so each needs its file.
            ConsumerEvent::Revoked(partitions) => {
                counts.save_all(&consumer)?;
                for it in partitions {
                    counts.save(it.partition, it.offset.unwrap_or(0))?;
                    counts.partitions.remove(&it.partition);
                }
                match consumer.commit().await {
                    Err(error) if error.code() != Some(ErrorCode::Fenced) => {
                        return Err(error.into());
                    }
                    _ => {}
                }
            }
            ConsumerEvent::Lost(_) => counts.partitions.clear(),
            other => eprintln!("{other:?}"),
        }
    }

    let mut totals = BTreeMap::<_, u64>::new();
    for (word, count) in counts.partitions.into_values().flatten() {
        *totals.entry(word).or_default() += count;
    }
    totals.iter().for_each(|(word, count)| println!("{word} {count}"));
    Ok(consumer.close().await?)
}
