//! What the image tasks use of a model's `TFLITE_METADATA`.

use runecoral_model::flatbuffer::{FlatBuffer, Table};

use super::Normalization;
use crate::{
    error::Error,
    model::{Description, Model},
};

// Field slots and enum values of TensorFlow Lite's metadata schema.
const MODEL_SUBGRAPHS: u16 = 3;
const SUBGRAPH_INPUTS: u16 = 2;
const SUBGRAPH_OUTPUTS: u16 = 3;
const TENSOR_PROCESS_UNITS: u16 = 4;
const TENSOR_FILES: u16 = 6;
const UNIT_KIND: u16 = 0;
const UNIT_OPTIONS: u16 = 1;
const NORMALIZATION_MEAN: u16 = 0;
const NORMALIZATION_STD: u16 = 1;
const FILE_NAME: u16 = 0;
const FILE_KIND: u16 = 2;
const NORMALIZATION_UNIT: u8 = 1;
const LABEL_FILES: [u8; 2] = [2, 3];

#[derive(Debug, Default)]
pub(super) struct Metadata {
    /// Of the first input.
    pub normalization: Option<Normalization>,
    /// The first that an output names, which is the default language's.
    pub label_file: Option<String>,
}

impl Metadata {
    /// Damaged metadata counts as none, since the network itself still runs.
    pub fn of(model: &Model) -> Metadata {
        let Some((_, bytes)) = model
            .describer(Description::Metadata)
            .metadata()
            .find(|&(name, _)| name == "TFLITE_METADATA")
        else {
            return Metadata::default();
        };
        Metadata::read(bytes).unwrap_or_else(|_| {
            log::warn!("the model's TFLITE_METADATA is damaged and is ignored");
            Metadata::default()
        })
    }

    fn read(bytes: &[u8]) -> Result<Metadata, Error> {
        let buffer = FlatBuffer::new(bytes);
        let Some(&graph) = buffer.root()?.tables(MODEL_SUBGRAPHS)?.first() else {
            return Ok(Metadata::default());
        };
        let normalization = graph
            .tables(SUBGRAPH_INPUTS)?
            .first()
            .map_or(Ok(None), normalization)?;
        for output in graph.tables(SUBGRAPH_OUTPUTS)? {
            for file in output.tables(TENSOR_FILES)? {
                if LABEL_FILES.contains(&file.scalar(FILE_KIND)?) {
                    return Ok(Metadata {
                        normalization,
                        label_file: Some(file.text(FILE_NAME)?),
                    });
                }
            }
        }
        Ok(Metadata {
            normalization,
            label_file: None,
        })
    }
}

fn normalization(input: &Table) -> Result<Option<Normalization>, Error> {
    let per_channel = |values: Vec<f32>| match values[..] {
        [all] => Some([all; 3]),
        _ => values.try_into().ok(),
    };
    for unit in input.tables(TENSOR_PROCESS_UNITS)? {
        if unit.scalar::<u8>(UNIT_KIND)? == NORMALIZATION_UNIT
            && let Some(options) = unit.table(UNIT_OPTIONS)?
        {
            let (mean, std) = (
                options.vector(NORMALIZATION_MEAN)?,
                options.vector(NORMALIZATION_STD)?,
            );
            let stated = per_channel(mean)
                .zip(per_channel(std))
                .map(|(mean, std)| Normalization { mean, std });
            return Ok(stated.filter(Normalization::is_usable));
        }
    }
    Ok(None)
}
