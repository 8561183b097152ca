//! Which class each pixel belongs to.

use std::sync::Arc;

use runecoral_model::tensor::ElementType;

use super::{
    Frame, Settings, Task, TaskError, best,
    head::{Head, Outline, are_logits},
    pipeline::{Pipeline, accessors},
    preprocess::Placement,
    sigmoid,
};
use crate::context::InferenceContext;

/// The pixels of one class.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Region {
    /// The position among the model's classes.
    pub index: usize,
    /// The name, if the labels have one.
    pub label: Option<Arc<str>>,
    /// Its part of the frame's pixels, from 0 to 1.
    pub share: f32,
}

/// The answer of a [`Segmenter`].
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Segmentation {
    /// The class of each of the frame's pixels, row by row.
    pub mask: Vec<u16>,
    /// The length of a row.
    pub width: usize,
    /// The number of rows.
    pub height: usize,
    /// The classes that occur, largest first.
    pub regions: Vec<Region>,
}

/// Gives each pixel a class, with a model whose output is class indices, a score for each class, or
/// one foreground score. In the last case class 0 is the background and class 1 the foreground.
///
/// ```no_run
/// use runecoral::{InferenceContext, tasks};
///
/// let context = InferenceContext::builder().load_file("deeplab_edgetpu.tflite")?;
/// let mut segmenter = tasks::Segmenter::new(context, tasks::Settings::new())?;
/// let found = segmenter.segment(&tasks::open_photo("bird.jpg")?)?;
/// let class_at_centre = found.mask[found.height / 2 * found.width + found.width / 2];
/// # Ok::<(), tasks::TaskError>(())
/// ```
#[derive(Debug)]
pub struct Segmenter {
    pipeline: Pipeline,
    head: MaskHead,
    /// The class of each of the model's cells.
    cells: Vec<u16>,
    /// The column of cells under each column of the frame.
    columns: Vec<usize>,
    /// Pixels by class.
    counts: Vec<usize>,
    result: Segmentation,
}

impl Segmenter {
    /// Fails if the model is not a segmenter, naming the task that it fits.
    pub fn new(context: InferenceContext, settings: Settings) -> Result<Segmenter, TaskError> {
        let pick = |head| {
            if let Head::Mask(head) = head {
                Some(head)
            } else {
                None
            }
        };
        let (pipeline, head) = Pipeline::new(context, settings, Task::Segment, pick)?;
        let classes = head.classes.unwrap_or(usize::MAX).min(1 << u16::BITS);
        let result = Segmentation {
            regions: Vec::with_capacity(classes.min(256)),
            ..Segmentation::default()
        };
        let cells = vec![0; head.size[0] * head.size[1]];
        Ok(Segmenter {
            pipeline,
            head,
            cells,
            columns: Vec::new(),
            counts: vec![0; classes],
            result,
        })
    }

    /// The mask at the frame's own size, and the classes in it.
    pub fn segment<'a>(&mut self, frame: impl Into<Frame<'a>>) -> Result<&Segmentation, TaskError> {
        let placement = self.pipeline.run(frame.into())?;
        self.head.decode(
            &self.pipeline.outputs[0],
            self.pipeline.selection.threshold,
            &mut self.cells,
        );
        self.enlarge(placement);

        let Segmentation { mask, regions, .. } = &mut self.result;
        self.counts.fill(0);
        for run in mask.chunk_by(u16::eq) {
            if let Some(count) = self.counts.get_mut(usize::from(run[0])) {
                *count += run.len();
            }
        }
        regions.clear();
        for (index, &count) in self
            .counts
            .iter()
            .enumerate()
            .filter(|&(_, &count)| count > 0)
        {
            let share = (count as f64 / mask.len() as f64) as f32;
            regions.push(Region {
                index,
                label: self.pipeline.labels.shared(index),
                share,
            });
        }
        regions.sort_unstable_by(|a, b| b.share.total_cmp(&a.share).then(a.index.cmp(&b.index)));
        regions.truncate(self.pipeline.selection.top_k);
        Ok(&self.result)
    }

    fn enlarge(&mut self, placement: Placement) {
        let (size, [width, height]) = (self.head.size, placement.frame);
        let cell = |axis: usize, pixel| {
            ((placement.to_input(axis, pixel) * size[axis] as f32) as usize).min(size[axis] - 1)
        };
        self.columns.clear();
        self.columns.extend((0..width).map(|x| cell(0, x)));
        (self.result.width, self.result.height) = (width, height);
        self.result.mask.clear();
        self.result.mask.reserve(width * height);
        for y in 0..height {
            let row = &self.cells[cell(1, y) * size[0]..];
            self.result
                .mask
                .extend(self.columns.iter().map(|&column| row[column]));
        }
    }

    accessors!();
}

#[derive(Debug, Clone, Copy)]
pub(super) struct MaskHead {
    format: Format,
    /// Width and height.
    size: [usize; 2],
    pub classes: Option<usize>,
}

#[derive(Debug, Clone, Copy)]
enum Format {
    Indices,
    Scores {
        channels: usize,
        channels_first: bool,
    },
    Foreground {
        logits: Option<bool>,
    },
}

impl MaskHead {
    pub fn recognise(outline: &Outline) -> Option<MaskHead> {
        let output = outline.only_output()?;
        let readings = match *output.shape() {
            [height, width] | [1, height, width] => [(height, width, 1, false); 2],
            [1, a, b, c] => [(a, b, c, false), (b, c, a, true)],
            _ => return None,
        };
        // A mask has the proportions of the input, whichever way round the channels are.
        let proportion = |[width, height]: [usize; 2]| (width as f32 / height as f32).ln();
        let distortion = |&(height, width, ..): &(_, _, _, _)| {
            (proportion([width, height]) - proportion(outline.layout.size)).abs()
        };
        let plausible = readings
            .into_iter()
            .filter(|reading| reading.0.min(reading.1) > 1 && distortion(reading) < 0.2);
        let (height, width, channels, channels_first) =
            plausible.min_by(|a, b| distortion(a).total_cmp(&distortion(b)))?;

        let arg_max = outline
            .source(0)
            .map(|(node, _)| node)
            .filter(|node| &*node.operator == "ARG_MAX");
        let is_float = matches!(
            output.element_type(),
            ElementType::Float32 | ElementType::Float16
        );
        let (format, classes) = match channels {
            0 => return None,
            // An enlarged picture.
            3 if width > outline.layout.size[0] => return None,
            1 if arg_max.is_some() || !(is_float || output.quantization().is_some()) => {
                let scores = arg_max.and_then(|node| *node.inputs.first()?);
                let scores = scores.map(|tensor| {
                    outline.model.file.main().tensors[tensor]
                        .info
                        .element_count()
                });
                (
                    Format::Indices,
                    scores
                        .map(|count| count / (width * height))
                        .filter(|&classes| classes > 1),
                )
            }
            1 => (
                Format::Foreground {
                    logits: outline.gives_logits(),
                },
                Some(2),
            ),
            _ => (
                Format::Scores {
                    channels,
                    channels_first,
                },
                Some(channels),
            ),
        };
        Some(MaskHead {
            format,
            size: [width, height],
            classes,
        })
    }

    pub fn is_foreground(&self) -> bool {
        matches!(self.format, Format::Foreground { .. })
    }

    fn decode(&self, output: &[f32], threshold: f32, cells: &mut [u16]) {
        match self.format {
            Format::Indices => cells
                .iter_mut()
                .zip(output)
                .for_each(|(cell, index)| *cell = (index + 0.5) as u16),
            Format::Scores {
                channels,
                channels_first,
            } => {
                let (cell_step, channel_step) = if channels_first {
                    (1, cells.len())
                } else {
                    (channels, 1)
                };
                for (at, cell) in cells.iter_mut().enumerate() {
                    let scores = output
                        .iter()
                        .skip(at * cell_step)
                        .step_by(channel_step)
                        .take(channels);
                    *cell = best(scores.copied()).0 as u16;
                }
            }
            Format::Foreground { logits } => {
                let logits = are_logits(logits, output);
                for (cell, &score) in cells.iter_mut().zip(output) {
                    *cell = u16::from(if logits { sigmoid(score) } else { score } >= threshold);
                }
            }
        }
    }
}
