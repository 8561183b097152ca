//! Loads and runs a model that may be damaged.

use std::{
    error::Error,
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use runecoral::{
    Backend, ContextBuilder, ElementType, InferenceContext, Isa, Limits, Model, StringBuffer,
};

/// Limits under which no model takes long.
pub fn tight_limits() -> Limits {
    let mut limits = Limits::default();
    limits.tensor_bytes = 8 << 20;
    limits.planning_time = Duration::from_secs(2);
    limits
}

/// The file decides the instruction set and the inputs, so that it alone repeats a failure.
pub fn load_and_run(bytes: &[u8], limits: Limits) -> Result<(), Box<dyn Error>> {
    let mut hasher = DefaultHasher::new();
    bytes.hash(&mut hasher);
    let mut draw = move || {
        hasher.write_u8(0);
        hasher.finish() as usize
    };
    let sets: Vec<_> = Isa::available().collect();
    let builder = InferenceContext::builder()
        .backend(Backend::Cpu)
        .limits(limits)
        .timeout(Duration::from_millis(200));
    let builder = builder.isa(sets[draw() % sets.len()]);
    let model = Model::from_bytes_within(bytes, limits)?;
    // It has to come first, since it also takes models that a context refuses.
    _ = find_gradients(&builder, &model, limits);
    let mut context = builder.load(&model)?;

    // Zeros are sound indices and sizes. Then come small numbers, which often are, and then any
    // bytes.
    let mut outcome = context.invoke();
    for is_small in [true, false] {
        for index in 0..context.inputs().count() {
            let info = context.input_info(index)?.clone();
            if info.element_type() == ElementType::String {
                let words = ["", "a", "a b c d", "coral"];
                let strings =
                    StringBuffer::new((0..info.element_count()).map(|at| words[at % words.len()]));
                context.set_input(index, &strings.tensor(info.shape()))?;
                continue;
            }
            let noise: Vec<_> = (0..32).flat_map(|_| draw().to_le_bytes()).collect();
            let size = info.element_type().size().max(1);
            let pattern = noise.iter().enumerate().map(|(at, &byte)| {
                if is_small {
                    (byte % 4) * u8::from(at % size == 0)
                } else {
                    byte
                }
            });
            let pattern: Vec<_> = pattern.collect();
            for part in context.input_mut(index)?.buffer.chunks_mut(pattern.len()) {
                part.copy_from_slice(&pattern[..part.len()]);
            }
        }
        outcome = context.invoke().or(outcome);
    }
    context.reset_state()?;
    Ok(outcome?)
}

/// A forward pass on zeros, and a backward pass for every input and weight.
fn find_gradients(
    builder: &ContextBuilder,
    file: &Model,
    limits: Limits,
) -> Result<(), Box<dyn Error>> {
    let model = builder.load_differentiable(file)?;
    let longest = file.inputs().map(|info| info.byte_length()).max();
    let zeros = vec![0; longest.unwrap_or(0).min(limits.tensor_bytes / 4)];
    let mut inputs = Vec::new();
    let mut wanted = model.weights();
    for (input, info) in model.inputs().into_iter().zip(file.inputs()) {
        inputs.push(info.view(&zeros[..info.byte_length().min(zeros.len())]));
        wanted.extend(info.is_real().then_some(input));
    }
    let recording = model.forward(&inputs, &wanted)?;
    for output in model.outputs() {
        if let Ok(values) = recording.values(output) {
            recording.backward_from(&[(output, &values)])?;
        }
    }
    Ok(())
}
