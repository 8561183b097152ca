//! The names of a model's classes.

use std::{collections::BTreeMap, fs::File, io::Read, path::Path, sync::Arc};

use itertools::Itertools;
use runecoral_model::limits::Limits;

use super::{TaskError, metadata::Metadata, ultralytics};
use crate::{
    error::Error,
    model::{Description, Model},
};

const NOT_TEXT: &str = "it is not UTF-8 text; save it as UTF-8";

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
    /// The whole lines of a file that was read as ids and names, should the model show that they
    /// are only names.
    lines: Vec<Arc<str>>,
}

impl PartialEq for Labels {
    fn eq(&self, other: &Labels) -> bool {
        self.names == other.names
    }
}

impl Labels {
    /// Reads one class from each line: either all bare names, counted from 0, or all with ids, as
    /// in `0 cat` or `0:cat`.
    pub fn parse(text: &str) -> Result<Labels, TaskError> {
        Labels::read(text).map_err(|cause| TaskError::Labels {
            name: "the labels".into(),
            cause,
        })
    }

    /// Reads a UTF-8 file, as [`parse`](Self::parse) does, if it is within the default of
    /// [`Limits::label_bytes`].
    pub fn from_file(path: impl AsRef<Path>) -> Result<Labels, TaskError> {
        let (path, limit, mut bytes) = (path.as_ref(), Limits::default().label_bytes, Vec::new());
        let read =
            File::open(path).and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes));
        let labels = match read.map_err(|error| Error::io(path, &error))? > limit {
            true => Err(format!(
                "it is over {} MiB, too large for a label file",
                limit >> 20
            )),
            false => str::from_utf8(&bytes)
                .map_err(|_| NOT_TEXT.into())
                .and_then(Labels::read),
        };
        labels.map_err(|cause| TaskError::Labels {
            name: path.display().to_string(),
            cause,
        })
    }

    /// The labels embedded in `model`: those that its metadata names, those of an Ultralytics
    /// export, or its only text file. A compiled model without any embedded file has its twin's.
    pub fn from_model(model: &Model) -> Result<Option<Labels>, TaskError> {
        if let Some(export) = ultralytics::Export::of(model)? {
            return Ok(Some(export.names.into_iter().collect()));
        }
        let model = model.describer(Description::Files);
        let files = model.embedded_files();
        let named = Metadata::of(model)
            .label_file
            .filter(|name| files.contains(name));
        let texts = files.into_iter().filter(|name| name.ends_with(".txt"));
        let Some(name) = named.or(texts.exactly_one().ok()) else {
            return Ok(None);
        };
        let Some(bytes) = model.embedded_labels(&name)? else {
            return Ok(None);
        };
        let labels = Labels::read(&String::from_utf8_lossy(&bytes));
        labels.map(Some).map_err(|cause| TaskError::Labels {
            name: format!("the model's embedded {name}"),
            cause,
        })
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

    /// Settles what the labels mean for a model with this many classes, and warns if they do not
    /// fit.
    pub(super) fn fitted(mut self, classes: usize) -> Labels {
        // One line for each class, and numbers far beyond them: `10 euro`, `20 euro`, `50 euro`.
        if self.lines.len() == classes && self.len().saturating_sub(1) > classes {
            self.names = self.lines.drain(..).enumerate().collect();
        }
        if !self.is_empty() && self.len() != classes {
            let advice = match self.len() {
                count if count - 1 == classes && self.get(0).is_none() => "ids must count from 0",
                count if count - 1 == classes => {
                    "if the first label stands for the background, remove it"
                }
                count if count == classes.saturating_sub(1) => {
                    "if class 0 is the background, add a label for it"
                }
                _ => "names may be off",
            };
            log::warn!(
                "the labels cover {} classes, but the model has {classes}; {advice}",
                self.len()
            );
        }
        self
    }

    fn read(text: &str) -> Result<Labels, String> {
        let text = text
            .trim_start_matches('\u{feff}')
            .trim_end()
            .replace("\r\n", "\n");
        if text.is_empty() {
            return Err("there are no labels in it".into());
        }
        if text.contains('\0') {
            return Err(NOT_TEXT.into());
        }
        // A blank line among bare names keeps its place.
        let lines: Vec<(usize, &str)> = text
            .split(['\n', '\r'])
            .map(str::trim)
            .enumerate()
            .collect();
        let filled = lines.iter().copied().filter(|(_, line)| !line.is_empty());
        let numbered: Vec<(usize, &str)> = filled
            .clone()
            .filter_map(|(_, line)| split_id(line))
            .collect();
        let named = numbered
            .iter()
            .copied()
            .filter(|(_, name)| !name.is_empty());
        let mostly_numbered = 2 * named.clone().count() > filled.clone().count();
        let steps = numbered
            .windows(2)
            .filter(|pair| pair[1].0.checked_sub(pair[0].0) == Some(1))
            .count();
        let counts_up = steps >= 2 && 2 * steps >= numbered.len();

        // A spreadsheet writes an empty row as its separators.
        let stray = filled
            .clone()
            .find(|(_, line)| split_id(line).is_none() && line.contains(|c| c != ',' && c != ';'));
        match (
            stray,
            numbered.iter().map(|&(id, _)| id).duplicates().next(),
        ) {
            (None, None) if mostly_numbered => {
                // Numbers that mostly count up are ids, whatever the model.
                let lines = filled
                    .filter(|_| !counts_up)
                    .map(|(_, line)| line.into())
                    .collect();
                let is_table = text
                    .trim_start_matches(|c: char| c.is_ascii_digit() || c == '"')
                    .starts_with([',', ';']);
                let names = named.map(|(id, name)| {
                    (
                        id,
                        unquoted(name).filter(|_| is_table).unwrap_or(name.into()),
                    )
                });
                Ok(Labels {
                    lines,
                    ..names.collect()
                })
            }
            (Some((at, line)), _) if mostly_numbered && counts_up => Err(format!(
                "line {}, {line:?}, has no id, though the others do; give it one or remove it",
                at + 1
            )),
            (_, Some(id)) if mostly_numbered && counts_up => {
                Err(format!("the id {id} stands on more than one line"))
            }
            _ => Ok(filled.collect()),
        }
    }
}

/// Splits `0 cat`, `0: cat` or `0,cat`. An id alone has an empty name.
fn split_id(line: &str) -> Option<(usize, &str)> {
    let (id, rest) = match line.strip_prefix('"') {
        Some(quoted) => quoted.split_once('"')?,
        None => line.split_at(
            line.find(|letter: char| !letter.is_ascii_digit())
                .unwrap_or(line.len()),
        ),
    };
    let id = id.parse().ok()?;
    let name = rest
        .trim_start()
        .strip_prefix([':', ',', ';'])
        .unwrap_or(rest)
        .trim_start();
    // A spreadsheet may end rows with empty cells.
    (rest.is_empty() || name.len() < rest.len()).then_some((id, name.trim_end_matches([',', ';'])))
}

/// Undoes a spreadsheet's quoting, as of `"tench, Tinca tinca"`.
fn unquoted(name: &str) -> Option<String> {
    let inner = name.strip_prefix('"')?.strip_suffix('"')?;
    (!inner.replace("\"\"", "").contains('"')).then(|| inner.replace("\"\"", "\""))
}

impl<S: Into<Arc<str>>> FromIterator<(usize, S)> for Labels {
    fn from_iter<I: IntoIterator<Item = (usize, S)>>(names: I) -> Labels {
        Labels {
            names: names
                .into_iter()
                .map(|(index, name)| (index, name.into()))
                .collect(),
            lines: Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The names for a model of `classes` classes, joined by `|`.
    fn names(text: &str, classes: usize) -> String {
        let labels = Labels::parse(text).unwrap().fitted(classes);
        (0..labels.len())
            .map(|index| labels.get(index).unwrap_or("-"))
            .join("|")
    }

    #[test]
    fn files_as_people_save_them_agree() {
        for text in [
            "cat\nteddy bear\n7 up",
            "\u{feff}cat\r\nteddy bear\r\n7 up\r\n\r\n \r\n",
            "cat \rteddy bear\r7 up\r",
            "0 cat\n1 teddy bear\n2 7 up\n",
            "\u{feff}0  cat\r\n1  teddy bear\r\n\r\n2  7 up\r\n",
            "0:cat\n1: teddy bear\n2 : 7 up",
            "2\t7 up\n0\tcat\n1\tteddy bear",
            "0,cat\n1,teddy bear\n2,7 up",
            "\"0\",\"cat\"\n1,\"teddy bear\"\n,\n2,7 up",
            "0;cat;\n1;teddy bear;\n2;7 up;",
        ] {
            assert_eq!(names(text, 3), "cat|teddy bear|7 up", "{text:?}");
            assert_eq!(Labels::parse(text), Labels::parse("cat\nteddy bear\n7 up"));
        }
    }

    #[test]
    fn gaps_and_placeholders_keep_their_place() {
        assert_eq!(names("0 cat\n3 dog", 4), "cat|-|-|dog");
        assert_eq!(
            names("0 cat\n1 dog\n2 cow\n6 hen", 4),
            "cat|dog|cow|-|-|-|hen"
        );
        assert_eq!(names("0 cat\n1\n2 dog", 3), "cat|-|dog");
        assert_eq!(names("???\ncat\nn/a\n\ndog", 5), "???|cat|n/a|-|dog");
    }

    #[test]
    fn only_a_spreadsheets_quotes_are_removed() {
        assert_eq!(names("0 \"cat\"", 1), "\"cat\"");
        assert_eq!(
            names("0,\"7\"\" nail, steel\"\n1,\"a\" or \"b\"", 2),
            "7\" nail, steel|\"a\" or \"b\""
        );
    }

    #[test]
    fn leading_digits_stay_in_names() {
        assert_eq!(names("3\n1\n2", 3), "3|1|2");
        assert_eq!(names("4x4\n2cv", 2), "4x4|2cv");
        assert_eq!(
            names("10 euro\n20 euro\n50 euro", 3),
            "10 euro|20 euro|50 euro"
        );
        assert_eq!(
            names("1 euro\n2 euro\n5 euro\nother", 4),
            "1 euro|2 euro|5 euro|other"
        );
        assert_eq!(names("1 euro\n1 pound", 2), "1 euro|1 pound");
        assert_eq!(
            names("30 limit\n50 limit\n70 limit\nstop", 4),
            "30 limit|50 limit|70 limit|stop"
        );
    }

    #[test]
    fn doubtful_files_are_refused_with_the_cause() {
        for (text, cause) in [
            (
                "id name\n0 cat\n1 dog\n2 cow",
                "line 1, \"id name\", has no id",
            ),
            ("0 cat\n1 dog\n2 cow\n2 hen", "the id 2"),
            ("0 cat\n? dog\n2 cow\n3 hen\n4 fox\n5 owl", "line 2"),
            (" \n", "no labels"),
            ("c\0a\0t\0", "not UTF-8"),
        ] {
            let message = Labels::parse(text).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
