//! Greedy non-maximum suppression, hard or soft.

use runecoral_model::tensor::ElementType::{Float32, Int32};

use super::{ranked, ranked::Ranked};
use crate::{
    error::OpResult,
    operator::{Kernel, Node},
};

#[derive(Clone, Copy)]
struct Candidate {
    index: u32,
    /// The number of selected boxes that have already lowered its score.
    compared: u32,
}

/// Version 5 has a sixth input, for soft suppression, and gives the scores too.
pub(super) fn prepare(node: &mut Node) -> OpResult<Kernel> {
    let [boxes, scores, most] = node.inputs()?;
    let is_soft = node.input_count() > 5;
    let types = if is_soft {
        &[Int32, Float32, Int32][..]
    } else {
        &[Int32, Int32]
    };
    ensure!(
        node.output_count() == types.len(),
        "it should have {} outputs",
        types.len()
    );
    types
        .iter()
        .enumerate()
        .try_for_each(|(index, &wanted)| node.output(index)?.of_type(wanted).map(drop))?;
    for index in 3..5 + usize::from(is_soft) {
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
    ensure!(most.element_count() == 1, "{most} should hold one number");
    let (shape, last) = (most.sizes()?, types.len() - 1);
    (0..last).try_for_each(|index| node.set_output_shape(index, &shape))?;
    node.set_output_shape(last, &[])?;

    let mut room = ranked::queue(node, count)?;
    Ok(Kernel::new(move |run| {
        let (queue, _lease) = &mut room;
        let setting = |index| run.inputs.get::<f32>(index).map(|values| values[0]);
        let (most_overlap, least_score, sigma) = (
            setting(3)?,
            setting(4)?,
            if is_soft { setting(5)? } else { 0.0 },
        );
        ensure!(
            sigma >= 0.0,
            "{} holds a sigma of {sigma}, below zero",
            run.inputs.operand(5)?
        );
        let boxes = run.inputs.get::<f32>(0)?.as_chunks::<4>().0;
        queue.clear();
        for (index, &score) in (0..)
            .zip(run.inputs.get::<f32>(1)?)
            .filter(|&(_, &score)| score > least_score)
        {
            queue.push(Ranked {
                score,
                item: Candidate { index, compared: 0 },
            });
        }

        run.outputs.iter_mut().for_each(|output| output.fill(0));
        let [indices, scores] = run.outputs.split()?;
        let (indices, scores): (&mut [u32], &mut [f32]) = (
            bytemuck::cast_slice_mut(indices),
            if is_soft {
                bytemuck::cast_slice_mut(scores)
            } else {
                &mut []
            },
        );
        let (wanted, mut selected) = (indices.len().min(queue.len()), 0);
        while selected < wanted
            && let Some(Ranked {
                score: before,
                item,
            }) = queue.pop()
        {
            run.session.check_interrupt()?;
            let mut rivals = indices[item.compared as usize..selected].iter().rev();
            let lowered = rivals.try_fold(before, |score, &rival| {
                let overlap = overlap(boxes[item.index as usize], boxes[rival as usize]);
                let lowered = if sigma > 0.0 {
                    score * (-0.5 / sigma * overlap * overlap).exp()
                } else {
                    score
                };
                (lowered > least_score && overlap < most_overlap).then_some(lowered)
            });
            let Some(score) = lowered else { continue };
            // As in LiteRT, a selected box also goes back, to be suppressed by itself.
            queue.push(Ranked {
                score,
                item: Candidate {
                    compared: selected as u32,
                    ..item
                },
            });
            if score == before {
                indices[selected] = item.index;
                if is_soft {
                    scores[selected] = score;
                }
                selected += 1;
            }
        }
        run.outputs
            .get::<i32>(last)
            .map(|count| count[0] = selected as i32)
    }))
}

/// The intersection over the union of two boxes, each given by two opposite corners.
fn overlap(first: [f32; 4], second: [f32; 4]) -> f32 {
    let spans = |[y, x, other_y, other_x]: [f32; 4]| {
        [(y, other_y), (x, other_x)].map(|(a, b)| (a.min(b), a.max(b)))
    };
    let area = |[(top, bottom), (left, right)]: [(f32, f32); 2]| {
        (bottom - top).max(0.0) * (right - left).max(0.0)
    };
    let (first, second) = (spans(first), spans(second));
    let shared = area([0, 1].map(|axis| {
        (
            first[axis].0.max(second[axis].0),
            first[axis].1.min(second[axis].1),
        )
    }));
    if shared > 0.0 {
        shared / (area(first) + area(second) - shared)
    } else {
        0.0
    }
}
