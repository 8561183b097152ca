//! Edge TPU programs on the CPU. `docs/edgetpu-programs.md` describes what they are made of.

mod contexts;
mod damage;
mod layers;
mod refusals;

use runecoral::{Backend, ContextBuilder, InferenceContext, Tensor};
use runecoral_testing::heap;

#[global_allocator]
static ALLOCATOR: heap::CountingAllocator = heap::CountingAllocator;

fn on_cpu() -> ContextBuilder {
    InferenceContext::builder().backend(Backend::Cpu)
}

/// For a model of one row of bytes.
fn infer(context: &mut InferenceContext, input: &[u8]) -> Vec<u8> {
    let input = Tensor::from_slice(input, &[1, input.len()]);
    context.run(&[input]).unwrap();
    context.output(0).unwrap().buffer.to_vec()
}
