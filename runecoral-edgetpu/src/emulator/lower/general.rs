//! The plain loop: computed at once where all is known, and otherwise recorded as it is.

use runecoral_cpu::operator::check_interrupt;
use runecoral_model::error::GraphError;

use super::operands::{Operands, Results};
use crate::emulator::{
    compute::reduction::{Arguments, Formula, Reduction},
    graph::{Graph, Piece, Stream},
    operation::Operation,
    plan::{Cell, Class},
    value::{self, Byte, Row},
};

pub fn lower(operands: &Operands, graph: &mut Graph) -> Result<Results, GraphError> {
    let formula = formula(operands);
    let classes = formula
        .classes
        .iter()
        .max()
        .map_or(0, |&last| last as usize + 1);
    let elements = (classes * formula.channels + formula.classes.len()) as u64;
    let bytes = elements * (formula.depth as u64 + 8) * 2 * size_of::<Byte>() as u64;
    let _arguments = (graph.allowance).reserve(bytes.try_into().unwrap_or(usize::MAX))?;
    let arguments = match operands.plan.op.resize {
        Some(_) => resize_arguments(operands),
        None => arguments(operands),
    };
    let spoiled = spoiled_channels(&formula, &arguments)?;
    let shape = formula.clone();
    let bytes = compute(formula, &arguments, graph)?;

    let mut results = Results {
        values: operands.blank(),
        sums: Vec::new(),
    };
    let values = results.values.chunks_exact_mut(operands.plan.stride());
    let computed = bytes.chunks_exact(shape.result_bytes());
    for ((values, computed), spoiled) in values.zip(computed).zip(spoiled) {
        let kept = |channel: usize, byte: Byte| match spoiled >> channel & 1 {
            0 => byte,
            _ => Byte::UNWRITTEN,
        };
        let (own, sums) = computed.split_at(shape.value_bytes());
        for (at, &byte) in own.iter().enumerate() {
            values[at] = kept(at / shape.stage.width, byte);
        }
        let sums = sums.iter().enumerate();
        (results.sums).extend(sums.map(|(at, &byte)| kept(at / 4, byte)));
    }
    Ok(results)
}

fn formula(operands: &Operands) -> Formula {
    let plan = operands.plan;
    let op = &plan.op;
    let mut formula = Formula {
        reduction: op.reduction,
        classes: plan.class_of.clone(),
        depth: plan.depth(),
        channels: op.channels,
        input_width: op.input_width,
        weight_width: op.weight_width,
        input_zero: op.input_zero,
        weight_zero: match op.reduction {
            Reduction::Maximum => 0,
            _ => op.weight_zero,
        },
        stage: operands.stage,
        yields_sums: operands.yields_sums,
    };
    if op.resize.is_some() {
        // The blend takes the place of the inputs, and each result's pixels that of the weights.
        formula.classes = (0..plan.results() as u32).collect();
        formula.depth = plan.terms;
        formula.input_width = 2;
        formula.weight_width = 1;
        formula.input_zero = 0;
        formula.weight_zero = 0;
    }
    formula
}

fn resize_arguments(operands: &Operands) -> Arguments<Vec<Byte>> {
    let plan = operands.plan;
    let mut arguments = Arguments::<Vec<Byte>>::default();
    for (blend, &at) in plan.blend.iter().zip(operands.addresses) {
        (arguments.inputs).extend(blend.to_le_bytes().map(Byte::constant));
        (arguments.weights).extend(&operands.memory[at as usize..][..plan.op.channels]);
    }
    arguments
}

fn arguments(operands: &Operands) -> Arguments<Vec<Byte>> {
    let plan = operands.plan;
    let op = &plan.op;
    let append = |to: &mut Vec<Byte>, row: Option<&Row>, width: usize| {
        for channel in 0..op.channels {
            to.extend(row.iter().flat_map(|row| row.column(channel)).take(width));
        }
    };
    let mut arguments = Arguments::<Vec<Byte>>::default();
    for &at in operands.addresses {
        let step = &operands.memory[at as usize..][..op.products * op.input_width];
        arguments.inputs.extend(step);
    }
    for class in &plan.classes {
        for &cell in plan.cells(class) {
            for product in 0..op.products {
                for channel in 0..op.channels {
                    let bytes = weight(operands, class, cell, product, channel);
                    arguments.weights.extend(&bytes[..op.weight_width]);
                }
            }
        }
        append(
            &mut arguments.weight_zeros,
            operands.zero_row(class),
            op.weight_width,
        );
        append(&mut arguments.biases, operands.biases(class), 4);
        append(&mut arguments.scales, operands.scales(class), 4);
    }
    for &row in &operands.carried {
        append(&mut arguments.carried, Some(row), 4);
    }
    arguments
}

/// The bytes of one weight, of which the second may be unused.
fn weight(
    operands: &Operands,
    class: &Class,
    cell: Cell,
    product: usize,
    channel: usize,
) -> [Byte; 2] {
    let op = &operands.plan.op;
    let stored =
        [0, 1].map(|byte| operands.weight(cell, channel, product * op.weight_width + byte));
    if op.reduction == Reduction::Maximum {
        // A softmax leaves all multipliers on, and fills only the lane that it addresses.
        let is_spare = product > 0 && stored[0].is_unwritten();
        return if is_spare { [Byte::ZERO; 2] } else { stored };
    }
    if !cell.is_padding {
        return stored;
    }
    match operands.zero_row(class) {
        Some(row) => [0, 1].map(|byte| row.byte(4 * channel + byte)),
        None => op.weight_zero.to_le_bytes().map(Byte::constant),
    }
}

/// Element `index` of an argument. An argument that is not used has no bytes.
fn element(bytes: &[Byte], width: usize, index: usize) -> &[Byte] {
    bytes.get(index * width..(index + 1) * width).unwrap_or(&[])
}

fn has_hole(bytes: &[Byte]) -> bool {
    bytes.iter().any(|byte| byte.is_unwritten())
}

/// For each result, a bit for each channel that depends on an unwritten byte.
fn spoiled_channels(
    formula: &Formula,
    arguments: &Arguments<Vec<Byte>>,
) -> Result<Vec<u64>, GraphError> {
    let class_bytes = formula.depth * formula.channels * formula.weight_width;
    let classes = arguments.weights.chunks(class_bytes);
    let holes_in_class: Vec<bool> = classes.map(has_hole).collect();
    let mut spoiled = vec![0; formula.classes.len()];
    for (result, spoiled) in spoiled.iter_mut().enumerate() {
        let class = formula.classes[result] as usize;
        let inputs = element(
            &arguments.inputs,
            formula.depth * formula.input_width,
            result,
        );
        let has_holes = holes_in_class[class] || has_hole(inputs);
        if has_holes {
            check_interrupt()?;
        }
        for channel in 0..formula.channels {
            let own = class * formula.channels + channel;
            let carried = element(&arguments.carried, 4, result * formula.channels + channel);
            let is_spoiled = has_hole(element(&arguments.biases, 4, own))
                || has_hole(element(&arguments.scales, 4, own))
                || has_hole(element(&arguments.weight_zeros, formula.weight_width, own))
                || has_hole(carried)
                || has_holes && has_spoiled_term(formula, arguments, inputs, class, channel);
            *spoiled |= u64::from(is_spoiled) << channel;
        }
    }
    Ok(spoiled)
}

/// An unwritten factor does no harm if the other is known to be zero.
fn has_spoiled_term(
    formula: &Formula,
    arguments: &Arguments<Vec<Byte>>,
    inputs: &[Byte],
    class: usize,
    channel: usize,
) -> bool {
    let width = formula.weight_width;
    let weight_zero = match element(
        &arguments.weight_zeros,
        width,
        class * formula.channels + channel,
    ) {
        [] => Some(formula.weight_zero.into()),
        zero => value::number(zero),
    };
    let multiplies = formula.reduction == Reduction::Products;
    (0..formula.depth).any(|term| {
        let index = (class * formula.depth + term) * formula.channels + channel;
        let weight = element(&arguments.weights, width, index);
        let input = element(inputs, formula.input_width, term);
        let has_zero_input = value::number(input) == Some(formula.input_zero.into());
        let has_zero_weight = weight_zero.is_some() && value::number(weight) == weight_zero;
        let vanishes = multiplies && (has_zero_input || has_zero_weight);
        (has_hole(input) || has_hole(weight)) && !vanishes
    })
}

/// The bytes of every result.
fn compute(
    formula: Formula,
    arguments: &Arguments<Vec<Byte>>,
    graph: &mut Graph,
) -> Result<Vec<Byte>, GraphError> {
    let length = formula.classes.len() * formula.result_bytes();
    let parts = arguments.as_array();
    if parts.into_iter().flatten().any(|byte| byte.is_variable()) {
        let piece = Piece {
            items: 1,
            streams: parts.iter().map(|part| Stream::of(part)).collect(),
            pointers: Vec::new(),
        };
        let operation = graph.register(Operation::General(formula))?;
        let first = graph.append(operation, piece, length)?;
        return Ok((0..length).map(|offset| first.plus(offset)).collect());
    }
    let known = |part: &Vec<Byte>| part.iter().map(|byte| byte.value().unwrap_or(0)).collect();
    let parts: [Vec<u8>; 6] = parts.map(known);
    let mut output = vec![0; length];
    let arguments = Arguments::from_array(parts.each_ref().map(Vec::as_slice));
    formula.evaluate(&arguments, &mut output);
    check_interrupt()?;
    Ok(output.into_iter().map(Byte::constant).collect())
}
