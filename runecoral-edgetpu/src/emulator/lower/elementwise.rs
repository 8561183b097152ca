//! Operations whose every value is the same function of one or two bytes: copies, activations,
//! and sums and products of two tensors.

use std::{collections::HashMap, rc::Rc};

use runecoral_model::error::GraphError;

use super::{
    filter::{Channel, Filter},
    operands::{Column, Operands},
    tables::Tabulator,
};
use crate::emulator::{
    compute::{
        pairwise::{Combination, Pairwise},
        requantize::OutputStage,
    },
    graph::{Graph, OperationId, Piece, Stream},
    operation::Operation,
    value::Byte,
};

/// `(combination + bias) × scale`
#[derive(Debug, Clone, Copy, PartialEq)]
struct Function {
    combination: Combination,
    bias: i64,
    scale: f32,
}

impl Function {
    fn apply(&self, stage: &OutputStage, a: u8, b: u8) -> u8 {
        let sum = i64::from(self.combination.of(a, b)) + self.bias;
        stage.apply(sum, self.scale) as u8
    }
}

/// Where a channel's value comes from.
#[derive(Clone, Copy)]
enum Origin {
    Fixed(Byte),
    Inputs([Column; 2]),
}

/// A value, by its place among the results', and the two bytes that it is a function of.
struct Element {
    place: usize,
    operands: [Byte; 2],
}

#[derive(Default)]
pub struct Elementwise {
    operations: HashMap<Pairwise, OperationId>,
}

impl Elementwise {
    /// For constant weights, of which each channel has at most two.
    pub fn weighted(
        &mut self,
        operands: &Operands,
        filters: &[Rc<Filter>],
        graph: &mut Graph,
    ) -> Result<Option<Vec<Byte>>, GraphError> {
        let mut function = None;
        let origins_in = |filter: &Rc<Filter>| -> Option<Vec<Origin>> {
            let channels = filter.channels.iter();
            let origins = channels.map(|its| origin(operands, its.as_ref(), &mut function));
            origins.collect()
        };
        let Some(origins) = filters.iter().map(origins_in).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let plan = operands.plan;
        let mut values = operands.blank();
        let mut elements = Vec::with_capacity(values.len());
        for &result in plan.by_address() {
            let result = result as usize;
            let places = result * plan.stride()..;
            for (place, origin) in places.zip(&origins[plan.class_of[result] as usize]) {
                match *origin {
                    Origin::Fixed(byte) => values[place] = byte,
                    Origin::Inputs([a, b]) => elements.push(Element {
                        place,
                        operands: [operands.input(result, a), operands.input(result, b)],
                    }),
                }
            }
        }
        match function {
            Some(function) => self.compute(function, &operands.stage, &elements, values, graph),
            None => Ok(Some(values)),
        }
    }

    /// For one input times one weight, in a single channel.
    pub fn product(
        &mut self,
        operands: &Operands,
        graph: &mut Graph,
    ) -> Result<Option<Vec<Byte>>, GraphError> {
        let plan = operands.plan;
        let op = &plan.op;
        let has_one_product = plan.depth() == 1 && op.weight_width == 1;
        let has_one_channel = operands.rows.iter().all(|row| row.columns() <= 1);
        let is_uniform = plan.loads == 0 && op.zero_rows.is_none();
        let zero_points = [op.input_zero, op.weight_zero].map(i32::from);
        let has_byte_zeros = zero_points.iter().all(|&zero| zero < 256);
        if !(has_one_product && has_one_channel && is_uniform && has_byte_zeros) {
            return Ok(None);
        }
        let function = Function {
            combination: Combination::Product { zero_points },
            bias: op.stage.offset.into(),
            scale: op.stage.scale,
        };
        let element = |&result: &u32| {
            let result = result as usize;
            let weight = operands.weight(plan.cells(plan.class(result))[0], 0, 0);
            Element {
                place: result * plan.stride(),
                operands: [operands.input(result, Column::default()), weight],
            }
        };
        let elements: Vec<Element> = plan.by_address().iter().map(element).collect();
        self.compute(
            function,
            &operands.stage,
            &elements,
            operands.blank(),
            graph,
        )
    }

    /// Fills in `elements`: by tables if all allow it, and otherwise with a layer.
    fn compute(
        &mut self,
        function: Function,
        stage: &OutputStage,
        elements: &[Element],
        mut values: Vec<Byte>,
        graph: &mut Graph,
    ) -> Result<Option<Vec<Byte>>, GraphError> {
        let apply = |a: u8, b: u8| function.apply(stage, a, b);
        if tabulate(&apply, elements, &mut values, graph)? {
            return Ok(Some(values));
        }
        let Function {
            combination,
            bias,
            scale,
        } = function;
        let Some(pairwise) = Pairwise::new(combination, bias, scale, stage) else {
            return Ok(None);
        };
        let operation = match self.operations.get(&pairwise) {
            Some(&known) => known,
            None => graph.register(Operation::Pairwise(pairwise))?,
        };
        self.operations.insert(pairwise, operation);
        let is_written = |its: &&Element| !its.operands.contains(&Byte::UNWRITTEN);
        let mut piece = Piece::default();
        piece.streams.resize(2, Stream::default());
        for element in elements.iter().filter(is_written) {
            piece.streams[0].push(element.operands[0]);
            piece.streams[1].push(element.operands[1]);
            piece.items += 1;
        }
        let bytes = piece.items;
        let first = graph.append(operation, piece, bytes)?;
        for (offset, element) in elements.iter().filter(is_written).enumerate() {
            values[element.place] = first.plus(offset);
        }
        Ok(Some(values))
    }
}

/// Whether tables could fill in all the elements.
fn tabulate(
    function: &dyn Fn(u8, u8) -> u8,
    elements: &[Element],
    values: &mut [Byte],
    graph: &mut Graph,
) -> Result<bool, GraphError> {
    let mut tabulator = Tabulator::new(function);
    for element in elements {
        let [a, b] = element.operands;
        match tabulator.apply(a, b, graph)? {
            Some(byte) => values[element.place] = byte,
            None => return Ok(false),
        }
    }
    Ok(true)
}

/// None if the channel reads over two inputs, or has another function than the `common` one.
fn origin(
    operands: &Operands,
    channel: Option<&Channel>,
    common: &mut Option<Function>,
) -> Option<Origin> {
    let Some(channel) = channel else {
        return Some(Origin::Fixed(Byte::UNWRITTEN));
    };
    let weights = channel.weights.iter().copied().enumerate();
    let mut used = weights.filter(|&(_, weight)| weight != 0);
    let Some(first) = used.next() else {
        let value = operands.stage.apply(channel.bias, channel.scale);
        return Some(Origin::Fixed(Byte::constant(value as u8)));
    };
    let second = used.next().unwrap_or((first.0, 0));
    let weights = [first.1, second.1];
    let function = Function {
        combination: Combination::Weighted { weights },
        bias: channel.bias,
        scale: channel.scale,
    };
    let matches = used.next().is_none() && *common.get_or_insert(function) == function;
    let columns = [first.0, second.0].map(|index| Column::at(index, operands.plan.op.products));
    matches.then_some(Origin::Inputs(columns))
}

/// For a resize whose every result is one pixel.
pub fn nearest(operands: &Operands, graph: &mut Graph) -> Result<Option<Vec<Byte>>, GraphError> {
    let plan = operands.plan;
    if plan.terms != 1 || plan.blend.iter().any(|&blend| blend != 1) {
        return Ok(None);
    }
    let scale = |byte: u8, _| operands.stage.apply(byte.into(), operands.stage.scale) as u8;
    let mut tabulator = Tabulator::new(&scale);
    let mut values = operands.blank();
    for (values, &at) in values.chunks_mut(plan.stride()).zip(operands.addresses) {
        let pixel = &operands.memory[at as usize..][..plan.op.channels];
        for (value, &byte) in values.iter_mut().zip(pixel) {
            *value = tabulator.map(byte, graph)?;
        }
    }
    Ok(Some(values))
}
