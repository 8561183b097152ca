//! Finding the bucket of each element among sorted boundaries.

use std::cmp::Ordering::Less;

use runecoral_model::tensor::{Element, ElementType, Precision};

use crate::{
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::one_to_one,
};

pub(super) fn prepare(node: &mut Node) -> OpResult<Kernel> {
    let boundaries = node.option::<Vec<f32>>("boundaries")?;
    ensure!(boundaries.is_sorted(), "its boundaries should be sorted");
    let [input, output] = one_to_one(node)?;
    output.of_type(ElementType::Int32)?;
    let size = input.element_type().size();
    let read = with_type!(input, T in [f32, f64, i32, i64] => Ok(read::<T> as fn(&[u8]) -> f64))?;
    Ok(Kernel::new(move |run| {
        let values = run.inputs.bytes(0)?.chunks_exact(size).map(read);
        for (bucket, value) in run.outputs.get::<i32>(0)?.iter_mut().zip(values) {
            let is_reached = |&edge: &f32| value.partial_cmp(&edge.into()) != Some(Less);
            *bucket = boundaries.partition_point(is_reached) as i32;
        }
        Ok(())
    }))
}

fn read<T: Element>(bytes: &[u8]) -> f64 {
    let value = bytemuck::pod_read_unaligned::<T>(bytes);
    // Integers are rounded to the boundaries' type, as LiteRT does.
    if T::PRECISION == Precision::Integer {
        value.convert::<f32>().into()
    } else {
        value.convert()
    }
}
