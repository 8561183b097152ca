//! What the image tasks use of a model's `TFLITE_METADATA`.

use runecoral_model::{
    flatbuffer::{FlatBuffer, Table},
    schema::description::*,
};

use crate::{
    error::Error,
    model::{Description, Model},
    tasks::{
        normalization::{ChannelOrder, Normalization},
        picture::geometry::Fit,
    },
};

/// The buffer in which a retrained model states what the standard metadata cannot: the fit and the
/// order of the colours, as two words.
pub const PREPROCESSING_BUFFER: &str = "runecoral_preprocessing";

#[derive(Debug, Default)]
pub struct Metadata {
    /// Of the first input.
    pub normalization: Option<Normalization>,
    /// The width and height that a free input should get.
    pub size: Option<[usize; 2]>,
    pub takes_audio: bool,
    /// Of the first output.
    pub output_name: Option<String>,
    /// The first that an output names, which is the default language's.
    pub label_file: Option<String>,
    pub calibration: Option<StatedCalibration>,
    /// The lowest score of a result.
    pub threshold: Option<f32>,
    /// How a retrained model saw its photos. Its other metadata is then exact too.
    pub retrained_with: Option<(Fit, ChannelOrder)>,
    pub author: String,
    pub license: String,
}

#[derive(Debug)]
pub struct StatedCalibration {
    /// The embedded file with each class's parameters.
    pub file: String,
    /// The schema's `ScoreTransformationType`.
    pub transformation: u8,
    pub default_score: f32,
}

impl Metadata {
    /// Damaged metadata counts as none, since the network itself still runs.
    pub fn of(model: &Model) -> Metadata {
        let model = model.describer(Description::Metadata);
        let Some(bytes) = model.buffer(BUFFER) else {
            return Metadata::default();
        };
        let Ok(mut metadata) = Metadata::read(bytes) else {
            log::warn!("the model's TFLITE_METADATA is damaged and is ignored");
            return Metadata::default();
        };
        metadata.retrained_with = model.buffer(PREPROCESSING_BUFFER).and_then(fit_and_order);
        metadata
    }

    fn read(bytes: &[u8]) -> Result<Metadata, Error> {
        let mut metadata = Metadata::default();
        let buffer = FlatBuffer::new(bytes);
        let root = buffer.root()?;
        metadata.author = root.text(MODEL_AUTHOR).unwrap_or_default();
        metadata.license = root.text(MODEL_LICENSE).unwrap_or_default();
        let Some(&graph) = root.tables(MODEL_SUBGRAPHS)?.first() else {
            return Ok(metadata);
        };
        if let Some(input) = graph.tables(SUBGRAPH_INPUTS)?.first() {
            metadata.read_input(input)?;
        }
        for output in graph.tables(SUBGRAPH_OUTPUTS)? {
            metadata.read_output(&output)?;
        }
        Ok(metadata)
    }

    fn read_input(&mut self, input: &Table) -> Result<(), Error> {
        let per_channel = |values: Vec<f32>| match values[..] {
            [all] => Some([all; 3]),
            _ => values.try_into().ok(),
        };
        if let Some(options) = process_unit(input, NORMALIZATION_UNIT)? {
            let mean = per_channel(options.vector(NORMALIZATION_MEAN)?);
            let std = per_channel(options.vector(NORMALIZATION_STD)?);
            let stated = mean.zip(std).map(|(mean, std)| Normalization { mean, std });
            self.normalization = stated.filter(Normalization::is_usable);
        }
        let Some(content) = input.table(TENSOR_CONTENT)? else {
            return Ok(());
        };
        let kind: u8 = content.scalar(UNION_KIND)?;
        self.takes_audio = kind == AUDIO_CONTENT;
        if kind == IMAGE_CONTENT
            && let Some(image) = content.table(UNION_VALUE)?
            && let Some(size) = image.table(IMAGE_DEFAULT_SIZE)?
        {
            let size: [u32; 2] = [size.scalar(SIZE_WIDTH)?, size.scalar(SIZE_HEIGHT)?];
            self.size = Some(size.map(|length| length as usize));
        }
        Ok(())
    }

    fn read_output(&mut self, output: &Table) -> Result<(), Error> {
        if self.output_name.is_none() {
            self.output_name = output.text(TENSOR_NAME).ok();
        }
        for file in output.tables(TENSOR_FILES)? {
            let kind = file.scalar(FILE_KIND)?;
            if LABEL_FILES.contains(&kind) && self.label_file.is_none() {
                self.label_file = Some(file.text(FILE_NAME)?);
            }
            if kind == CALIBRATION_FILE
                && let Some(options) = process_unit(output, CALIBRATION_UNIT)?
            {
                self.calibration = Some(StatedCalibration {
                    file: file.text(FILE_NAME)?,
                    transformation: options.scalar(CALIBRATION_TRANSFORMATION)?,
                    default_score: options.scalar(CALIBRATION_DEFAULT_SCORE)?,
                });
            }
        }
        if let Some(options) = process_unit(output, THRESHOLDING_UNIT)? {
            let score: f32 = options.scalar(THRESHOLDING_SCORE)?;
            self.threshold = (0.0..=1.0).contains(&score).then_some(score);
        }
        Ok(())
    }
}

fn fit_and_order(words: &[u8]) -> Option<(Fit, ChannelOrder)> {
    let (fit, order) = str::from_utf8(words).ok()?.split_once(' ')?;
    let mut fits = [Fit::Stretch, Fit::Letterbox, Fit::Crop].into_iter();
    let mut orders = [ChannelOrder::Rgb, ChannelOrder::Bgr].into_iter();
    let fit = fits.find(|known| known.to_string() == fit)?;
    Some((fit, orders.find(|known| known.to_string() == order)?))
}

/// The options of the tensor's first process unit of this kind.
fn process_unit<'a>(tensor: &Table<'a>, kind: u8) -> Result<Option<Table<'a>>, Error> {
    for unit in tensor.tables(TENSOR_PROCESS_UNITS)? {
        if unit.scalar::<u8>(UNION_KIND)? == kind {
            return Ok(unit.table(UNION_VALUE)?);
        }
    }
    Ok(None)
}
