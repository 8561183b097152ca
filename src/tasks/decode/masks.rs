//! Which class each pixel belongs to.

use std::sync::Arc;

use runecoral_cpu::boxes::Candidate;

use super::{
    decoder::{Decoder, OutputTensors, Shared},
    select::Selector,
};
use crate::tasks::{
    error::TaskError,
    families::family::{Head, InstanceHead, MaskHead},
    picture::geometry::Placement,
    reading::Reading,
    results::{Region, Segmentation},
    task::Task,
};

/// The [`Decoder`] of a [`Segmenter`](crate::tasks::Segmenter).
#[derive(Debug)]
pub struct MaskDecoder {
    shared: Shared,
    source: Source,
    /// The width and height of the grid of cells over the input.
    size: [usize; 2],
    /// The class of each cell.
    cells: Vec<u16>,
    /// The column of cells under each column of the frame that the model saw.
    columns: Vec<usize>,
    /// Pixels by class.
    counts: Vec<usize>,
    result: Segmentation,
}

#[derive(Debug)]
enum Source {
    Grid(Arc<dyn MaskHead>),
    Objects {
        head: Arc<dyn InstanceHead>,
        selector: Selector,
        /// One object's mask.
        logits: Vec<f32>,
    },
}

impl Decoder for MaskDecoder {
    type Results = Segmentation;

    const TASK: Task = Task::Segment;

    fn new(reading: &Reading) -> Result<MaskDecoder, TaskError> {
        let (size, source) = match reading.head.clone() {
            Head::Mask(head) => (head.size(), Source::Grid(head)),
            Head::Instances(head) => {
                let source = Source::Objects {
                    head,
                    selector: Selector::default(),
                    logits: Vec::new(),
                };
                (reading.preprocessing().layout.size, source)
            }
            _ => return Err(reading.wrong_task(Self::TASK)),
        };
        let classes = reading
            .classes
            .unwrap_or(usize::MAX)
            .min(Segmentation::NO_CLASS.into());
        let result = Segmentation {
            regions: Vec::with_capacity(classes.min(256)),
            is_of_objects: matches!(source, Source::Objects { .. }),
            ..Segmentation::default()
        };
        Ok(MaskDecoder {
            shared: Shared::new(reading),
            source,
            size,
            cells: Vec::new(),
            columns: Vec::new(),
            counts: vec![0; classes],
            result,
        })
    }

    fn decode(
        &mut self,
        outputs: &dyn OutputTensors,
        placement: Placement,
    ) -> Result<&Segmentation, TaskError> {
        self.shared.load(outputs)?;
        self.fill_cells(placement);
        self.enlarge(placement);
        self.measure(placement);
        Ok(&self.result)
    }

    fn set_threshold(&mut self, score: f32) -> Result<(), TaskError> {
        self.shared.set_threshold(score)
    }
}

impl MaskDecoder {
    fn fill_cells(&mut self, placement: Placement) {
        let shared = &self.shared;
        self.cells.clear();
        self.cells
            .resize(self.size[0] * self.size[1], Segmentation::NO_CLASS);
        match &mut self.source {
            Source::Grid(head) => {
                head.classes(&shared.reals, shared.selection.threshold, &mut self.cells)
            }
            Source::Objects {
                head,
                selector,
                logits,
            } => {
                let size = head.mask_size();
                logits.resize(size[0] * size[1], 0.0);
                // The best object is painted last, on top.
                for object in selector.select(&**head, shared, placement).iter().rev() {
                    head.mask(&shared.reals, object.index as usize, logits);
                    paint(
                        object,
                        &Logits {
                            values: logits,
                            size,
                        },
                        &mut self.cells,
                        self.size,
                    );
                }
            }
        }
    }

    fn enlarge(&mut self, placement: Placement) {
        let size = self.size;
        let seen = placement.source;
        let [width, height] = placement.frame;
        let cell = |axis: usize, pixel| {
            let cell = placement.to_input(axis, pixel) * size[axis] as f32;
            (cell as usize).min(size[axis] - 1)
        };
        self.columns.clear();
        self.columns.extend((0..seen.width).map(|x| cell(0, x)));
        self.result.width = width;
        self.result.height = height;
        self.result.mask.clear();
        self.result
            .mask
            .resize(width * height, Segmentation::NO_CLASS);
        for y in 0..seen.height {
            let cells = &self.cells[cell(1, y) * size[0]..];
            let pixels = &mut self.result.mask[(seen.top + y) * width + seen.left..];
            for (pixel, &column) in pixels.iter_mut().zip(&self.columns) {
                *pixel = cells[column];
            }
        }
    }

    fn measure(&mut self, placement: Placement) {
        let Segmentation { mask, regions, .. } = &mut self.result;
        self.counts.fill(0);
        for run in mask.chunk_by(u16::eq) {
            if let Some(count) = self.counts.get_mut(usize::from(run[0])) {
                *count += run.len();
            }
        }
        let seen = (placement.source.width * placement.source.height) as f64;
        let occurring = self
            .counts
            .iter()
            .enumerate()
            .filter(|&(_, &count)| count > 0);
        regions.clear();
        regions.extend(occurring.map(|(index, &count)| Region {
            index,
            label: self.shared.labels.shared(index),
            share: (count as f64 / seen) as f32,
        }));
        regions.sort_unstable_by(|a, b| b.share.total_cmp(&a.share).then(a.index.cmp(&b.index)));
        regions.truncate(self.shared.selection.top_k.unwrap_or(usize::MAX));
    }
}

/// An object's coarse mask over the whole input.
struct Logits<'a> {
    values: &'a [f32],
    size: [usize; 2],
}

impl Logits<'_> {
    /// Interpolates at a place in fractions of the input.
    fn at(&self, place: [f32; 2]) -> f32 {
        let [(left, right, across), (top, bottom, down)] = [0, 1].map(|axis| {
            let last = self.size[axis] - 1;
            let cell = (place[axis] * self.size[axis] as f32 - 0.5).max(0.0);
            let before = (cell as usize).min(last);
            (before, (before + 1).min(last), cell.fract())
        });
        let [upper, lower] = [top, bottom].map(|row| {
            let row = &self.values[row * self.size[0]..];
            row[left] + across * (row[right] - row[left])
        });
        upper + down * (lower - upper)
    }
}

/// Gives the object's class to the cells in its box where its mask is positive.
fn paint(object: &Candidate, logits: &Logits, cells: &mut [u16], [width, height]: [usize; 2]) {
    let between = |low: f32, high: f32, length: usize| {
        let [first, end] = [low, high].map(|edge| (edge * length as f32).round() as usize);
        (first..end.min(length)).map(move |cell| (cell, (cell as f32 + 0.5) / length as f32))
    };
    let bounds = object.rectangle;
    for (row, y) in between(bounds.top, bounds.bottom, height) {
        for (column, x) in between(bounds.left, bounds.right, width) {
            if logits.at([x, y]) > 0.0 {
                cells[row * width + column] = object.class as u16;
            }
        }
    }
}
