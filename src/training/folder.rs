//! Finds the classes and their photos in a folder.

use std::{
    collections::BinaryHeap,
    fs, io,
    path::{Path, PathBuf},
};

use runecoral_model::text::Printable;

use super::{
    error::{Result, TrainError, require},
    report::{LeftOut, Progress},
};
use crate::{error::Error, tasks::is_photo};

/// What archivers, file servers and systems leave among people's folders.
const CLUTTER: [&str; 7] = [
    "#recycle",
    "$RECYCLE.BIN",
    "@eaDir",
    "System Volume Information",
    "__MACOSX",
    "__pycache__",
    "lost+found",
];
const SPLITS: [&str; 8] = [
    "eval",
    "test",
    "testing",
    "train",
    "training",
    "val",
    "valid",
    "validation",
];

#[derive(Clone)]
pub struct Photo {
    pub path: PathBuf,
    pub class: usize,
}

/// Passes on progress, and remembers what was left out.
pub struct Observer<'a> {
    pub progress: &'a mut dyn FnMut(Progress),
    pub left_out: Vec<LeftOut>,
}

impl Observer<'_> {
    #[inline(never)]
    pub fn leave_out(&mut self, path: &Path, reason: String) {
        let path = path.to_owned();
        let left_out = LeftOut { path, reason };
        (self.progress)(Progress::LeftOut(&left_out));
        self.left_out.push(left_out);
    }
}

/// The photos in each subfolder, at any depth. Classes that `names` lacks are added in name order.
pub fn scan(folder: &Path, names: &mut Vec<String>, observer: &mut Observer) -> Result<Vec<Photo>> {
    let entries = entries(folder).map_err(|error| Error::io(folder, &error))?;
    let shown = folder.display();
    refuse_splits(folder)?;
    let root = folder
        .canonicalize()
        .map_err(|error| Error::io(folder, &error))?;
    let mut photos = Vec::new();
    let mut strays = 0;
    for entry in &entries {
        if !entry.is_dir() {
            name_if_broken(entry, observer);
            strays += usize::from(is_photo(entry));
            continue;
        }
        let name = entry.file_name().and_then(|name| name.to_str());
        let Some(name) = name.filter(|name| !name.contains(['\n', '\r'])) else {
            return Err(TrainError::Data(format!(
                "{}: the name of a class must be one line of UTF-8; rename the folder",
                entry.display()
            )));
        };
        let class = names
            .iter()
            .position(|known| known == name)
            .unwrap_or(names.len());
        if class == names.len() {
            names.push(name.to_owned());
        }
        let before = photos.len();
        collect(entry, class, &root, &mut photos, observer);
        require!(
            photos.len() > before,
            Data,
            "the class \"{name}\" has no photos; put some into {}, or remove it",
            entry.display()
        );
    }
    require!(
        !photos.is_empty(),
        Data,
        "{shown} has no subfolders; make one for each class, with its photos in it"
    );
    if strays > 0 {
        let shown = Printable(&folder.to_string_lossy());
        log::warn!(
            "{shown} has {strays} photo(s) outside the folders of the classes, which are not used"
        );
    }
    Ok(photos)
}

/// In name order, without what is hidden.
fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = BinaryHeap::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        let is_clutter = CLUTTER.iter().any(|known| name == *known);
        if !is_clutter && !name.as_encoded_bytes().starts_with(b".") {
            paths.push(entry.path());
        }
    }
    Ok(paths.into_sorted_vec())
}

/// The part of a data set that a folder is named for, and the other words: `train` and `seg` for
/// `seg_train`.
fn part_of(path: &Path) -> Option<(&'static str, String)> {
    let name = path.file_name()?.to_string_lossy().to_lowercase();
    let words = name.split(|letter: char| !letter.is_alphabetic());
    let is_named = |part: &&str| words.clone().any(|word| word == *part);
    let part = SPLITS.into_iter().find(is_named)?;
    Some((part, words.filter(|word| *word != part).collect()))
}

fn subfolders(folder: &Path) -> Vec<PathBuf> {
    let mut paths = entries(folder).unwrap_or_default();
    paths.retain(|path| path.is_dir());
    paths
}

/// `train` is no class if it holds folders, alone or beside `val`. Beside only `bus` it is one.
fn refuse_splits(folder: &Path) -> Result<()> {
    let folders = subfolders(folder);
    for path in &folders {
        let Some((part, words)) = part_of(path) else {
            continue;
        };
        let inner = subfolders(path);
        let is_other_part = |other: &PathBuf| {
            part_of(other).is_some_and(|other| other.0 != part && other.1 == words)
        };
        let is_split = folders.len() == 1 || folders.iter().any(is_other_part);
        require!(
            !(part.starts_with("train") && is_split && !inner.is_empty()),
            Data,
            "{} holds the parts of a data set, not its classes; name {} instead, and another part \
             with `--test` or `Retraining::test_folder`",
            folder.display(),
            path.display()
        );
        for name in inner.iter().filter_map(|inner| inner.file_name()) {
            let class = folder.join(name);
            require!(
                class == *path || !folders.contains(&class),
                Data,
                "{} holds the class \"{}\" again, so it is no class itself; move it out, and give \
                 it with `--test` or `Retraining::test_folder`",
                path.display(),
                name.display()
            );
        }
    }
    Ok(())
}

/// A link that leads nowhere may stand for a folder on a disk that is not there.
fn name_if_broken(path: &Path, observer: &mut Observer) {
    if let Err(error) = fs::metadata(path) {
        observer.leave_out(path, error.to_string());
    }
}

#[inline(never)]
fn collect(
    top: &Path,
    class: usize,
    root: &Path,
    photos: &mut Vec<Photo>,
    observer: &mut Observer,
) {
    let mut pending = vec![top.to_owned()];
    let mut linked = Vec::new();
    while let Some(folder) = pending.pop() {
        if folder.is_symlink()
            && let Ok(target) = folder.canonicalize()
        {
            // A link to a folder above would bring in the same photos again, or other classes.
            let parent = folder
                .parent()
                .and_then(|parent| parent.canonicalize().ok());
            let leads_up = root.starts_with(&target)
                || parent.is_some_and(|parent| parent.starts_with(&target));
            if leads_up || linked.contains(&target) {
                observer.leave_out(&folder, "it links to a folder that is read already".into());
                continue;
            }
            linked.push(target);
        }
        match entries(&folder) {
            Err(error) => observer.leave_out(&folder, error.to_string()),
            Ok(paths) => {
                for path in paths {
                    if path.is_dir() {
                        pending.push(path);
                    } else if is_photo(&path) {
                        photos.push(Photo { path, class });
                    } else {
                        name_if_broken(&path, observer);
                    }
                }
            }
        }
    }
}
