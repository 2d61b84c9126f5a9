//! An object store in memory, which all nodes share, and the faults that strike it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use rand::RngExt;
use stamplog::{Listing, Store};
use tokio::time::sleep;

use super::control::Cluster;
use super::plan::{Plan, Random, pick, up_to};

const LATENCY: Duration = Duration::from_millis(30);
const MUTE: Duration = Duration::from_secs(8);
const SLOW: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mood {
    Well,
    Down,
    Slow,
    /// Every call fails, but only after a long wait.
    Mute,
    /// Half of the calls fail. Some of those take effect all the same, at once or later.
    Flaky,
}

type Objects = BTreeMap<String, Bytes>;
type Effect = Box<dyn FnOnce(&mut Objects) + Send>;

struct State {
    objects: Objects,
    mood: Mood,
    random: Random,
    /// What has been sent and is yet to land, and when it does. It outlives its sender.
    underway: Vec<(Duration, Effect)>,
}

#[derive(Clone)]
pub(super) struct MemoryStore(Arc<Mutex<State>>);

impl MemoryStore {
    pub(super) fn new(random: Random) -> Self {
        let state =
            State { objects: Objects::new(), mood: Mood::Well, random, underway: Vec::new() };
        Self(Arc::new(Mutex::new(state)))
    }

    pub(super) fn set_mood(&self, mood: Mood) {
        self.0.lock().unwrap().mood = mood;
    }

    /// Only for a host's task.
    fn state(&self) -> MutexGuard<'_, State> {
        let (mut state, now) = (self.0.lock().unwrap(), turmoil::since_epoch().unwrap_or_default());
        let State { objects, underway, .. } = &mut *state;
        underway.sort_by_key(|(due, _)| *due);
        underway.extract_if(.., |(due, _)| *due <= now).for_each(|(_, effect)| effect(objects));
        state
    }

    pub(super) fn objects(&self) -> Objects {
        self.state().objects.clone()
    }

    fn call<T: 'static>(
        &self,
        effect: impl FnOnce(&mut Objects) + Send + 'static,
        answer: impl FnOnce(&Objects) -> io::Result<T> + Send + 'static,
    ) -> BoxFuture<'static, io::Result<T>> {
        let (store, mut state) = (self.clone(), self.state());
        let State { mood, random, underway, .. } = &mut *state;
        let takes = match mood {
            Mood::Mute => MUTE,
            Mood::Slow => up_to(random, SLOW),
            _ => up_to(random, LATENCY),
        };
        let fails =
            matches!(mood, Mood::Down | Mood::Mute) || (*mood == Mood::Flaky && random.random());
        let lands_after = match fails {
            false => Some(takes / 2),
            true => (*mood == Mood::Flaky && random.random()).then(|| up_to(random, SLOW)),
        };
        if let Some(after) = lands_after {
            underway.push((turmoil::since_epoch().unwrap_or_default() + after, Box::new(effect)));
        }
        Box::pin(async move {
            sleep(takes + Duration::from_millis(2)).await;
            if fails {
                Err(io::Error::other("it is unwell"))
            } else {
                answer(&store.state().objects)
            }
        })
    }
}

impl Store for MemoryStore {
    fn put(&self, name: &str, pieces: Vec<Bytes>) -> BoxFuture<'static, io::Result<()>> {
        let name = name.to_owned();
        self.call(move |all| drop(all.insert(name, pieces.concat().into())), |_| Ok(()))
    }

    fn get(&self, name: &str, range: Range<u64>) -> BoxFuture<'static, io::Result<Bytes>> {
        let name = name.to_owned();
        let part = move |all: &Objects| {
            let object = all.get(&name).ok_or(io::ErrorKind::NotFound)?;
            Ok(object.slice(
                object.len().min(range.start as usize)..object.len().min(range.end as usize),
            ))
        };
        self.call(|_| (), part)
    }

    fn list(&self, folder: &str) -> BoxFuture<'static, io::Result<Listing>> {
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        let list = move |all: &Objects| {
            let (mut folders, mut objects) = (BTreeSet::new(), Vec::new());
            for (name, object) in all {
                match name.strip_prefix(&prefix).map(|rest| (rest, rest.split_once('/'))) {
                    Some((_, Some((folder, _)))) => _ = folders.insert(folder.to_owned()),
                    Some((rest, None)) => objects.push((rest.to_owned(), object.len() as u64)),
                    None => {}
                }
            }
            Ok(Listing { folders: folders.into_iter().collect(), objects })
        };
        self.call(|_| (), list)
    }

    fn copy(&self, from: &str, to: &str) -> BoxFuture<'static, io::Result<()>> {
        let (object, to) = (self.state().objects.get(from).cloned(), to.to_owned());
        let found = object.as_ref().map(drop).ok_or(io::ErrorKind::NotFound.into());
        self.call(move |all| all.extend(object.map(|object| (to, object))), |_| found)
    }

    fn delete(&self, name: &str) -> BoxFuture<'static, io::Result<()>> {
        let name = name.to_owned();
        self.call(move |all| drop(all.remove(&name)), |_| Ok(()))
    }
}

/// Changes the store's mood while the faults last, whatever the other faults are.
pub(super) struct Weather {
    random: Random,
    next_change: Duration,
}

impl Weather {
    pub(super) fn new(plan: &Plan) -> Self {
        let is_needed = plan.feed.is_some_and(|feed| feed.is_tiered);
        Self {
            random: plan.random(402),
            next_change: if is_needed { Duration::ZERO } else { Duration::MAX },
        }
    }

    pub(super) fn act(&mut self, cluster: &mut Cluster) {
        if cluster.now() < self.next_change {
            return;
        }
        self.next_change = cluster.now() + up_to(&mut self.random, Duration::from_secs(4));
        let (mood, fault) = pick(
            &mut self.random,
            &[
                (Mood::Well, ""),
                (Mood::Well, ""),
                (Mood::Down, "store-down"),
                (Mood::Slow, "store-slow"),
                (Mood::Flaky, "store-flaky"),
            ],
        );
        cluster.stage.store.set_mood(mood);
        match mood {
            Mood::Well => tracing::info!("the object store is well"),
            _ => cluster.announce(fault, &format!("the object store is {mood:?}")),
        }
    }
}
