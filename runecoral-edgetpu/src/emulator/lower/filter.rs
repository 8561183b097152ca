//! The constant weights of a group of channels, as numbers.

use std::{collections::HashMap, rc::Rc};

use runecoral_kernels::indirect::{OutputRange, Weights};
use runecoral_model::error::GraphError;

use super::operands::Operands;
use crate::emulator::{
    allowance::Allowance,
    plan::{Cell, Class},
    value::{self, Byte, Row},
};

/// One output channel: `(Σ weight × input + bias) × scale`, with the zero points folded in.
pub struct Channel {
    pub weights: Vec<i32>,
    pub bias: i64,
    pub scale: f32,
}

pub struct Filter {
    /// The same for all filters with the same contents.
    pub id: usize,
    /// None for a channel that depends on unwritten memory.
    pub channels: Vec<Option<Channel>>,
}

/// Everything that a filter depends on.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    /// The row and lane of each step that is not padding.
    cells: Vec<Option<(Row, u8)>>,
    /// Zero points, scales and biases.
    rows: [Option<Row>; 3],
    fields: [u32; 7],
}

/// The filters that have been read. Tiles and instructions that share weights get the same one.
#[derive(Default)]
pub struct Filters(HashMap<Key, Rc<Filter>>);

impl Filters {
    /// One for each class of an operation whose weights are constant.
    pub fn of(
        &mut self,
        operands: &Operands,
        allowance: &Allowance,
    ) -> Result<Vec<Rc<Filter>>, GraphError> {
        let mut filters = Vec::new();
        for class in &operands.plan.classes {
            let key = key(operands, class);
            if let Some(known) = self.0.get(&key) {
                filters.push(Rc::clone(known));
                continue;
            }
            let channel_bytes = size_of::<Channel>() + 4 * operands.plan.depth();
            let rows = key.cells.iter().flatten().map(|(row, _)| row.size());
            allowance.spend(class.channels * channel_bytes + rows.sum::<usize>() + 256)?;
            let channels = (0..class.channels).map(|channel| read(operands, class, channel));
            let filter = Rc::new(Filter {
                id: self.0.len(),
                channels: channels.collect(),
            });
            self.0.insert(key, Rc::clone(&filter));
            filters.push(filter);
        }
        Ok(filters)
    }
}

fn key(operands: &Operands, class: &Class) -> Key {
    let op = &operands.plan.op;
    let cells = operands.plan.cells(class).iter();
    let rows = [
        operands.zero_row(class),
        operands.scales(class),
        operands.biases(class),
    ];
    let contents = |cell: &Cell| {
        (!cell.is_padding).then(|| (operands.rows[cell.slot as usize].clone(), cell.lane))
    };
    Key {
        cells: cells.map(contents).collect(),
        rows: rows.map(|row| row.cloned()),
        fields: [
            class.channels as u32,
            op.products as u32,
            op.weight_width as u32,
            op.input_zero.into(),
            op.weight_zero.into(),
            op.stage.offset as u32,
            op.stage.scale.to_bits(),
        ],
    }
}

fn read(operands: &Operands, class: &Class, channel: usize) -> Option<Channel> {
    let op = &operands.plan.op;
    let stored = |row: Option<&Row>, width: usize, otherwise: u32| match row {
        Some(row) => value::number(&row.column(channel)[..width]),
        None => Some(otherwise),
    };
    let zero = stored(
        operands.zero_row(class),
        op.weight_width,
        op.weight_zero.into(),
    )?;
    let bias = stored(operands.biases(class), 4, 0)? as i32;
    let scale = f32::from_bits(stored(operands.scales(class), 4, 1f32.to_bits())?);
    let mut weights = Vec::with_capacity(operands.plan.depth());
    for &cell in operands.plan.cells(class) {
        if cell.is_padding {
            weights.resize(weights.len() + op.products, 0);
            continue;
        }
        let mut column: [Byte; 4] = operands.rows[cell.slot as usize].column(channel);
        if cell.lane != 0 {
            column.rotate_left(cell.lane.into());
        }
        for weight in column.chunks(op.weight_width).take(op.products) {
            weights.push(value::number(weight)? as i32 - zero as i32);
        }
    }
    let sum: i64 = weights.iter().copied().map(i64::from).sum();
    Some(Channel {
        weights,
        bias: i64::from(bias) + i64::from(op.stage.offset) - sum * i64::from(op.input_zero),
        scale: op.stage.scale * scale,
    })
}

/// The channels of several filters, side by side.
pub fn channels<'a>(filters: &[&'a Filter]) -> Vec<Option<&'a Channel>> {
    let all = filters.iter().flat_map(|filter| &filter.channels);
    all.map(Option::as_ref).collect()
}

/// Weights for a kernel, unless they are too wide for one. `index` says which of a channel's own
/// weights lies at each depth.
pub fn for_kernel(
    channels: &[Option<&Channel>],
    depth: usize,
    index: &dyn Fn(usize, usize) -> usize,
    range: OutputRange,
) -> Option<Weights> {
    let mut weights = Weights {
        depth,
        weights: vec![0; channels.len() * depth],
        biases: vec![0; channels.len()],
        scales: vec![0.0; channels.len()],
        range,
    };
    for (number, channel) in channels.iter().enumerate() {
        let Some(channel) = channel else {
            continue;
        };
        for (at, weight) in weights.weights[number * depth..][..depth]
            .iter_mut()
            .enumerate()
        {
            *weight = channel.weights[index(number, at)].try_into().ok()?;
        }
        weights.biases[number] = channel.bias.try_into().ok()?;
        weights.scales[number] = channel.scale;
    }
    Some(weights)
}

/// Tells layers apart: two with the same key compute the same function of their inputs.
#[derive(PartialEq, Eq, Hash)]
pub struct LayerKey(Vec<usize>, OutputRange);

impl LayerKey {
    pub fn new(filters: &[&Filter], range: OutputRange) -> LayerKey {
        LayerKey(filters.iter().map(|filter| filter.id).collect(), range)
    }
}
