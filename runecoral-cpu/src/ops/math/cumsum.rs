//! Running sums along one axis.

use runecoral_model::tensor::Element;

use crate::{
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::{around, axis_in, typed, typed_mut},
};

#[derive(Clone, Copy)]
struct Scan {
    len: usize,
    /// The distance between neighbours along the axis.
    step: usize,
    is_exclusive: bool,
    is_reversed: bool,
}

pub(super) fn prepare(node: &mut Node) -> OpResult<Kernel> {
    let [input, number] = node.inputs()?;
    node.output_like(input, input.shape())?;
    let [_, len, step] = around(input.shape(), axis_in(number, input.rank())?);
    let scan = Scan {
        len,
        step,
        is_exclusive: node.option("exclusive")?,
        is_reversed: node.option("reverse")?,
    };
    let sum = with_type!(input, T in [f32, i32, i64] => {
        Ok(Scan::sum::<T> as fn(_, &[u8], &mut [u8]))
    })?;
    Ok(Kernel::new(move |run| {
        sum(scan, run.inputs.bytes(0)?, run.outputs.bytes(0)?);
        Ok(())
    }))
}

impl Scan {
    fn sum<T: Element>(self, input: &[u8], output: &mut [u8]) {
        let values = typed::<T>(input);
        let sums = typed_mut::<T>(output);
        for block in 0..values.len() / (self.len * self.step) {
            for offset in 0..self.step {
                let mut total = T::ZERO;
                for index in 0..self.len {
                    let along = if self.is_reversed {
                        self.len - 1 - index
                    } else {
                        index
                    };
                    let at = (block * self.len + along) * self.step + offset;
                    let next = total.plus(values[at]);
                    sums[at] = if self.is_exclusive { total } else { next };
                    total = next;
                }
            }
        }
    }
}
