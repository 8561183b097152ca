//! The description that Ultralytics embeds in the models that it exports.

use crate::{
    error::Error,
    model::{Description, Model},
    tasks::{error::TaskError, labels::tree},
};

/// From the newest releases back to YOLOv5.
const FILE_NAMES: [&str; 4] = [
    "metadata.json",
    "TFLITE_ULTRALYTICS_METADATA.json",
    "temp_meta.txt",
    "meta.txt",
];

#[derive(Debug, Default, PartialEq)]
pub struct Export {
    /// `detect`, `classify`, `pose` and so on. YOLOv5 names none.
    pub task: Option<String>,
    pub names: Vec<(usize, String)>,
    pub is_rt_detr: bool,
    /// The number of keypoints, and of numbers for each.
    pub keypoint_shape: Option<[usize; 2]>,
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
            if let Some(export) = str::from_utf8(&bytes).ok().and_then(Export::parse) {
                return Ok(Some(export));
            }
        }
        Ok(None)
    }

    /// Newer releases write JSON, and older ones what Python prints for a dictionary.
    fn parse(text: &str) -> Option<Export> {
        let root = tree::parse(text).ok()?;
        let names = tree::names(root.get("names")?).ok()?;
        let task = root["task"].as_str().map(str::to_owned);
        let is_export = !names.is_empty() && (task.is_some() || root.get("stride").is_some());
        let says_rt_detr = |key: &str| {
            let text = root[key].as_str().unwrap_or_default();
            text.to_lowercase()
                .replace(['-', '_'], "")
                .contains("rtdetr")
        };
        // The description goes on to name the data set's folder.
        let has_other_head = root["head"].is_string() && !says_rt_detr("head");
        let keypoint_shape = match root["kpt_shape"].as_array().map(Vec::as_slice) {
            Some([count, numbers]) => tree::id(count).zip(tree::id(numbers)).map(Into::into),
            _ => None::<[usize; 2]>,
        };
        is_export.then(|| Export {
            task,
            names,
            is_rt_detr: says_rt_detr("head") || (says_rt_detr("description") && !has_other_head),
            keypoint_shape,
        })
    }

    pub fn has_task(&self, task: &str) -> bool {
        self.task.as_deref() == Some(task)
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn both_formats_give_the_names() {
        let expected = Some(Export {
            task: Some("detect".into()),
            names: vec![(0, "café".into()), (1, "it's, 1".into())],
            ..Export::default()
        });
        let json = r#"{"task": "detect", "names": {"0": "caf\u00e9", "1": "it's, 1"}, "args": {}}"#;
        assert_eq!(Export::parse(json), expected);
        let python = r#"{'task': 'detect', 'names': {0: 'café', 1: "it's, 1"}, 'x': 1}"#;
        assert_eq!(Export::parse(python), expected);
        assert_eq!(Export::parse("{'task': 'detect', 'names': {0: '"), None);
        let version_5 = Export {
            names: vec![(0, "cat".into())],
            ..Export::default()
        };
        assert_eq!(
            Export::parse("{'stride': 32, 'names': {0: 'cat'}}"),
            Some(version_5)
        );
    }

    #[test]
    fn a_python_dictionary_is_read_whatever_else_it_holds() {
        let text = r#"{'description': "its 'names': {0: 'x'}", 'imgsz': (640, 640),
            'args': {'task': 'other', 'half': False, 'shapes': [[1], None]}, 'kpt_shape': [17, 3],
            'names': {0: '5\' 10"', 1: 'a\\', 2: "b', 3: '"}, 'task': 'pose'}"#;
        let export = Export::parse(text).unwrap();
        assert_eq!(export.task.as_deref(), Some("pose"));
        assert_eq!(export.keypoint_shape, Some([17, 3]));
        let names = [r#"5' 10""#, r"a\", "b', 3: '"].map(String::from);
        assert_eq!(export.names, (0..).zip(names).collect_vec());
    }

    #[test]
    fn deep_nesting_is_no_description() {
        assert_eq!(Export::parse(&"{'a': ".repeat(100_000)), None);
    }
}
