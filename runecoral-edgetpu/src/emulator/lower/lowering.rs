//! Chooses the form of each operation.

use runecoral_kernels::Cpu;
use runecoral_model::error::GraphError;

use super::{
    channelwise::Channelwise,
    dense::Dense,
    elementwise::{self, Elementwise},
    filter::Filters,
    general,
    operands::{Operands, Results},
    tables::Tabulator,
};
use crate::emulator::{
    compute::{reduction::Reduction, scalar::Function},
    graph::Graph,
    interface::Port,
    value::{self, Byte, Word},
};

/// Which operations on known bytes are computed at once, by the plain loop.
#[derive(Clone, Copy, PartialEq)]
pub enum Folding {
    All,
    /// Those that might make weights. A whole layer is quicker on the kernels, even in each run.
    Small,
}

/// The graph so far, and what lets later operations join its layers.
pub struct Lowering {
    pub graph: Graph,
    cpu: Cpu,
    folding: Folding,
    filters: Filters,
    elementwise: Elementwise,
    channelwise: Channelwise,
    dense: Dense,
}

impl Lowering {
    pub fn new(graph: Graph, cpu: Cpu, folding: Folding) -> Lowering {
        Lowering {
            graph,
            cpu,
            folding,
            filters: Filters::default(),
            elementwise: Elementwise::default(),
            channelwise: Channelwise::default(),
            dense: Dense::default(),
        }
    }

    pub fn into_graph(self) -> Graph {
        self.graph
    }

    pub fn tensor(&mut self, operands: &Operands) -> Result<Results, GraphError> {
        const BYTES_PER_VALUE: usize = 64;
        let values = operands.plan.results() * operands.plan.stride();
        let _values = (self.graph.allowance).reserve(values.saturating_mul(BYTES_PER_VALUE))?;
        match self.recognise(operands)? {
            Some(values) => Ok(Results {
                values,
                sums: Vec::new(),
            }),
            None => general::lower(operands, &mut self.graph),
        }
    }

    /// The results' values, if the operation has a fast form.
    fn recognise(&mut self, operands: &Operands) -> Result<Option<Vec<Byte>>, GraphError> {
        const MOST_FOLDED_PRODUCTS: usize = 1 << 16;
        let op = &operands.plan.op;
        let graph = &mut self.graph;
        let has_variable_weights = operands.has_variable_weights();
        let products = operands.plan.steps.len() * op.products * op.channels;
        let is_folded = (self.folding == Folding::All || products <= MOST_FOLDED_PRODUCTS)
            && !has_variable_weights
            && !operands.has_variable_inputs();
        let is_narrow = op.input_width == 1 && op.stage.width == 1;
        if is_folded || !is_narrow || op.continues_sums || operands.yields_sums {
            return Ok(None);
        }
        match op.reduction {
            Reduction::Maximum => return self.channelwise.maximum(operands, graph),
            Reduction::Sum => return Ok(None),
            Reduction::Products if op.resize.is_some() => {
                return elementwise::nearest(operands, graph);
            }
            Reduction::Products => {}
        }
        let product = self.elementwise.product(operands, graph)?;
        if product.is_some() || has_variable_weights {
            return Ok(product);
        }
        let filters = self.filters.of(operands, &graph.allowance)?;
        if let Some(values) = self.elementwise.weighted(operands, &filters, graph)? {
            return Ok(Some(values));
        }
        if let Some(values) = (self.channelwise).depthwise(operands, &filters, self.cpu, graph)? {
            return Ok(Some(values));
        }
        self.dense.lower(operands, &filters, self.cpu, graph)
    }

    pub fn scalar(&mut self, function: Function, operands: [Word; 2]) -> Result<Word, GraphError> {
        if operands.as_flattened().contains(&Byte::UNWRITTEN) {
            let [left, right] = operands;
            return Ok(std::array::from_fn(|at| {
                masked(function, left[at], right[at])
            }));
        }
        match value::number(&operands[0]).zip(value::number(&operands[1])) {
            Some((left, right)) => Ok(Byte::word(function.apply(left, right))),
            None => self.graph.scalar(function, operands),
        }
    }

    /// Converts a signed tensor's `bytes` to the chip's unsigned form, or back.
    pub fn flip_signs(&mut self, port: Port, bytes: &mut [Byte]) -> Result<(), GraphError> {
        if !port.is_signed {
            return Ok(());
        }
        let mut tabulator = Tabulator::new(&|byte, _| byte ^ 0x80);
        for byte in bytes.iter_mut().skip(port.width - 1).step_by(port.width) {
            *byte = tabulator.map(*byte, &mut self.graph)?;
        }
        Ok(())
    }
}

/// A byte of an operation on a word that is partly unwritten. A program stores one byte by masking
/// it into its word.
fn masked(function: Function, left: Byte, right: Byte) -> Byte {
    let neutral = match function {
        Function::And if left == Byte::ZERO || right == Byte::ZERO => return Byte::ZERO,
        Function::And => Byte::constant(0xFF),
        Function::Or => Byte::ZERO,
        _ => return Byte::UNWRITTEN,
    };
    if left == neutral {
        right
    } else if right == neutral {
        left
    } else {
        Byte::UNWRITTEN
    }
}
