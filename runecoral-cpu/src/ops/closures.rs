//! Operators made from a function of real numbers.

use super::common::maps::{Encoder, code_binary, code_unary, float_binary, float_unary, scales};
use crate::{
    elementwise::Plain,
    error::OpResult,
    operator::{Kernel, Node, Registry},
};

const TYPES: &str = "f32, f16, bf16, quantized u8, i8 and i16";

impl Registry {
    /// Adds an operator that applies `function` to each element of a float or quantized tensor.
    ///
    /// ```
    /// let registry = runecoral::ops::Registry::builtin().with_unary("Softsign", |x| x / (1.0 + x.abs()));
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
            code_unary(node, Encoder::of(node.output(0)?)?, move |code| {
                (function(code as f32 * from) / to).round() as i32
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
            let on_codes = move |a, b| (function(a as f32 * left, b as f32 * right) / to).round() as i32;
            let encoder = Encoder::of(node.output(0)?)?;
            with_type!(node.input(0)?, T in [u8, i8, i16] => code_binary::<T>(node, Plain, encoder, on_codes))
        })
    }
}
