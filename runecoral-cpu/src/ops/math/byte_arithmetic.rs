//! Sums, differences and products of 8-bit tensors.

use std::sync::Arc;

use runecoral_kernels::{
    Cpu, ThreadPool,
    quantized::{Arithmetic, Operation},
    scratch,
};
use runecoral_model::memory::Lease;

use crate::{
    elementwise::Layout,
    error::OpResult,
    operator::{Fusable, Kernel, Node, Operand},
    ops::common::{
        Activation,
        maps::{broadcast, scales},
        movement::Transfer,
    },
};

/// Elements from which the search for a quicker formula soon repays its time at load.
const WORTH_TUNING: usize = 8 << 10;

pub(super) fn bytes(
    node: &mut Node,
    operation: Operation,
    activation: Activation,
) -> OpResult<Kernel> {
    let [left, right] = node.inputs()?;
    let (output, layouts) = (node.output(0)?, broadcast::<2>(node)?);
    let ([a, b], result) = scales(node)?;
    let (cpu, codes, stored) = (
        node.cpu(),
        [left.code()?, right.code()?],
        activation.bytes_output(output)?,
    );
    let count: usize = layouts[0].shape().iter().product();

    // With one operand a constant, the other has only 256 values.
    if right.is_constant() && right.element_count() == 1 {
        let (all, mut table) = (
            std::array::from_fn::<u8, 256, _>(|byte| byte as u8),
            [0; 256],
        );
        let arithmetic = Arithmetic::new(Cpu::SCALAR, operation, codes, [a, b, result], stored);
        arithmetic.run(&all, right.bytes()?, &mut table, &ThreadPool::default());
        return Ok(Kernel::table(table));
    }
    let arithmetic = node.shared(|| {
        let arithmetic = Arithmetic::new(cpu, operation, codes, [a, b, result], stored);
        Ok(if count < WORTH_TUNING {
            arithmetic
        } else {
            arithmetic.tuned(cpu)
        })
    })?;
    let fusable =
        (left.shape() == right.shape()).then(|| Fusable::BinaryOnBytes(Arc::clone(&arithmetic)));
    let [left, right] = [
        Side::new(node, left, &layouts[0])?,
        Side::new(node, right, &layouts[1])?,
    ];
    let scratch = left.scratch_len().saturating_add(right.scratch_len());
    let kernel = Kernel::new(move |run| {
        let mut scratch = &mut *run.scratch;
        let (left, right) = (
            left.bytes(run.inputs.bytes(0)?, &mut scratch)?,
            right.bytes(run.inputs.bytes(1)?, &mut scratch)?,
        );
        arithmetic.run(left, right, run.outputs.bytes(0)?, run.threads);
        Ok(())
    });
    Ok(kernel.with_scratch(scratch).fusable_as(fusable))
}

/// How an 8-bit operand becomes one run of bytes that the output repeats.
enum Side {
    AsItIs,
    Spread(Transfer, usize),
    SpreadAtLoad { bytes: Vec<u8>, _lease: Lease },
}

impl Side {
    fn new(node: &Node, operand: Operand, layout: &Layout) -> OpResult<Side> {
        let repeating = layout
            .strides()
            .iter()
            .take_while(|&&stride| stride == 0)
            .count();
        let (shape, strides) = (&layout.shape()[repeating..], &layout.strides()[repeating..]);
        let len = shape.iter().product();
        if len == operand.element_count() || layout.shape().contains(&0) {
            return Ok(Side::AsItIs);
        }
        let transfer = Transfer::gathering(Layout::new(shape, strides, 0)?)?;
        if !operand.is_constant() {
            return Ok(Side::Spread(transfer, len));
        }
        let (_lease, mut bytes) = (node.lease(len)?, vec![0; len]);
        transfer.run(1, operand.bytes()?, &mut bytes)?;
        Ok(Side::SpreadAtLoad { bytes, _lease })
    }

    fn scratch_len(&self) -> usize {
        if let Side::Spread(_, len) = self {
            scratch::bytes::<u8>(*len)
        } else {
            0
        }
    }

    fn bytes<'a, 's: 'a>(
        &'a self,
        own: &'a [u8],
        scratch: &mut &'s mut [u8],
    ) -> OpResult<&'a [u8]> {
        match self {
            Side::AsItIs => Ok(own),
            Side::SpreadAtLoad { bytes, .. } => Ok(bytes),
            Side::Spread(transfer, len) => {
                let spread = scratch::take(scratch, *len);
                transfer.run(1, own, spread).map(|()| &*spread)
            }
        }
    }
}
