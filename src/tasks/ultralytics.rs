//! The description that Ultralytics embeds in the models that it exports.

use super::TaskError;
use crate::{error::Error, model::Model};

/// From the newest releases back to YOLOv5.
const FILE_NAMES: [&str; 4] = [
    "metadata.json",
    "TFLITE_ULTRALYTICS_METADATA.json",
    "temp_meta.txt",
    "meta.txt",
];

#[derive(Debug, PartialEq)]
pub(super) struct Export {
    /// `detect`, `classify`, `pose` and so on.
    pub task: Option<String>,
    pub names: Vec<(usize, String)>,
}

impl Export {
    pub fn of(model: &Model) -> Result<Option<Export>, TaskError> {
        for name in FILE_NAMES {
            let bytes = match model.embedded_labels(name) {
                // Other tools use these names too, and for much more than a description.
                Ok(None) | Err(Error::TooLarge(_)) => continue,
                found => found?.unwrap_or_default(),
            };
            if let Some(export) = Export::from_json(&bytes)
                .or_else(|| Export::from_python(str::from_utf8(&bytes).ok()?))
            {
                return Ok(Some(export));
            }
        }
        Ok(None)
    }

    fn from_json(json: &[u8]) -> Option<Export> {
        let root: serde_json::Value = serde_json::from_slice(json).ok()?;
        let names = root["names"].as_object()?.iter();
        let names =
            names.map(|(index, name)| Some((index.parse().ok()?, name.as_str()?.to_owned())));
        Some(Export {
            task: Some(root["task"].as_str()?.to_owned()),
            names: names.collect::<Option<_>>()?,
        })
    }

    /// Older releases wrote the `repr` of a dictionary, whose classes always count up from 0.
    fn from_python(text: &str) -> Option<Export> {
        let task = text
            .split_once("'task': '")
            .and_then(|(_, rest)| rest.split_once('\''));
        // YOLOv5 names no task.
        let task = task.map(|(task, _)| task.to_owned());
        let mut rest = text.split_once("'names': {0: ")?.1;
        let mut names = Vec::new();
        loop {
            let quote = rest
                .chars()
                .next()
                .filter(|quote| ['"', '\''].contains(quote))?;
            let next = rest[1..].split_once(&format!("{quote}, {}: ", names.len() + 1));
            let (name, after) = next.or_else(|| rest[1..].split_once(&format!("{quote}}}")))?;
            names.push((names.len(), name.replace("\\'", "'").replace("\\\\", "\\")));
            if next.is_none() {
                return Some(Export { task, names });
            }
            rest = after;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_formats_give_the_names() {
        let expected = Some(Export {
            task: Some("detect".into()),
            names: vec![(0, "café".into()), (1, "it's, 1".into())],
        });
        let json = br#"{"task": "detect", "names": {"0": "caf\u00e9", "1": "it's, 1"}, "args": {"nms": false}}"#;
        assert_eq!(Export::from_json(json), expected);
        assert_eq!(
            Export::from_python(
                r#"{'task': 'detect', 'names': {0: 'café', 1: "it's, 1"}, 'x': 1}"#
            ),
            expected
        );
        assert_eq!(
            Export::from_python("{'task': 'detect', 'names': {0: '"),
            None
        );
        let version_5 = Export::from_python("{'stride': 32, 'names': {0: 'cat'}}");
        assert_eq!(
            version_5,
            Some(Export {
                task: None,
                names: vec![(0, "cat".into())]
            })
        );
    }
}
