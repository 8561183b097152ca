//! Convolutions and fully connected layers, as matrix products of gathered inputs.
//!
//! No shape is recovered. Groups of channels that read the same inputs are put side by side, and
//! the pixels of all tiles with the same weights one after another.

use std::{collections::HashMap, rc::Rc};

use runecoral_cpu::operator::check_interrupt;
use runecoral_kernels::{
    Cpu,
    indirect::{OutputRange, Product},
};
use runecoral_model::error::GraphError;

use super::{
    filter::{self, Channel, Filter, LayerKey},
    operands::{Column, Operands},
};
use crate::emulator::{
    graph::{Graph, OperationId, Piece, Stream},
    operation::Operation,
    plan::Group,
    value::Byte,
};

struct Layer {
    operation: OperationId,
    /// The inputs that each pixel gathers, as indices of its weights and as columns.
    indices: Vec<usize>,
    columns: Vec<Column>,
}

#[derive(Default)]
pub struct Dense {
    /// None where the kernel cannot take the weights.
    layers: HashMap<LayerKey, Option<Rc<Layer>>>,
}

impl Dense {
    pub fn lower(
        &mut self,
        operands: &Operands,
        filters: &[Rc<Filter>],
        cpu: Cpu,
        graph: &mut Graph,
    ) -> Result<Option<Vec<Byte>>, GraphError> {
        let Some(range) = operands.stage.output_range() else {
            return Ok(None);
        };
        let mut values = operands.blank();
        let read_alike = |a: &Group, b: &Group| addresses(operands, a).eq(addresses(operands, b));
        for groups in operands.plan.groups().chunk_by(read_alike) {
            check_interrupt()?;
            let filters: Vec<&Filter> = groups.iter().map(|its| &*filters[its.class]).collect();
            let channels = filter::channels(&filters);
            let key = LayerKey::new(&filters, range);
            let layer = match self.layers.get(&key) {
                Some(known) => known.clone(),
                None => Layer::new(operands, &groups[0], &channels, range, cpu, graph)?,
            };
            self.layers.insert(key, layer.clone());
            let Some(layer) = layer else {
                return Ok(None);
            };
            layer.append(operands, groups, &channels, &mut values, graph)?;
        }
        Ok(Some(values))
    }
}

/// The addresses that each of a group's pixels reads.
fn addresses<'a>(operands: &Operands<'a>, group: &Group) -> impl Iterator<Item = &'a [u32]> {
    let terms = operands.plan.terms;
    let all = operands.addresses;
    (group.results.iter()).map(move |&result| &all[result as usize * terms..][..terms])
}

impl Layer {
    fn new(
        operands: &Operands,
        group: &Group,
        channels: &[Option<&Channel>],
        range: OutputRange,
        cpu: Cpu,
        graph: &mut Graph,
    ) -> Result<Option<Rc<Layer>>, GraphError> {
        let plan = operands.plan;
        let products = plan.op.products;
        let _weights =
            (graph.allowance).reserve((channels.len() * plan.depth()).saturating_mul(6))?;
        // An image with fewer than four channels has each pixel padded to a word.
        let is_used = |product: &usize| {
            let weights = channels
                .iter()
                .flatten()
                .map(|its| &its.weights[*product..]);
            weights
                .flat_map(|its| its.iter().step_by(products))
                .any(|&weight| weight != 0)
        };
        let used = (1..products).rfind(is_used).unwrap_or(0) + 1;
        // In the order of memory, the inputs come in the longest runs.
        let address =
            |index: usize| operands.address(group.results[0] as usize, Column::at(index, products));
        let indices = (0..plan.depth()).filter(|index| index % products < used);
        let mut keys: Vec<u64> = indices
            .map(|at| (address(at) as u64) << 32 | at as u64)
            .collect();
        keys.sort_unstable();
        let indices: Vec<usize> = keys.iter().map(|&key| key as u32 as usize).collect();

        let weights = filter::for_kernel(channels, indices.len(), &|_, at| indices[at], range);
        let Some(product) = weights.and_then(|weights| Product::new(cpu, weights)) else {
            return Ok(None);
        };
        graph.allowance.spend(16 * indices.len())?;
        Ok(Some(Rc::new(Layer {
            operation: graph.register(Operation::Dense(product))?,
            columns: indices.iter().map(|&at| Column::at(at, products)).collect(),
            indices,
        })))
    }

    fn append(
        &self,
        operands: &Operands,
        groups: &[Group],
        channels: &[Option<&Channel>],
        values: &mut [Byte],
        graph: &mut Graph,
    ) -> Result<(), GraphError> {
        let plan = operands.plan;
        let mut stream = Stream::default();
        // For each pixel, its unwritten inputs.
        let mut holes = vec![Vec::new(); groups[0].results.len()];
        for (addresses, holes) in addresses(operands, &groups[0]).zip(&mut holes) {
            for (column, &index) in self.columns.iter().zip(&self.indices) {
                let address = addresses[column.term as usize] + column.product;
                let byte = operands.memory[address as usize];
                stream.push(byte);
                if byte.is_unwritten() {
                    holes.push(index);
                }
            }
        }
        let piece = Piece {
            items: holes.len(),
            streams: vec![stream],
            pointers: Vec::new(),
        };
        let first = graph.append(self.operation, piece, holes.len() * channels.len())?;
        let mut start = 0;
        for group in groups {
            check_interrupt()?;
            let own = &channels[start..][..plan.classes[group.class].channels];
            for (pixel, (&result, holes)) in group.results.iter().zip(&holes).enumerate() {
                let values = &mut values[result as usize * plan.stride()..];
                let first = first.plus(pixel * channels.len() + start);
                for (number, (value, channel)) in values.iter_mut().zip(own).enumerate() {
                    if channel.is_some_and(|its| holes.iter().all(|&at| its.weights[at] == 0)) {
                        *value = first.plus(number);
                    }
                }
            }
            start += own.len();
        }
        Ok(())
    }
}
