//! Operators made from a function of real numbers.

use crate::{
    elementwise::Plain,
    error::OpResult,
    operator::{Kernel, Node, Registry},
    ops::common::{
        OutputRange, float_binary, float_unary, quantized_binary, quantized_unary, scales,
    },
};

const TYPES: &str = "f32, f16, bf16, quantized u8, i8 and i16";

impl Registry {
    /// Adds an operator that applies `function` to each element of a float or quantized tensor.
    ///
    /// ```
    /// use runecoral::ops::Registry;
    ///
    /// let registry = Registry::builtin().with_unary("Softsign", |x| x / (1.0 + x.abs()));
    /// ```
    #[must_use]
    pub fn with_unary(
        self,
        name: &str,
        function: impl Fn(f32) -> f32 + Copy + Send + Sync + 'static,
    ) -> Registry {
        self.with_operator(name, TYPES, move |node: &mut Node| -> OpResult<Kernel> {
            if !node.input(0)?.is_quantized() {
                return float_unary(node, function);
            }
            let ([from], to) = scales(node)?;
            quantized_unary(node, node.elementwise(), move |value| {
                (function(value as f32 * from) / to).round() as i32
            })
        })
    }

    /// Adds an operator that applies `function` to the pairs of two float or quantized tensors,
    /// which broadcast.
    #[must_use]
    pub fn with_binary(
        self,
        name: &str,
        function: impl Fn(f32, f32) -> f32 + Copy + Send + Sync + 'static,
    ) -> Registry {
        self.with_operator(name, TYPES, move |node: &mut Node| -> OpResult<Kernel> {
            if !node.input(0)?.is_quantized() {
                return float_binary(node, function);
            }
            let ([left, right], to) = scales(node)?;
            let quantized =
                move |a, b| (function(a as f32 * left, b as f32 * right) / to).round() as i32;
            let output_range = OutputRange::of(node)?;
            with_type!(node.input(0)?, T in [u8, i8, i16] => {
                quantized_binary::<T>(node, Plain, output_range, quantized)
            })
        })
    }
}
