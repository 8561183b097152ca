//! The kernel of an operator that is one layer, with the epilogue that was fused into it.

use std::sync::Arc;

use runecoral_kernels::{
    float::{Activation, Epilogue},
    quantized::Chain,
};
use runecoral_model::graph::EpilogueOp;

use super::{
    geometry::Geometry,
    layer::{Layer, packed},
    params::{ComputeType, LayerParams},
};
use crate::{
    error::OpResult,
    operator::{Epilogues, Fusable, Kernel, Node},
};

/// The layer works on the node's first input. Its weights and bias are the next two.
pub(super) fn layer_kernel(
    node: &mut Node,
    geometry: Geometry,
    params: LayerParams,
) -> OpResult<Kernel> {
    let compute_type = params.compute_type()?;
    ensure!(node.output_count() == 1, "it should have one output");
    ensure!(
        params.weights.element_count() > 0,
        "{} is empty",
        params.weights
    );
    if node.awaits_rewrites() && params.is_constant() {
        let epilogues = match compute_type {
            ComputeType::Float if params.activation.for_floats()? == Activation::Identity => {
                Epilogues::Float
            }
            ComputeType::Int8 => Epilogues::Lookup,
            _ => Epilogues::None,
        };
        return Ok(Kernel::deferred(Fusable::Layer(epilogues)));
    }

    let lease = node.lease(geometry.packed_size(params.weights.element_type().size()))?;
    let layer = packed(node, &params, || {
        Layer::new(node.cpu(), &geometry, &params, params.weights.bytes()?)
    })?;
    let epilogue = &node.fusion().epilogue;
    let scratch = layer.scratch_len(geometry.images, node.threads());
    let kernel = match &*layer {
        Layer::Int8(conv) if compute_type == ComputeType::Int8 => {
            let mut chain = Chain::new(node.cpu(), Arc::clone(conv));
            for operation in epilogue {
                if let EpilogueOp::Lookup(table) = operation {
                    chain.then_look_up(table);
                }
            }
            // Other contexts can share the weights for as long as the layer is held.
            Kernel::chain(chain, geometry.images, node.threads()).keeping(layer)
        }
        Layer::Float(_) if !epilogue.is_empty() => {
            with_float_epilogue(layer, epilogue, &geometry).with_scratch(scratch)
        }
        _ => Kernel::new(move |run| {
            layer.run(
                run.inputs.bytes(0)?,
                run.outputs.bytes(0)?,
                run.scratch,
                run.threads,
            );
            Ok(())
        })
        .with_scratch(scratch),
    };
    Ok(kernel
        .keeping(lease)
        .with_multiply_adds(geometry.multiply_adds())
        .not_reading([1, 2]))
}

fn with_float_epilogue(layer: Arc<Layer>, epilogue: &[EpilogueOp], geometry: &Geometry) -> Kernel {
    let has_addend = epilogue.contains(&EpilogueOp::Add);
    let activation = match epilogue.last() {
        Some(EpilogueOp::Activation(own)) => own.for_channels(geometry.shape.output_channels),
        _ => Activation::Identity,
    };
    Kernel::new(move |run| {
        let Layer::Float(conv) = &*layer else {
            return Err(unsupported!("a float epilogue after other arithmetic"));
        };
        let addend = if has_addend {
            run.inputs.get(EpilogueOp::ADDEND)?
        } else {
            &[]
        };
        conv.run_with_epilogue(
            run.inputs.get(0)?,
            Epilogue {
                addend,
                activation: &activation,
            },
            run.outputs.get(0)?,
            run.scratch,
            run.threads,
        );
        Ok(())
    })
}
