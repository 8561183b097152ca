//! The folder that remembers models across a restart, and between servers that share it.
//!
//! | File | Holds |
//! | --- | --- |
//! | `CONTENT-NAME-WIDTHxHEIGHT.tflite` | A model. Its contents and its name are hashes here |
//! | The same with `.spread`, `.refused` | Nothing. They are that model's [`Mark`]s |
//! | `CLIENT.client` | The file name of the model of one client of a proxy |
//! | `incomplete` | Nothing. It says that a model has been deleted to make room |

use std::{
    env, fmt,
    fs::{self, File},
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result};
use itertools::Itertools;
use tempfile::NamedTempFile;

use super::protocol::Size;

const MAX_MODELS: usize = 16;
const MAX_MODEL_BYTES: u64 = 1 << 30;
const MAX_CLIENTS: usize = 4096;
const INCOMPLETE: &str = "incomplete";

pub fn hash(value: &(impl Hash + ?Sized)) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// A stored model. Displays as the name of its file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Entry {
    pub content: u64,
    pub name: u64,
    pub size: Size,
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Entry { content, name, .. } = self;
        let [width, height] = self.size;
        write!(f, "{content:016x}-{name:016x}-{width}x{height}.tflite")
    }
}

impl Entry {
    fn parse(file_name: &str) -> Option<Entry> {
        let fields = file_name.strip_suffix(".tflite")?.split(['-', 'x']);
        let [content, name, width, height] = fields.collect_array()?;
        let entry = Entry {
            content: u64::from_str_radix(content, 16).ok()?,
            name: u64::from_str_radix(name, 16).ok()?,
            size: [width.parse().ok()?, height.parse().ok()?],
        };
        (entry.to_string() == file_name).then_some(entry)
    }
}

/// What every server should know of a stored model.
#[derive(Debug, Clone, Copy)]
pub enum Mark {
    /// Its client spreads its requests over several servers, so most have not met it.
    Spread,
    /// A later file of its name was refused, and its client may think that that one runs.
    Refused,
}

impl Mark {
    fn file_name(self, model: impl fmt::Display) -> String {
        match self {
            Mark::Spread => format!("{model}.spread"),
            Mark::Refused => format!("{model}.refused"),
        }
    }
}

fn client_file(envelope: &[Vec<u8>]) -> String {
    format!("{:016x}.client", hash(envelope))
}

fn is_client_file(file_name: &str) -> bool {
    let stem = file_name.strip_suffix(".client");
    stem.is_some_and(|stem| stem.len() == 16 && u64::from_str_radix(stem, 16).is_ok())
}

/// systemd's folder for the service, or else the user's folder for state.
pub fn default_folder() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    variable("STATE_DIRECTORY").map(PathBuf::from).or_else(|| {
        let state = variable("XDG_STATE_HOME").map(PathBuf::from);
        let state = state.or_else(|| Some(env::home_dir()?.join(".local/state")))?;
        Some(state.join("runecoral"))
    })
}

pub struct Store {
    folder: PathBuf,
}

impl Store {
    /// It must be writable: a model that it lacked could be taken for another after a restart.
    pub fn open(folder: &Path) -> Result<Store> {
        let made = fs::create_dir_all(folder).and_then(|()| NamedTempFile::new_in(folder));
        made.with_context(|| {
            let folder = folder.display();
            format!("cannot keep models in {folder}; --store names another folder")
        })?;
        Ok(Store {
            folder: folder.to_owned(),
        })
    }

    pub fn path(&self, entry: Entry) -> PathBuf {
        self.folder.join(entry.to_string())
    }

    fn write(&self, file_name: &str, bytes: &[u8]) -> io::Result<()> {
        let mut file = NamedTempFile::new_in(&self.folder)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(self.folder.join(file_name))?;
        Ok(())
    }

    /// The name and length of each file of one kind, newest first.
    fn list(&self, is_wanted: fn(&str) -> bool) -> io::Result<Vec<(String, u64)>> {
        let describe = |file: fs::DirEntry| {
            let name = file.file_name().into_string().ok();
            let name = name.filter(|name| is_wanted(name))?;
            let metadata = file.metadata().ok()?;
            Some((metadata.modified().ok()?, name, metadata.len()))
        };
        let files: Vec<_> = fs::read_dir(&self.folder)?.try_collect()?;
        let files = files.into_iter().filter_map(describe).sorted().rev();
        Ok(files.map(|(_, name, length)| (name, length)).collect())
    }

    fn models(&self) -> io::Result<Vec<(String, u64)>> {
        self.list(|name| Entry::parse(name).is_some())
    }

    /// Another server may have been first.
    fn delete(&self, file_name: &str) -> io::Result<()> {
        match fs::remove_file(self.folder.join(file_name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }

    /// Keeps a model, and deletes the oldest that are past the limits.
    pub fn save(&self, entry: Entry, file: &[u8]) -> io::Result<()> {
        self.delete(&Mark::Refused.file_name(entry))?;
        let path = self.path(entry);
        if fs::read(&path).is_ok_and(|stored| stored == file) {
            let stored = File::options().append(true).open(path)?;
            return stored.set_modified(SystemTime::now());
        }
        let own_name = entry.to_string();
        self.write(&own_name, file)?;
        let mut total = file.len() as u64;
        let others = self.models()?.into_iter();
        for (count, (name, length)) in (2..).zip(others.filter(|other| other.0 != own_name)) {
            total += length;
            if count > MAX_MODELS || total > MAX_MODEL_BYTES {
                self.write(INCOMPLETE, &[])?;
                self.delete(&name)?;
                self.delete(&Mark::Spread.file_name(&name))?;
                self.delete(&Mark::Refused.file_name(&name))?;
            }
        }
        Ok(())
    }

    pub fn mark(&self, entry: Entry, mark: Mark) -> io::Result<()> {
        self.write(&mark.file_name(entry), &[])
    }

    pub fn is_marked(&self, entry: Entry, mark: Mark) -> bool {
        self.folder.join(mark.file_name(entry)).exists()
    }

    /// Newest first.
    pub fn entries(&self) -> io::Result<Vec<Entry>> {
        let models = self.models()?.into_iter();
        Ok(models.filter_map(|(name, _)| Entry::parse(&name)).collect())
    }

    /// The only model that a client can mean by frames of `size`, and by the name that it gave if
    /// it gave one.
    pub fn only_model(&self, size: Size, name: Option<u64>) -> Option<Entry> {
        let suits =
            |entry: &Entry| entry.size == size && name.is_none_or(|name| name == entry.name);
        let mut candidates = self.entries().ok()?;
        candidates.retain(suits);
        let only = *candidates.first()?;
        let agrees =
            |&other: &Entry| other.content == only.content && !self.is_marked(other, Mark::Refused);
        let is_certain = candidates.iter().all(agrees) && !self.folder.join(INCOMPLETE).exists();
        is_certain.then_some(only)
    }

    /// Notes the model of a proxy's client, or that it has none.
    pub fn set_client(&self, envelope: &[Vec<u8>], entry: Option<Entry>) -> io::Result<()> {
        let Some(entry) = entry else {
            return self.delete(&client_file(envelope));
        };
        self.write(&client_file(envelope), entry.to_string().as_bytes())?;
        let mut oldest = self.list(is_client_file)?.into_iter().skip(MAX_CLIENTS);
        oldest.try_for_each(|(name, _)| self.delete(&name))
    }

    pub fn client(&self, envelope: &[Vec<u8>]) -> Option<Entry> {
        Entry::parse(&fs::read_to_string(self.folder.join(client_file(envelope))).ok()?)
    }
}
