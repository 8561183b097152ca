//! Depthwise convolutions and maximum pooling, which read each tap's channels through a pointer.
//!
//! The chip multiplies four channels at a time by a diagonal matrix. Here all its groups are one
//! layer, without the zeros.

use std::{collections::HashMap, rc::Rc};

use runecoral_cpu::operator::check_interrupt;
use runecoral_kernels::{
    Cpu,
    indirect::{Depthwise, OutputRange},
};
use runecoral_model::error::GraphError;

use super::{
    filter::{self, Channel, Filter, LayerKey},
    operands::{Column, Operands},
    tables::Tabulator,
};
use crate::emulator::{
    graph::{Graph, OperationId, Piece, Stream},
    operation::Operation,
    value::Byte,
};

/// An operation, and the copy that lines up the channels of a tap where they are scattered.
#[derive(Clone, Copy)]
struct Operations {
    main: OperationId,
    copy: OperationId,
}

/// The channels of one tap.
#[derive(Clone)]
struct Tap {
    pointer: Byte,
    /// The channels that are unwritten.
    holes: Vec<usize>,
}

impl Operations {
    fn new(main: Operation, graph: &mut Graph) -> Result<Operations, GraphError> {
        Ok(Operations {
            main: graph.register(main)?,
            copy: graph.register(Operation::Copy)?,
        })
    }

    /// Finds `bytes` side by side, or puts them so. Those from `used` on only pad the last word.
    fn locate(&self, bytes: &[Byte], used: usize, graph: &mut Graph) -> Result<Tap, GraphError> {
        let holes: Vec<usize> = (0..used).filter(|&at| bytes[at].is_unwritten()).collect();
        let first = bytes[0];
        let is_in_line = |(at, &byte): (usize, &Byte)| {
            byte == first.plus(at) || byte.is_unwritten() && at + 4 > bytes.len()
        };
        let pointer = if first.is_variable() && bytes[..used].iter().enumerate().all(is_in_line) {
            first
        } else if bytes.iter().any(|byte| byte.is_variable()) {
            let piece = Piece {
                items: bytes.len(),
                streams: vec![Stream::of(bytes)],
                pointers: Vec::new(),
            };
            graph.append(self.copy, piece, bytes.len())?
        } else {
            let values = bytes.iter().map(|byte| byte.value().unwrap_or(0));
            graph.constant(&values.collect::<Vec<u8>>())?
        };
        Ok(Tap { pointer, holes })
    }

    /// Adds pixels that have so many `taps` each, and returns the first of their bytes.
    fn append(
        &self,
        taps: &[Rc<Tap>],
        pixels: usize,
        channels: usize,
        graph: &mut Graph,
    ) -> Result<Byte, GraphError> {
        let piece = Piece {
            items: pixels,
            streams: Vec::new(),
            pointers: taps.iter().map(|tap| tap.pointer).collect(),
        };
        graph.append(self.main, piece, pixels * channels)
    }
}

struct DepthwiseLayer {
    operations: Operations,
    /// For each channel, which byte of a tap's word it reads.
    lanes: Vec<usize>,
    /// The channels before those that only pad the last word.
    used: usize,
}

#[derive(Default)]
pub struct Channelwise {
    /// None where the weights are not diagonal, or the kernel cannot take them.
    depthwise: HashMap<LayerKey, Option<Rc<DepthwiseLayer>>>,
    /// By channels and taps.
    maxima: HashMap<[usize; 2], Operations>,
}

impl Channelwise {
    pub fn depthwise(
        &mut self,
        operands: &Operands,
        filters: &[Rc<Filter>],
        cpu: Cpu,
        graph: &mut Graph,
    ) -> Result<Option<Vec<Byte>>, GraphError> {
        let plan = operands.plan;
        let has_words = plan.op.channels == 4 && plan.depth().is_multiple_of(4);
        let range = operands.stage.output_range().filter(|_| has_words);
        let Some((range, offsets)) = range.and_then(|its| Some((its, group_offsets(operands)?)))
        else {
            return Ok(None);
        };
        let groups = plan.groups();
        let filters: Vec<&Filter> = groups.iter().map(|its| &*filters[its.class]).collect();
        let channels = filter::channels(&filters);
        let key = LayerKey::new(&filters, range);
        let layer = match self.depthwise.get(&key) {
            Some(known) => known.clone(),
            None => DepthwiseLayer::new(&channels, plan.depth() / 4, range, cpu, graph)?,
        };
        self.depthwise.insert(key, layer.clone());
        let Some(layer) = layer else {
            return Ok(None);
        };
        let taps = layer.locate_taps(operands, &offsets, graph)?;
        let pixels = groups[0].results.len();
        let first = (layer.operations).append(&taps, pixels, channels.len(), graph)?;

        let mut values = operands.blank();
        let place = |pixel: usize, channel: usize| {
            4 * groups[channel / 4].results[pixel] as usize + channel % 4
        };
        for (pixel, taps) in taps.chunks(plan.depth() / 4).enumerate() {
            for channel in (0..channels.len()).filter(|&at| channels[at].is_some()) {
                values[place(pixel, channel)] = first.plus(pixel * channels.len() + channel);
            }
            for (number, tap) in taps.iter().enumerate() {
                for &hole in &tap.holes {
                    let index = 4 * number + layer.lanes[hole];
                    if channels[hole].is_some_and(|its| its.weights[index] != 0) {
                        values[place(pixel, hole)] = Byte::UNWRITTEN;
                    }
                }
            }
        }
        Ok(Some(values))
    }

    pub fn maximum(
        &mut self,
        operands: &Operands,
        graph: &mut Graph,
    ) -> Result<Option<Vec<Byte>>, GraphError> {
        let plan = operands.plan;
        let channels = plan.op.channels;
        if plan.op.products != 1 || plan.op.weight_width != 1 || plan.loads > 0 {
            return Ok(None);
        }
        let taps = plan.terms;
        let operations = match self.maxima.get(&[channels, taps]) {
            Some(&known) => known,
            None => Operations::new(Operation::Maximum { channels, taps }, graph)?,
        };
        self.maxima.insert([channels, taps], operations);
        let mut located: Vec<Option<Rc<Tap>>> = vec![None; 4 * operands.rows.len()];
        let mut all_taps = Vec::new();
        for &cell in (0..plan.results()).flat_map(|result| plan.cells(plan.class(result))) {
            let known = &mut located[4 * cell.slot as usize + usize::from(cell.lane)];
            if known.is_none() {
                let bytes = (0..channels).map(|channel| operands.weight(cell, channel, 0));
                let tap = operations.locate(&bytes.collect::<Vec<_>>(), channels, graph)?;
                *known = Some(Rc::new(tap));
            }
            all_taps.extend(known.clone());
        }
        let first = operations.append(&all_taps, plan.results(), channels, graph)?;

        let stage = &operands.stage;
        let finish =
            |byte: u8, _| stage.apply(i64::from(byte) + i64::from(stage.offset), stage.scale) as u8;
        let first = Tabulator::new(&finish).map(first, graph)?;
        let mut values = operands.blank();
        let results = values.chunks_mut(plan.stride()).zip(all_taps.chunks(taps));
        for (result, (values, taps)) in results.enumerate() {
            for (channel, value) in values[..channels].iter_mut().enumerate() {
                *value = first.plus(result * channels + channel);
            }
            for &hole in taps.iter().flat_map(|tap| &tap.holes) {
                values[hole] = Byte::UNWRITTEN;
            }
        }
        Ok(Some(values))
    }
}

/// How far each group's inputs lie from the first group's, if that is the same for every pixel
/// and term, and each tap is one word.
fn group_offsets(operands: &Operands) -> Option<Vec<u32>> {
    let plan = operands.plan;
    let groups = plan.groups();
    let of = |result: u32| &operands.addresses[result as usize * plan.terms..][..plan.terms];
    let mut offsets = Vec::new();
    for group in groups {
        let offset = of(group.results[0])[0].wrapping_sub(of(groups[0].results[0])[0]);
        let is_shifted = |(&own, &first): (&u32, &u32)| {
            let pairs = of(own).iter().zip(of(first));
            pairs.fold(true, |all, (own, first)| {
                all & (own.wrapping_sub(*first) == offset)
            })
        };
        let is_parallel = group.results.len() == groups[0].results.len()
            && group.results.iter().zip(&groups[0].results).all(is_shifted);
        offsets.push(is_parallel.then_some(offset)?);
    }
    let address = |result: u32, index: usize| {
        operands.address(result as usize, Column::at(index, plan.op.products))
    };
    let has_words = |&result: &u32| {
        (0..plan.depth()).all(|at| address(result, at) == address(result, at / 4 * 4) + at % 4)
    };
    (plan.op.products == 4 || groups[0].results.iter().all(has_words)).then_some(offsets)
}

impl DepthwiseLayer {
    fn new(
        channels: &[Option<&Channel>],
        taps: usize,
        range: OutputRange,
        cpu: Cpu,
        graph: &mut Graph,
    ) -> Result<Option<Rc<DepthwiseLayer>>, GraphError> {
        let _weights = graph.allowance.reserve(6 * channels.len() * taps)?;
        let mut lanes = Vec::new();
        let mut used = channels.len() - 3;
        for (number, channel) in channels.iter().enumerate() {
            let weights = channel
                .iter()
                .flat_map(|its| its.weights.iter().enumerate());
            let mut read = weights
                .filter(|&(_, &weight)| weight != 0)
                .map(|(at, _)| at % 4);
            let lane = read.next();
            if read.any(|other| Some(other) != lane) {
                return Ok(None);
            }
            if lane.is_some() {
                used = used.max(number + 1);
            }
            lanes.push(lane.unwrap_or(number % 4));
        }
        let index = |channel: usize, tap: usize| 4 * tap + lanes[channel];
        let weights = filter::for_kernel(channels, taps, &index, range);
        let Some(depthwise) = weights.and_then(|weights| Depthwise::new(cpu, weights)) else {
            return Ok(None);
        };
        let operations = Operations::new(Operation::Depthwise(depthwise), graph)?;
        Ok(Some(Rc::new(DepthwiseLayer {
            operations,
            lanes,
            used,
        })))
    }

    /// `[pixel][tap]`
    fn locate_taps(
        &self,
        operands: &Operands,
        offsets: &[u32],
        graph: &mut Graph,
    ) -> Result<Vec<Rc<Tap>>, GraphError> {
        let plan = operands.plan;
        let mut located: HashMap<usize, Rc<Tap>> = HashMap::new();
        let mut taps = Vec::new();
        let mut bytes = Vec::new();
        for &result in &plan.groups()[0].results {
            check_interrupt()?;
            for index in (0..plan.depth()).step_by(4) {
                let base = operands.address(result as usize, Column::at(index, plan.op.products));
                if let Some(known) = located.get(&base) {
                    taps.push(Rc::clone(known));
                    continue;
                }
                bytes.clear();
                bytes.extend(self.lanes.iter().enumerate().map(|(channel, lane)| {
                    let word = offsets[channel / 4].wrapping_add(base as u32);
                    operands.memory[word as usize + lane]
                }));
                let tap = Rc::new(self.operations.locate(&bytes, self.used, graph)?);
                located.insert(base, Rc::clone(&tap));
                taps.push(tap);
            }
        }
        Ok(taps)
    }
}
