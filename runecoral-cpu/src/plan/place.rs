//! Decides where each tensor lives.

use runecoral_model::{
    graph::{Graph, TensorDef},
    memory::{AlignedBytes, Budget},
    tensor::{ElementType, TensorInfo, strings},
};

use super::arena::{self, Block};
use crate::{
    error::OpResult,
    operator::{
        Source, Work,
        store::{Place, Store},
    },
    prepare::blame,
    step::Step,
};

/// Bytes of a tensor that may stay in memory for the sake of any part of it.
const SMALL_TENSOR: usize = 16 << 10;

/// A place for each tensor, with memory for those that the caller writes and those that hold state.
pub(super) fn inputs_and_variables(
    inputs: &[usize],
    tensors: &[TensorDef],
    budget: &Budget,
) -> OpResult<Vec<Place>> {
    let mut places: Vec<_> = tensors.iter().map(|_| Place::Nowhere).collect();
    let variables = (0..tensors.len()).filter(|&id| tensors[id].is_variable);
    for id in variables.chain(inputs.iter().copied()) {
        places[id] = Place::Heap(initial_value(&tensors[id], budget)?);
    }
    Ok(places)
}

/// Gives the other tensors of `graph` their memory, and drops the steps that only rename some,
/// or parts of them.
pub(super) fn the_rest(
    mut places: Vec<Place>,
    steps: &mut Vec<Step>,
    graph: Graph,
    has_dynamic_shape: &[bool],
    budget: &Budget,
) -> OpResult<Store> {
    let tensors = &graph.tensors;
    // Passes may have added some.
    places.resize_with(tensors.len(), Place::default);
    for (place, tensor) in places.iter_mut().zip(tensors) {
        if let Some(values) = tensor.constant() {
            *place = Place::Constant(values.clone());
        }
    }
    steps.retain(|step| {
        !share_memory(step, tensors, &mut places) && !share_parts(step, tensors, &mut places)
    });
    for step in &*steps {
        for &id in &step.node.outputs {
            let info = &tensors[id].info;
            if has_dynamic_shape[id] || info.element_type() == ElementType::String {
                let located = |error| blame(error, &step.node, Source::Graph(tensors));
                places[id] = Place::Heap(blank(info, budget).map_err(located)?);
            }
        }
    }

    let infos = graph
        .tensors
        .into_iter()
        .map(|tensor| tensor.info)
        .collect();
    let mut store = Store {
        infos,
        places,
        ..Store::default()
    };
    let scratch = steps
        .iter()
        .filter_map(Step::fixed_kernel)
        .map(|own| own.kernel.scratch)
        .max();
    store.scratch.set_length(scratch.unwrap_or(0), budget)?;
    place_in_arena(steps, &graph.outputs, &mut store, budget)?;
    Ok(store)
}

/// Lets the output of a step that copies its input be that input. Returns whether it did.
fn share_memory(step: &Step, tensors: &[TensorDef], places: &mut [Place]) -> bool {
    let Some(input) = step
        .fixed_kernel()
        .and_then(|own| own.aliased_input(&step.node, tensors))
    else {
        return false;
    };
    places[step.node.outputs[0]] = match &places[input] {
        Place::Constant(values) => Place::Constant(values.clone()),
        Place::Alias(original, part) => Place::Alias(*original, part.clone()),
        _ => Place::Alias(input, None),
    };
    true
}

/// Lets the outputs of a step that cuts runs out of its input be those runs. Returns whether it did.
fn share_parts(step: &Step, tensors: &[TensorDef], places: &mut [Place]) -> bool {
    let work = step.fixed_kernel().map(|own| &own.kernel.work);
    let Some(&Work::Parts { input, start }) = work else {
        return false;
    };
    let Some(input) = step
        .node
        .input(input)
        .filter(|&id| !tensors[id].is_variable)
    else {
        return false;
    };
    let (original, mut start) = match &places[input] {
        Place::Alias(original, Some(part)) => (*original, part.start + start),
        Place::Alias(original, None) => (*original, start),
        _ => (input, start),
    };
    let len = |id: usize| tensors[id].info.byte_length();
    let outputs = &step.node.outputs;
    // A part keeps the whole in memory for as long as it is read.
    let is_sliver = |&id: &usize| len(original) > SMALL_TENSOR.max(len(id).saturating_mul(4));
    if outputs.iter().any(is_sliver) {
        return false;
    }
    for &id in outputs {
        places[id] = Place::Alias(original, Some(start..start + len(id)));
        start += len(id);
    }
    true
}

/// Each step's outputs lie side by side in one block, so that running can split the arena around
/// it.
fn place_in_arena(
    steps: &mut [Step],
    graph_outputs: &[usize],
    store: &mut Store,
    budget: &Budget,
) -> OpResult {
    let mut last_use = vec![0; store.places.len()];
    for (time, step) in steps.iter().enumerate() {
        for id in step.node.present_inputs() {
            last_use[store.view().original(id)] = time;
        }
    }
    for &id in graph_outputs {
        last_use[store.view().original(id)] = usize::MAX;
    }

    let mut blocks = Vec::with_capacity(steps.len());
    for (time, step) in steps.iter().enumerate() {
        let mut block = Block {
            size: 0,
            first: time,
            last: time,
        };
        for &id in &step.node.outputs {
            if matches!(store.places[id], Place::Nowhere) {
                block.size = block.size.saturating_add(aligned_length(&store.infos[id]));
                block.last = block.last.max(last_use[id]);
            }
        }
        blocks.push(block);
    }
    let (offsets, size) = arena::place(&blocks);
    store.arena = AlignedBytes::zeroed(size, budget)?;

    for (step, start) in steps.iter_mut().zip(offsets) {
        let mut end = start;
        for &id in &step.node.outputs {
            if matches!(store.places[id], Place::Nowhere) {
                store.places[id] = Place::Arena(end..end + store.infos[id].byte_length());
                end += aligned_length(&store.infos[id]);
            }
        }
        step.bind(start..end, &store.places);
    }
    Ok(())
}

fn aligned_length(info: &TensorInfo) -> usize {
    let length = info
        .byte_length()
        .checked_next_multiple_of(AlignedBytes::ALIGNMENT);
    length.unwrap_or(usize::MAX)
}

/// Memory for a tensor that holds zeros or empty strings.
fn blank(info: &TensorInfo, budget: &Budget) -> OpResult<AlignedBytes> {
    if info.element_type() != ElementType::String {
        return AlignedBytes::zeroed(info.byte_length(), budget);
    }
    let length = info.element_count().saturating_add(2).saturating_mul(4);
    let mut bytes = AlignedBytes::zeroed(length, budget)?;
    strings::pack(
        std::iter::repeat_n(&[][..], info.element_count()),
        &mut bytes,
    );
    Ok(bytes)
}

/// The first value of an input or a variable: real zero, unless the model gives one.
pub(crate) fn initial_value(tensor: &TensorDef, budget: &Budget) -> OpResult<AlignedBytes> {
    if let Some(values) = &tensor.data {
        return AlignedBytes::copy_of(values, budget);
    }
    let mut bytes = blank(&tensor.info, budget)?;
    if tensor.info.element_type() == ElementType::Int8
        && let Some(quantization) = tensor.info.quantization()
    {
        bytes.fill(quantization.zero_point as u8);
    }
    Ok(bytes)
}
