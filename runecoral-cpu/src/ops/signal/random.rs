//! Random numbers. With seeds they are those of TensorFlow, and start again when the state is
//! reset.

use std::{
    f64::consts::TAU,
    hash::{BuildHasher, RandomState},
};

use runecoral_kernels::scratch::{bytes, take};
use runecoral_model::tensor::{
    ElementType::{Float32, Int32, Int64},
    random::{Philox, unit_interval},
};

use crate::{
    error::OpResult,
    operator::{Kernel, Node, Session},
    ops::common::SortedMap,
};

/// The generator of each node, which has to outlast its kernel: that is replaced whenever a shape
/// may have changed.
#[derive(Default)]
struct Generators(SortedMap<(u64, usize), Philox>);

#[derive(Clone, Copy)]
struct Stream {
    node: (u64, usize),
    seeds: [u64; 2],
}

impl Stream {
    fn of(node: &Node) -> OpResult<Stream> {
        Ok(Stream {
            node: node.id(),
            seeds: [node.option("seed")?, node.option("seed2")?].map(i64::cast_unsigned),
        })
    }

    fn generator(self, session: &mut Session) -> &mut Philox {
        let generators = session.resource::<Generators>();
        generators.0.get_or_insert_with(self.node, || self.start())
    }

    fn start(self) -> Philox {
        let [key, high] = if self.seeds == [0, 0] {
            [0, 1].map(|n| RandomState::new().hash_one(n))
        } else {
            self.seeds
        };
        Philox {
            key,
            counter: u128::from(high) << 64,
        }
    }
}

/// A number from 0 up to 1, made of the low 23 bits.
fn fraction(bits: u32) -> f32 {
    f32::from_bits(127 << 23 | bits & 0x7F_FFFF) - 1.0
}

fn random_kernel(node: &mut Node, convert: fn([u32; 4]) -> [f32; 4]) -> OpResult<Kernel> {
    let output = node.output(0)?.of_type(Float32)?;
    let stream = Stream::of(node)?;
    node.output_like(output, &node.input(0)?.sizes()?)?;
    let kernel = Kernel::new(move |run| {
        let blocks = run.outputs.get::<f32>(0)?.chunks_mut(4);
        for (results, bits) in blocks.zip(stream.generator(run.session)) {
            results.copy_from_slice(&convert(bits)[..results.len()]);
        }
        Ok(())
    });
    Ok(kernel.stateful())
}

pub(super) fn uniform(node: &mut Node) -> OpResult<Kernel> {
    random_kernel(node, |bits| bits.map(fraction))
}

/// By the transform of Box and Muller.
pub(super) fn normal(node: &mut Node) -> OpResult<Kernel> {
    random_kernel(node, |[a, b, c, d]| {
        let pair = |first, second| {
            let radius = (-2.0 * fraction(first).max(1e-7).ln()).sqrt();
            let (sine, cosine) = ((TAU * f64::from(fraction(second))) as f32).sin_cos();
            [radius * sine, radius * cosine]
        };
        bytemuck::cast([pair(a, b), pair(c, d)])
    })
}

/// Draws classes by their logits. One that is not finite is never drawn.
pub(super) fn multinomial(node: &mut Node) -> OpResult<Kernel> {
    let logits = node.input(0)?.of_type(Float32)?;
    let output = node.output(0)?.of_types(&[Int32, Int64])?;
    let [batch, classes] = logits.dimensions()?;
    let stream = Stream::of(node)?;
    let size = output.element_type().size();
    ensure!(classes > 0, "{logits} has no classes");
    let [samples] = node.input(1)?.sizes()?[..] else {
        return Err(invalid!("it takes one count of samples"));
    };
    node.output_like(output, &[batch, samples])?;
    let kernel = Kernel::new(move |run| {
        let generator = stream.generator(run.session);
        let mut draws = generator
            .clone()
            .flat_map(|[a, b, c, d]| [unit_interval(a, b), unit_interval(c, d)]);
        // TensorFlow sets this many blocks aside for a call, whatever it uses.
        generator.counter = generator
            .counter
            .wrapping_add(batch as u128 * samples.next_multiple_of(4) as u128 * 512);
        let bounds = take::<f64>(&mut run.scratch, classes);
        let rows = run.inputs.get::<f32>(0)?.chunks_exact(classes);
        let output = run.outputs.bytes(0)?;
        for (results, logits) in output.chunks_exact_mut((samples * size).max(1)).zip(rows) {
            let largest = logits
                .iter()
                .copied()
                .filter(|logit| logit.is_finite())
                .fold(f32::MIN, f32::max);
            let mut total = 0.0;
            for (bound, &logit) in bounds.iter_mut().zip(logits) {
                if logit.is_finite() {
                    total += (f64::from(logit) - f64::from(largest)).exp();
                }
                *bound = total;
            }
            for (result, draw) in results.chunks_exact_mut(size).zip(&mut draws) {
                let class = bounds.partition_point(|&bound| bound <= draw * total) as u64;
                result.copy_from_slice(&class.to_le_bytes()[..size]);
            }
        }
        Ok(())
    });
    Ok(kernel.with_scratch(bytes::<f64>(classes)).stateful())
}
