//! The names of classes that a model brings along.

use itertools::Itertools;

use super::{metadata::Metadata, ultralytics::Export};
use crate::{
    model::{Description, Model},
    tasks::{error::TaskError, labels::Labels},
};

impl Labels {
    /// The labels embedded in `model`: those that its metadata names, those of an Ultralytics
    /// export, or its only text file. A compiled model without any embedded file has its twin's.
    pub fn from_model(model: &Model) -> Result<Option<Labels>, TaskError> {
        if let Some(export) = Export::of(model)? {
            return Ok(Some(export.names.into_iter().collect()));
        }
        let model = model.describer(Description::Files);
        let files = model.embedded_files();
        let metadata = Metadata::of(model);
        let named = metadata.label_file.filter(|name| files.contains(name));
        let calibration = metadata.calibration.map(|stated| stated.file);
        let is_text = |name: &String| name.ends_with(".txt") && Some(name) != calibration.as_ref();
        let Some(name) = named.or(files.into_iter().filter(is_text).exactly_one().ok()) else {
            return Ok(None);
        };
        let Some(bytes) = model.embedded_labels(&name)? else {
            return Ok(None);
        };
        let text = String::from_utf8_lossy(&bytes);
        // These are the names of folders, so `1 euro` is a name and not an id.
        if metadata.retrained_with.is_some() {
            let names = text.lines().map(str::to_owned).enumerate().collect_vec();
            return Ok(Some(names.into_iter().collect()));
        }
        let name = format!("the model's embedded {name}");
        Labels::from_text(&text, &name).map(Some)
    }
}
