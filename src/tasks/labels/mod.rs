//! The names of a model's classes.

mod lines;
mod pbtxt;
mod table;
pub(super) mod tree;

use std::{collections::BTreeMap, fs::File, io::Read, path::Path, sync::Arc};

use itertools::Itertools;
use runecoral_model::limits::Limits;

use super::error::TaskError;
use crate::error::Error;

const NOT_TEXT: &str = "it is not UTF-8 text; save it as UTF-8";
/// What the first line of a list may hold in place of a class: the background, or a heading.
const PLACEHOLDERS: [&str; 18] = [
    "",
    "background",
    "bg",
    "class",
    "classes",
    "classname",
    "dummy",
    "id",
    "label",
    "labels",
    "na",
    "name",
    "names",
    "none",
    "null",
    "unknown",
    "unlabeled",
    "void",
];

/// The names of a model's classes, by index.
///
/// ```
/// let labels = runecoral::tasks::Labels::parse("0  person\n2  traffic light\n")?;
/// assert_eq!(labels.get(2), Some("traffic light"));
/// assert_eq!(labels.get(1), None);
/// # Ok::<(), runecoral::tasks::TaskError>(())
/// ```
#[derive(Debug, Clone, Default, Eq)]
pub struct Labels {
    names: BTreeMap<usize, Arc<str>>,
    /// Another way to read the file, should the model have exactly that many classes and not fit
    /// the first.
    alternative: Vec<String>,
    /// Whether it is a label map, whose id 1 has become class 0.
    is_label_map: bool,
    /// The error for a model that this leaves without a name for class 0.
    doubt: Option<Box<str>>,
}

impl PartialEq for Labels {
    fn eq(&self, other: &Labels) -> bool {
        self.names == other.names
    }
}

/// What a model's class 0 is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FirstClass {
    Object,
    Background,
    Either,
}

impl Labels {
    /// Reads names on lines, with or without ids; a table with a header; JSON; YAML; or a label map
    /// in protobuf's text format. The text itself tells which it is.
    pub fn parse(text: &str) -> Result<Labels, TaskError> {
        Labels::from_text(text, "the labels")
    }

    /// Reads a UTF-8 file, as [`parse`](Self::parse) does, if it is within the default of
    /// [`Limits::label_bytes`]. One that is named as JSON, YAML or pbtxt must be that.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Labels, TaskError> {
        let path = path.as_ref();
        let limit = Limits::default().label_bytes;
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| Error::io(path, &error))?;
        let name = path.display().to_string();
        let cause = match str::from_utf8(&bytes) {
            _ if bytes.len() > limit => {
                format!("it is over {} MiB, too large for a label file", limit >> 20)
            }
            Ok(text) => return Labels::from_text(text, &name),
            Err(_) => NOT_TEXT.to_owned(),
        };
        Err(TaskError::Labels { name, cause })
    }

    pub(super) fn from_text(text: &str, name: &str) -> Result<Labels, TaskError> {
        let extension = name.rsplit_once('.').unwrap_or_default().1.to_lowercase();
        Labels::read(text, &extension).map_err(|cause| TaskError::Labels {
            name: name.to_owned(),
            cause,
        })
    }

    fn read(text: &str, extension: &str) -> Result<Labels, String> {
        let text = text.trim_start_matches('\u{feff}').trim_end();
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        // Fixed-width exports pad with NULs. UTF-16 has them between letters.
        let text = text
            .split('\n')
            .map(|line| line.trim_end_matches('\0'))
            .join("\n");
        if text.contains('\0') {
            return Err(NOT_TEXT.into());
        }
        let text = unfenced(&text).to_owned();
        let labels = if text.is_empty() {
            Labels::default()
        } else if pbtxt::is_label_map(&text) {
            Labels::from_label_map(pbtxt::read(&text)?)
        } else if tree::is_tree(&text) || matches!(extension, "json" | "yaml" | "yml") {
            tree::names(&tree::parse(&text)?)?.into_iter().collect()
        } else if extension == "pbtxt" {
            return Err("it does not start with an `item {`, as a label map does".into());
        } else if table::has_only_ids(&text, extension) {
            return Err(
                "it has ids but no names; add a column of names, or if the numbers are the names, \
                 put the heading `name` above them"
                    .into(),
            );
        } else if let Some(table) = table::read(&text)? {
            let doubt = |row| {
                format!(
                    "class 0 has no name, and the row {row:?} has no id; give it one, or if it is \
                     a header, call its columns `id` and `name`"
                )
                .into()
            };
            Labels {
                doubt: table.doubtful_header.map(doubt),
                ..table.names.into_iter().collect()
            }
        } else {
            Labels::from_lines(&text)?
        };
        if labels.is_empty() {
            return Err("there are no labels in it".into());
        }
        Ok(labels)
    }

    /// Lines that are not plainly ids and names may still be a table without a header.
    fn from_lines(text: &str) -> Result<Labels, String> {
        let list = lines::read(text);
        if !list.as_ref().is_ok_and(|list| list.has_ids)
            && let Some(names) = table::with_ids_first(text)?
        {
            return Ok(names.into_iter().collect());
        }
        let list = list?;
        Ok(Labels {
            alternative: list.alternative,
            ..list.names.into_iter().collect()
        })
    }

    /// Ids count from 1, since 0 is kept for the background.
    fn from_label_map(items: Vec<(usize, String)>) -> Labels {
        let labels: Labels = items.into_iter().collect();
        if labels.get(0).is_some_and(|first| !is_placeholder(first)) {
            return labels;
        }
        Labels {
            is_label_map: true,
            ..labels.without_first()
        }
    }

    /// The name of class `index`.
    pub fn get(&self, index: usize) -> Option<&str> {
        self.names.get(&index).map(|name| &**name)
    }

    /// The number of classes that the labels span: the highest index plus one.
    pub fn len(&self) -> usize {
        self.names
            .last_key_value()
            .map_or(0, |(index, _)| index.saturating_add(1))
    }

    /// Whether no class has a name.
    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    pub(super) fn shared(&self, index: usize) -> Option<Arc<str>> {
        self.names.get(&index).cloned()
    }

    fn without_first(self) -> Labels {
        let names = self.names.into_iter();
        let moved = names.filter_map(|(index, name)| Some((index.checked_sub(1)?, name)));
        moved.collect()
    }

    fn after_background(self) -> Labels {
        let names = self.names.into_iter();
        let moved = names.map(|(index, name)| (index.saturating_add(1), name));
        moved.chain([(0, "background".into())]).collect()
    }

    /// Settles what the labels mean for a model with this many classes, if it tells. The text says
    /// what was done.
    pub(super) fn fitted(
        mut self,
        classes: Option<usize>,
        first: FirstClass,
    ) -> Result<(Labels, &'static str), TaskError> {
        let doubt = self.doubt.take();
        let (labels, change) = self.shifted(classes, first);
        match doubt {
            Some(cause) if labels.get(0).is_none() && first != FirstClass::Background => {
                Err(TaskError::Labels {
                    name: "the labels".into(),
                    cause: cause.into(),
                })
            }
            _ => Ok((labels, change)),
        }
    }

    /// As a classifier with so many `classes` reads them.
    pub(crate) fn for_classifier(self, classes: usize) -> Result<Labels, TaskError> {
        let labels = self.fitted(Some(classes), FirstClass::Either)?.0;
        labels.warn_unless_they_cover(classes);
        Ok(labels)
    }

    fn shifted(self, classes: Option<usize>, first: FirstClass) -> (Labels, &'static str) {
        let count = self.len();
        if self.is_empty() || classes == Some(count) {
            return (self, "");
        }
        let is_one_over = classes == Some(count - 1);
        let is_one_short = classes == count.checked_add(1);
        // `10 euro`, `20 euro`, `50 euro`: the numbers are far beyond the classes.
        let fits_alternative =
            !self.alternative.is_empty() && classes == Some(self.alternative.len());
        if fits_alternative && !is_one_over {
            let names = self.alternative.into_iter().enumerate();
            return (names.collect(), "; they are taken in their order");
        }
        // COCO's 80 classes have ids up to 90.
        if self.is_label_map && classes == Some(self.names.len()) {
            let names = self.names.into_values().enumerate();
            return (names.collect(), "; they are taken in their order");
        }
        let may_shift = !self.is_label_map && (is_one_over || first == FirstClass::Object);
        match self.get(0) {
            Some(name) if may_shift && is_placeholder(name) => {
                return (self.without_first(), "; the first is a placeholder");
            }
            None if may_shift && is_one_over => {
                return (self.without_first(), "; their ids count from 1");
            }
            _ => {}
        }
        /// TensorFlow's ImageNet models put a background before the 1,000 classes.
        const IMAGENET: usize = 1000;
        let has_background = match first {
            FirstClass::Object => false,
            FirstClass::Background => true,
            FirstClass::Either => self.is_label_map || count == IMAGENET,
        };
        let names_background = self.get(0).is_none_or(is_placeholder);
        if is_one_short && has_background && !names_background {
            return (self.after_background(), "; the background comes first");
        }
        (self, "")
    }

    /// Warns if fitted labels still cover another number of classes.
    pub(super) fn warn_unless_they_cover(&self, classes: usize) {
        let count = self.len();
        if self.is_empty() || count == classes {
            return;
        }
        let advice = if count - 1 == classes {
            "if the first label stands for the background, remove it"
        } else if count == classes.saturating_sub(1) {
            "if class 0 is the background, add a label for it"
        } else {
            "names may be off"
        };
        log::warn!("the labels cover {count} classes, but the model has {classes}; {advice}");
    }
}

/// Leaves out the fence that comes along with text copied from Markdown.
fn unfenced(text: &str) -> &str {
    let inner = || {
        text.strip_prefix("```")?
            .strip_suffix("```")?
            .split_once('\n')
    };
    inner().map_or(text, |(_language, inner)| inner.trim_end())
}

fn is_placeholder(name: &str) -> bool {
    let letters = name.chars().filter(|letter| letter.is_alphanumeric());
    let word = letters.flat_map(char::to_lowercase).join("");
    PLACEHOLDERS.contains(&&*word)
}

impl<S: Into<Arc<str>>> FromIterator<(usize, S)> for Labels {
    fn from_iter<I: IntoIterator<Item = (usize, S)>>(names: I) -> Labels {
        let names = names.into_iter();
        Labels {
            names: names.map(|(index, name)| (index, name.into())).collect(),
            ..Labels::default()
        }
    }
}

#[cfg(test)]
mod tests;
