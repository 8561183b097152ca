//! What one tile supplies to a tensor operation, and what it gets back.

use crate::emulator::{
    compute::requantize::OutputStage,
    plan::{Cell, Class, Plan},
    value::{Byte, Row},
};

/// One load of the scaling store.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Scaling {
    pub scales: Row,
    pub biases: Row,
}

pub struct Operands<'a> {
    pub plan: &'a Plan,
    /// Where the inputs lie.
    pub memory: &'a [Byte],
    /// `[result][term]`, in `memory`.
    pub addresses: &'a [u32],
    /// For each of the plan's rows.
    pub rows: &'a [Row],
    pub scaling: &'a [Scaling],
    /// For each result, the sums that it continues, if it does.
    pub carried: Vec<&'a Row>,
    pub yields_sums: bool,
    pub stage: OutputStage,
}

/// One of the elements that a result reads.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Column {
    pub term: u32,
    pub product: u32,
}

impl Column {
    /// The one that is `index` deep, where each term has so many `products`.
    pub fn at(index: usize, products: usize) -> Column {
        Column {
            term: (index / products) as u32,
            product: (index % products) as u32,
        }
    }
}

impl Operands<'_> {
    /// Of an input that is one byte wide.
    #[inline]
    pub fn address(&self, result: usize, column: Column) -> usize {
        let first = self.addresses[result * self.plan.terms + column.term as usize];
        (first + column.product) as usize
    }

    /// An input that is one byte wide.
    #[inline]
    pub fn input(&self, result: usize, column: Column) -> Byte {
        self.memory[self.address(result, column)]
    }

    /// A byte of a channel's weights for one step. They wrap around within its column.
    #[inline]
    pub fn weight(&self, cell: Cell, channel: usize, byte: usize) -> Byte {
        let lane = (usize::from(cell.lane) + byte) % 4;
        self.rows[cell.slot as usize].byte(4 * channel + lane)
    }

    pub fn zero_row(&self, class: &Class) -> Option<&Row> {
        class.zero_slot.map(|slot| &self.rows[slot])
    }

    pub fn scales(&self, class: &Class) -> Option<&Row> {
        (self.plan.op.has_scales).then(|| &self.scaling[class.load].scales)
    }

    pub fn biases(&self, class: &Class) -> Option<&Row> {
        (self.plan.op.has_biases).then(|| &self.scaling[class.load].biases)
    }

    pub fn has_variable_weights(&self) -> bool {
        let stored = (self.scaling.iter()).flat_map(|load| [&load.scales, &load.biases]);
        let mut rows = self
            .rows
            .iter()
            .chain(stored)
            .chain(self.carried.iter().copied());
        rows.any(Row::has_variables)
    }

    pub fn has_variable_inputs(&self) -> bool {
        let words = self
            .addresses
            .iter()
            .map(|&at| &self.memory[at as usize..][..4]);
        words.flatten().any(|byte| byte.is_variable())
    }

    /// Values for every result, all unwritten.
    pub fn blank(&self) -> Vec<Byte> {
        vec![Byte::UNWRITTEN; self.plan.results() * self.plan.stride()]
    }
}

#[derive(Default)]
pub struct Results {
    /// For each result, as many bytes as the plan's stride.
    pub values: Vec<Byte>,
    /// `[result][channel][4]`, if the sums were wanted.
    pub sums: Vec<Byte>,
}
