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
    ops::common::{Activation, StridedCopy, broadcast, scales},
};

/// Elements from which the search for a quicker formula soon repays its time at load.
const WORTH_TUNING: usize = 8 << 10;

pub(super) fn prepare(
    node: &mut Node,
    operation: Operation,
    activation: Activation,
) -> OpResult<Kernel> {
    let [left, right] = node.inputs()?;
    let output = node.output(0)?;
    let layouts = broadcast::<2>(node)?;
    let ([a, b], result) = scales(node)?;
    let cpu = node.cpu();
    let types = [left.quantized_type()?, right.quantized_type()?];
    let output = activation.bytes_output(output)?;
    let count: usize = layouts[0].shape().iter().product();

    // With one operand a constant, the other has only 256 values.
    if right.is_constant() && right.element_count() == 1 {
        let all = std::array::from_fn::<u8, 256, _>(|byte| byte as u8);
        let mut table = [0; 256];
        let arithmetic = Arithmetic::new(Cpu::SCALAR, operation, types, [a, b, result], output);
        arithmetic.run(&all, right.bytes()?, &mut table, &ThreadPool::default());
        return Ok(Kernel::table(table));
    }
    let arithmetic = node.shared(|| {
        let arithmetic = Arithmetic::new(cpu, operation, types, [a, b, result], output);
        Ok(if count < WORTH_TUNING {
            arithmetic
        } else {
            arithmetic.tuned(cpu)
        })
    })?;
    let fusable =
        (left.shape() == right.shape()).then(|| Fusable::BinaryOnBytes(Arc::clone(&arithmetic)));
    let left = Broadcast::new(node, left, &layouts[0])?;
    let right = Broadcast::new(node, right, &layouts[1])?;
    let scratch = left.scratch_len().saturating_add(right.scratch_len());
    let kernel = Kernel::new(move |run| {
        let mut scratch = &mut *run.scratch;
        let left = left.bytes(run.inputs.bytes(0)?, &mut scratch)?;
        let right = right.bytes(run.inputs.bytes(1)?, &mut scratch)?;
        arithmetic.run(left, right, run.outputs.bytes(0)?, run.threads);
        Ok(())
    });
    Ok(kernel.with_scratch(scratch).fusable_as(fusable))
}

/// How an 8-bit operand becomes one run of bytes that the output repeats.
enum Broadcast {
    InPlace,
    Copied(StridedCopy, usize),
    CopiedAtLoad { bytes: Vec<u8>, _lease: Lease },
}

impl Broadcast {
    fn new(node: &Node, operand: Operand, layout: &Layout) -> OpResult<Broadcast> {
        let repeating = layout
            .strides()
            .iter()
            .take_while(|&&stride| stride == 0)
            .count();
        let shape = &layout.shape()[repeating..];
        let strides = &layout.strides()[repeating..];
        let len = shape.iter().product();
        if len == operand.element_count() || layout.shape().contains(&0) {
            return Ok(Broadcast::InPlace);
        }
        let copy = StridedCopy::gather(Layout::new(shape, strides, 0)?)?;
        if !operand.is_constant() {
            return Ok(Broadcast::Copied(copy, len));
        }
        let _lease = node.lease(len)?;
        let mut bytes = vec![0; len];
        copy.run(1, operand.bytes()?, &mut bytes)?;
        Ok(Broadcast::CopiedAtLoad { bytes, _lease })
    }

    fn scratch_len(&self) -> usize {
        if let Broadcast::Copied(_, len) = self {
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
            Broadcast::InPlace => Ok(own),
            Broadcast::CopiedAtLoad { bytes, .. } => Ok(bytes),
            Broadcast::Copied(copy, len) => {
                let expanded = scratch::take(scratch, *len);
                copy.run(1, own, expanded)?;
                Ok(expanded)
            }
        }
    }
}
