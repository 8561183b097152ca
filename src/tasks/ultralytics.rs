//! The description that Ultralytics embeds in the models that it exports.

use itertools::Itertools;
use saphyr_parser::{Event, Parser, ScalarStyle};

use super::TaskError;
use crate::{
    error::Error,
    model::{Description, Model},
};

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
        let model = model.describer(Description::Files);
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

    /// Older releases wrote the `repr` of a dictionary. That is YAML's flow style, but for the
    /// backslashes in single quotes.
    fn from_python(text: &str) -> Option<Export> {
        let yaml = text
            .split(r"\\")
            .map(|part| part.replace(r"\'", "''"))
            .join(r"\\");
        let mut events = Parser::new_from_str(&yaml).map_while(|parsed| Some(parsed.ok()?.0));
        events.find(|event| matches!(event, Event::MappingStart(..)))?;
        // YOLOv5 names no task.
        let mut task = None;
        let mut names = None;
        while let Some(key) = events.next().and_then(scalar) {
            match &*key {
                "task" => task = events.next().and_then(scalar),
                "names" => names = Some(class_names(&mut events)?),
                _ => skip_value(&mut events),
            }
        }
        Some(Export {
            task,
            names: names?,
        })
    }
}

fn scalar(event: Event) -> Option<String> {
    match event {
        Event::Scalar(text, ScalarStyle::SingleQuoted, ..) => Some(text.replace(r"\\", r"\")),
        Event::Scalar(text, ..) => Some(text.into_owned()),
        _ => None,
    }
}

/// Reads a map from ids to names.
fn class_names<'a>(events: &mut impl Iterator<Item = Event<'a>>) -> Option<Vec<(usize, String)>> {
    let Event::MappingStart(..) = events.next()? else {
        return None;
    };
    let mut names = Vec::new();
    loop {
        match events.next()? {
            Event::MappingEnd => return Some(names).filter(|names| !names.is_empty()),
            id => names.push((scalar(id)?.parse().ok()?, scalar(events.next()?)?)),
        }
    }
}

fn skip_value<'a>(events: &mut impl Iterator<Item = Event<'a>>) {
    let mut depth = 0;
    for event in events {
        match event {
            Event::MappingStart(..) | Event::SequenceStart(..) => depth += 1,
            Event::MappingEnd | Event::SequenceEnd => depth -= 1,
            _ => {}
        }
        if depth <= 0 {
            return;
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

    #[test]
    fn a_python_dictionary_is_read_whatever_else_it_holds() {
        let text = r#"{'description': "its 'names': {0: 'x'}", 'imgsz': (640, 640),
            'args': {'task': 'other', 'half': False, 'shapes': [[1], None]},
            'names': {0: '5\' 10"', 1: 'a\\', 2: "b', 3: '"}, 'task': 'pose'}"#;
        let export = Export::from_python(text).unwrap();
        assert_eq!(export.task.as_deref(), Some("pose"));
        let names = [r#"5' 10""#, r"a\", "b', 3: '"].map(String::from);
        assert_eq!(export.names, (0..).zip(names).collect_vec());
    }

    #[test]
    fn deep_nesting_is_no_description() {
        assert_eq!(Export::from_python(&"{'a': ".repeat(100_000)), None);
    }
}
