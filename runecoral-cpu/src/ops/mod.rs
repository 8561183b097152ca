//! The built-in operators, in families.
//!
//! An operator is a function in its family's folder, and one row in that folder's `mod.rs`. Its
//! backward rule is a row in the folder's `backward.rs`.

mod array;
mod closures;
mod common;
mod control;
mod edgetpu;
mod fragment;
mod linear;
mod math;
mod recurrent;
mod signal;
mod stablehlo;
mod vision;

use std::sync::LazyLock;

use crate::operator::Registry;

macro_rules! families {
    ($($family:ident($rules:expr, $tracers:expr): $documentation:literal,)*) => {
        impl Registry {
            /// Every operator that comes with runecoral, one layer for each family.
            pub fn builtin() -> Registry {
                static ALL: LazyLock<Registry> = LazyLock::new(|| {
                    let description = "Every operator that comes with runecoral.";
                    let empty = Registry::new("runecoral", description);
                    empty.with_alias("builtin")$(.with_layer(Registry::$family()))*
                });
                ALL.clone()
            }

            $(
                #[doc = $documentation]
                pub fn $family() -> Registry {
                    Registry::family(stringify!($family), $documentation, $family::OPERATORS)
                        .with_gradients($rules, $tracers)
                }
            )*
        }
    };
}

families! {
    linear(linear::backward::RULES, &[]):
        "Convolutions and matrix products.",
    math(math::backward::RULES, &[]):
        "Elementwise arithmetic, activations, comparisons, conversions and reductions.",
    array(array::backward::RULES, &[]):
        "Reshaping, slicing, joining, padding, gathering and sorting.",
    vision(vision::backward::RULES, &[]):
        "Pooling, resizing, softmax, normalization, and the decoders of boxes and poses.",
    recurrent(recurrent::backward::RULES, &[]):
        "Recurrent layers.",
    control(&[], control::traced::TRACERS):
        "Control flow, variables and hash tables.",
    signal(&[], &[]):
        "Spectra, the Hadamard transform, random numbers and text features.",
    edgetpu(&[], &[]):
        "The node that the Edge TPU compiler writes, which runs on a Coral.",
    stablehlo(&[], control::traced::STABLEHLO_TRACERS):
        "The StableHLO operators that LiteRT runs.",
}
