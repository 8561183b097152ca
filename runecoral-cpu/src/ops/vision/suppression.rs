//! `NON_MAX_SUPPRESSION_V4`, and `V5`, which adds soft suppression and gives the scores too.

use std::collections::BinaryHeap;

use runecoral_kernels::{interrupt, scratch};
use runecoral_model::tensor::ElementType::{Float32, Int32};

use super::ranked::{self, Ranked};
use crate::{
    boxes::{Candidate, Candidates, IouThreshold, Rectangle, SoftNms, Suppression},
    error::OpResult,
    operator::{Inputs, Kernel, Node},
};

const IOU_THRESHOLD: usize = 3;
const SCORE_THRESHOLD: usize = 4;
const SIGMA: usize = 5;

/// The part of a [`Candidate`] that the heap holds.
#[derive(Clone, Copy)]
struct Entry {
    index: u32,
    compared: u32,
}

struct Queue<'a> {
    heap: &'a mut BinaryHeap<Ranked<Entry>>,
    corners: &'a [[f32; 4]],
}

impl Candidates for Queue<'_> {
    fn pop(&mut self) -> Option<Candidate> {
        if interrupt::is_requested() {
            return None;
        }
        let Ranked { score, item } = self.heap.pop()?;
        Some(Candidate {
            rectangle: Rectangle::from_corners(self.corners[item.index as usize]),
            score,
            index: item.index,
            class: 0,
            compared: item.compared,
        })
    }

    /// As in LiteRT, a selected box also goes back, to be suppressed by itself.
    fn requeue(&mut self, candidate: Candidate) {
        self.heap.push(Ranked {
            score: candidate.score,
            item: Entry {
                index: candidate.index,
                compared: candidate.compared,
            },
        });
    }
}

pub(super) fn prepare(node: &mut Node) -> OpResult<Kernel> {
    let [boxes, scores, max_output_size] = node.inputs()?;
    let is_v5 = node.input_count() > SIGMA;
    let types = if is_v5 {
        &[Int32, Float32, Int32][..]
    } else {
        &[Int32, Int32]
    };
    ensure!(
        node.output_count() == types.len(),
        "it should have {} outputs",
        types.len()
    );
    for (index, &wanted) in types.iter().enumerate() {
        node.output(index)?.of_type(wanted)?;
    }
    for index in IOU_THRESHOLD..SIGMA + usize::from(is_v5) {
        let setting = node.input(index)?.of_type(Float32)?;
        ensure!(
            setting.element_count() == 1,
            "{setting} should hold one number"
        );
    }
    let [count] = scores.of_type(Float32)?.dimensions()?;
    ensure!(
        boxes.of_type(Float32)?.shape() == [count, 4],
        "{boxes} should have 4 coordinates for each of {scores}"
    );
    ensure!(
        max_output_size.element_count() == 1,
        "{max_output_size} should hold one number"
    );
    let shape = max_output_size.sizes()?;
    let count_output = types.len() - 1;
    for index in 0..count_output {
        node.set_output_shape(index, &shape)?;
    }
    node.set_output_shape(count_output, &[])?;

    let limit = shape[0].min(count);
    let (mut heap, lease) = ranked::queue(node, count)?;
    let kernel = Kernel::new(move |run| {
        let suppression = read_settings(run.inputs)?;
        let score_threshold = run.inputs.get::<f32>(SCORE_THRESHOLD)?[0];
        heap.clear();
        for (index, &score) in (0..).zip(run.inputs.get::<f32>(1)?) {
            if score > score_threshold {
                let item = Entry { index, compared: 0 };
                heap.push(Ranked { score, item });
            }
        }
        let room = scratch::take(&mut run.scratch, limit.min(heap.len()));
        let queue = Queue {
            heap: &mut heap,
            corners: run.inputs.get::<f32>(0)?.as_chunks().0,
        };
        let selected = suppression.select(queue, room);
        run.check_interrupt()?;

        for output in run.outputs.iter_mut() {
            output.fill(0);
        }
        for (index, found) in run.outputs.get::<i32>(0)?.iter_mut().zip(selected) {
            *index = found.index as i32;
        }
        if is_v5 {
            for (score, found) in run.outputs.get::<f32>(1)?.iter_mut().zip(selected) {
                *score = found.score;
            }
        }
        run.outputs.get::<i32>(count_output)?[0] = selected.len() as i32;
        Ok(())
    });
    let scratch = scratch::bytes::<Candidate>(limit);
    Ok(kernel.with_scratch(scratch).keeping(lease))
}

fn read_settings(inputs: Inputs) -> OpResult<Suppression> {
    let mut soft = None;
    if let Some(operand) = inputs.optional(SIGMA) {
        let sigma = operand.values::<f32>()?[0];
        ensure!(
            sigma >= 0.0,
            "{operand} holds a sigma of {sigma}, below zero"
        );
        soft = (sigma > 0.0).then_some(SoftNms {
            sigma,
            score_threshold: inputs.get::<f32>(SCORE_THRESHOLD)?[0],
        });
    }
    Ok(Suppression {
        iou_threshold: IouThreshold::AtLeast(inputs.get::<f32>(IOU_THRESHOLD)?[0]),
        soft,
    })
}
