//! The kernel of an operator that is one layer, together with the work that it absorbs.

use std::{any::Any, sync::Arc};

use runecoral_kernels::{float::Activation, quantized::Chain};

use super::layer::{Geometry, Layer, Numbers, System, packed};
use crate::{
    ops::{
        Kernel, Node, OpResult, Run,
        fusion::{ADDEND, Guest, Host},
    },
    tensor::Lease,
};

struct LayerKernel {
    /// Its own and then the absorbed ones, which other contexts can share for as long as they are
    /// held.
    layers: Vec<(Arc<Layer>, Arc<Lease>)>,
    finish: Finish,
    geometry: Geometry,
    threads: usize,
}

enum Finish {
    Plain,
    Float {
        has_addend: bool,
        activation: Activation,
    },
    Bytes(Chain),
}

/// The layer works on the node's first input. Its weights and bias are the next two.
pub(super) fn whole_layer(
    node: &mut Node,
    geometry: Geometry,
    numbers: Numbers,
) -> OpResult<Kernel> {
    let system = numbers.system()?;
    ensure!(node.output_count() == 1, "it should have one output");
    ensure!(
        numbers.weights.element_count() > 0,
        "{} is empty",
        numbers.weights
    );
    let lease = node.lease(geometry.packed_size(numbers.weights.element_type().size()))?;
    let layer = packed(node, &numbers, || {
        Layer::new(node.cpu(), &geometry, &numbers, numbers.weights.bytes()?)
    })?;
    let finish = match (&*layer, system) {
        (Layer::Float(_), _) => Finish::Float {
            has_addend: false,
            activation: numbers.activation.for_floats()?,
        },
        (Layer::Bytes(conv), System::Bytes) => {
            Finish::Bytes(Chain::new(node.cpu(), Arc::clone(conv)))
        }
        _ => Finish::Plain,
    };
    let kernel = LayerKernel {
        layers: vec![(layer, Arc::new(lease))],
        finish,
        geometry,
        threads: node.threads(),
    };
    Ok(Kernel::hosting(kernel)
        .with_multiply_adds(geometry.multiply_adds())
        .not_reading([1, 2]))
}

impl Host for LayerKernel {
    fn run(&self, run: &mut Run) -> OpResult {
        match (&self.finish, &*self.layers[0].0) {
            (Finish::Bytes(chain), _) => chain.run(
                run.inputs.bytes(0)?,
                run.outputs.bytes(0)?,
                run.scratch,
                run.threads,
            ),
            (
                Finish::Float {
                    has_addend,
                    activation,
                },
                Layer::Float(conv),
            ) => {
                let addend = if *has_addend {
                    run.inputs.get(ADDEND)?
                } else {
                    &[]
                };
                conv.run_finishing(
                    run.inputs.get(0)?,
                    addend,
                    activation,
                    run.outputs.get(0)?,
                    run.scratch,
                    run.threads,
                );
            }
            (_, layer) => layer.run(
                run.inputs.bytes(0)?,
                run.outputs.bytes(0)?,
                run.scratch,
                run.threads,
            ),
        }
        Ok(())
    }

    fn scratch_len(&self) -> usize {
        match &self.finish {
            Finish::Bytes(chain) => chain.scratch_len(self.threads),
            _ => self.layers[0]
                .0
                .scratch_len(self.geometry.images, self.threads),
        }
    }

    fn absorb(&mut self, guest: Guest) -> bool {
        match (&mut self.finish, guest) {
            (
                Finish::Float {
                    activation: own @ Activation::Identity,
                    ..
                },
                Guest::Activation(activation),
            ) => {
                *own = activation.for_channels(self.geometry.shape.output_channels);
            }
            (
                Finish::Float {
                    has_addend: has_addend @ false,
                    activation: own @ Activation::Identity,
                },
                Guest::Sum(activation),
            ) => {
                (*has_addend, *own) = (true, activation.clone());
            }
            (Finish::Bytes(chain), Guest::Table(table)) => chain.then_look_up(table),
            (Finish::Bytes(chain), Guest::Host(next)) => {
                let Some(LayerKernel {
                    layers,
                    finish: Finish::Bytes(next),
                    geometry,
                    ..
                }) = (next as &dyn Any).downcast_ref()
                else {
                    return false;
                };
                let is_single = self.geometry.images == 1 && geometry.images == 1;
                if !(is_single && chain.try_append_pixel(next)
                    || chain.try_append(next, self.threads))
                {
                    return false;
                }
                self.layers.extend_from_slice(layers);
            }
            _ => return false,
        }
        true
    }
}
