//! The simulated tree: each directory's durable names, its visible ones, and the changes between.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex};

use rand::RngExt;

use super::file::FileNode;
use super::{Random, lock};

type Names = BTreeMap<String, Node>;

#[derive(Clone)]
pub(super) enum Node {
    File(Arc<Mutex<FileNode>>),
    Directory(Arc<Mutex<Directory>>),
}

#[derive(Default)]
pub(super) struct Directory {
    cached: Names,
    durable: Names,
    unsynced: Vec<Change>,
}

pub(super) enum Change {
    Create(String, Node),
    /// Gives a node this name in place of the one it has.
    Rename(String, Node),
    Remove(String),
}

impl Change {
    fn apply(&self, names: &mut Names) {
        match self {
            Self::Create(name, node) => names.insert(name.clone(), node.clone()),
            Self::Rename(name, node) => {
                names.retain(|_, other| !other.is(node));
                names.insert(name.clone(), node.clone())
            }
            Self::Remove(name) => names.remove(name),
        };
    }
}

impl Directory {
    pub(super) fn names(&self) -> &Names {
        &self.cached
    }

    pub(super) fn get(&self, name: &str) -> io::Result<Node> {
        self.cached.get(name).cloned().ok_or_else(|| ErrorKind::NotFound.into())
    }

    pub(super) fn change(&mut self, change: Change) {
        change.apply(&mut self.cached);
        self.unsynced.push(change);
    }

    pub(super) fn sync(&mut self) {
        for change in self.unsynced.drain(..) {
            change.apply(&mut self.durable);
        }
    }

    pub(super) fn lose(&mut self, name: &str) -> io::Result<()> {
        self.get(name)?;
        // Saving the other names too is something that a disk may do at any time.
        self.change(Change::Remove(name.to_owned()));
        self.sync();
        Ok(())
    }
}

impl Node {
    pub(super) fn empty_directory() -> Self {
        Self::Directory(Arc::default())
    }

    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File(a), Self::File(b)) => Arc::ptr_eq(a, b),
            (Self::Directory(a), Self::Directory(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }

    pub(super) fn into_file(self) -> io::Result<Arc<Mutex<FileNode>>> {
        match self {
            Self::File(file) => Ok(file),
            Self::Directory(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }

    pub(super) fn into_directory(self) -> io::Result<Arc<Mutex<Directory>>> {
        match self {
            Self::File(_) => Err(ErrorKind::NotADirectory.into()),
            Self::Directory(directory) => Ok(directory),
        }
    }

    /// Follows `path` from this node, whether it is absolute or relative.
    pub(super) fn find(&self, path: &Path) -> io::Result<Self> {
        path.components().try_fold(self.clone(), |node, component| match component {
            Component::Normal(name) => lock(&*node.into_directory()?).get(&name.to_string_lossy()),
            Component::RootDir | Component::CurDir => Ok(node),
            Component::ParentDir | Component::Prefix(_) => Err(ErrorKind::Unsupported.into()),
        })
    }

    pub(super) fn file(&self, path: &Path) -> io::Result<Arc<Mutex<FileNode>>> {
        self.find(path)?.into_file()
    }

    pub(super) fn directory(&self, path: &Path) -> io::Result<Arc<Mutex<Directory>>> {
        self.find(path)?.into_directory()
    }

    /// The directory that holds `path`, and the name in it.
    pub(super) fn parent(&self, path: &Path) -> io::Result<(Arc<Mutex<Directory>>, String)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        Ok((self.directory(parent)?, name.to_string_lossy().into_owned()))
    }

    pub(super) fn used_bytes(&self) -> u64 {
        match self {
            Self::File(file) => lock(file).cached().len() as u64,
            Self::Directory(directory) => {
                lock(directory).cached.values().map(Self::used_bytes).sum()
            }
        }
    }

    pub(super) fn list_files(&self, path: &Path, files: &mut Vec<(PathBuf, u64)>) {
        match self {
            Self::File(_) => files.push((path.to_owned(), self.used_bytes())),
            Self::Directory(directory) => {
                for (name, node) in &lock(directory).cached {
                    node.list_files(&path.join(name), files);
                }
            }
        }
    }

    pub(super) fn power_cut(&self, random: &mut Random) {
        match self {
            Self::File(file) => lock(file).power_cut(random),
            Self::Directory(directory) => {
                let directory = &mut *lock(directory);
                directory.unsynced.retain(|_| random.random());
                directory.sync();
                directory.cached = directory.durable.clone();
                directory.cached.values().for_each(|node| node.power_cut(random));
            }
        }
    }

    pub(super) fn synced_copy(&self) -> Self {
        match self {
            Self::File(file) => Self::File(Arc::new(Mutex::new(lock(file).synced_copy()))),
            Self::Directory(directory) => {
                let copy = |(name, node): (&String, &Self)| (name.clone(), node.synced_copy());
                let durable: Names = lock(directory).durable.iter().map(copy).collect();
                let directory =
                    Directory { cached: durable.clone(), durable, unsynced: Vec::new() };
                Self::Directory(Arc::new(Mutex::new(directory)))
            }
        }
    }
}
