//! Which bytes of which files are damaged.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use anyhow::Result;
use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};
use stamplog_tests::Cluster;

use crate::harm::{self, Harm};
use crate::nodes;
use crate::session::Random;

/// The preamble, and the length and checksum of the block after it.
const FILE_HEADER_BYTES: u64 = 24;
const ENTRY_HEADER_BYTES: u64 = 64;

pub(super) struct Case {
    pub(super) node: usize,
    pub(super) file: PathBuf,
    pub(super) harm: Harm,
    /// The node also finds no sign that its page cache has survived.
    pub(super) is_rebooted: bool,
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reboot = if self.is_rebooted { ", after a reboot" } else { "" };
        write!(f, "{} of node {}{reboot}: {}", self.file.display(), self.node, self.harm)
    }
}

/// For every file, `positions` cases in each of its regions, in a random order. Replicas have the
/// same files, so each case takes a node at random.
pub(super) fn choose(
    pristine: &Cluster,
    positions: usize,
    random: &mut Random,
) -> Result<Vec<Case>> {
    let mut by_node = Vec::new();
    for node in pristine.nodes() {
        let root = pristine.data_dir(node);
        let entries = nodes::inspect(pristine, &root, "--entries")?.json_lines();
        let mut files = harm::files(&root);
        files.retain(|file| harm::kind(file).is_some());
        let starts = |file: &Path| -> Vec<u64> {
            let own = entries.iter().filter(|entry| entry["file"].as_str() == file.to_str());
            own.filter_map(|entry| entry["position"].as_u64()).collect()
        };
        by_node.push(files.into_iter().map(|file| (starts(&file), file)).collect::<Vec<_>>());
    }

    let mut cases = Vec::new();
    for (_, file) in &by_node[0] {
        // The regions of a journal or a checkpoint may differ between nodes, so each is drawn anew.
        let holders = by_node.iter().enumerate().filter_map(|(node, files)| {
            Some((node, &files.iter().find(|(_, other)| other == file)?.0))
        });
        let mut drawn = Vec::new();
        for (node, starts) in holders {
            let bytes = fs::read(pristine.data_dir(node).join(file))?;
            drawn.push((node, harms(file, &bytes, starts, positions, random)));
        }
        for at in 0..drawn[0].1.len() {
            let (node, harms) = drawn.choose(random).expect("node 0 has the file");
            let (node, harm) = harms.get(at).map_or((0, drawn[0].1[at]), |&harm| (*node, harm));
            let is_rebooted = random.random_ratio(1, 3) && !file.ends_with("page-cache");
            cases.push(Case { node, file: file.clone(), harm, is_rebooted });
        }
    }
    cases.shuffle(random);
    Ok(cases)
}

/// `starts` are the places of a segment's entries.
fn harms(
    file: &Path,
    bytes: &[u8],
    starts: &[u64],
    positions: usize,
    random: &mut Random,
) -> Vec<Harm> {
    let (len, used) = (bytes.len() as u64, harm::used_len(file, bytes));
    let regions: Vec<Vec<u64>> = match (starts.first(), starts.last()) {
        (Some(&first), Some(&last)) => vec![
            (0..first).collect(),
            starts.iter().flat_map(|&start| start..start + ENTRY_HEADER_BYTES).collect(),
            (last..len).collect(),
            (first..last).collect(),
        ],
        _ => vec![
            (0..FILE_HEADER_BYTES).collect(),
            (FILE_HEADER_BYTES..used).collect(),
            (used..len).collect(),
        ],
    };
    let mut harms = BTreeSet::from([Harm::Delete]);
    for region in regions {
        for &position in region.sample(random, positions) {
            harms.insert(Harm::Flip { position, bit: random.random_range(0..8) });
        }
    }
    // A cut between two entries leaves a file that looks whole.
    let edges: Vec<_> = starts.iter().copied().chain([0]).collect();
    for _ in 0..positions {
        let edge = edges.choose(random).copied().filter(|_| random.random_ratio(1, 3));
        harms.insert(Harm::Cut { len: edge.unwrap_or_else(|| random.random_range(0..used)) });
    }
    harms.into_iter().collect()
}
