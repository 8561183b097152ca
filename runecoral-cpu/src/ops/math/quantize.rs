//! Between real numbers and their codes.

use half::{bf16, f16, slice::HalfFloatSliceExt};
use runecoral_kernels::{
    Multiplier,
    float::functions::{clamp, small_integer},
};
use runecoral_model::tensor::{ElementType::*, Quantization};

use crate::{
    elementwise::Plain,
    error::OpResult,
    operator::{Kernel, Node, Operand},
    ops::common::{
        around,
        maps::{Encoder, Value, byte_table, float_unary, holding, one_to_one, unary},
    },
};

pub(super) fn quantize(node: &mut Node) -> OpResult<Kernel> {
    let [input, output] = one_to_one(node)?;
    if input.element_type() != Float32 {
        return requantize(node, input, output);
    }
    with_type!(output, T in [u8, i8, i16] => {
        let range = output.element_type().range().unwrap_or(T::MIN.into()..=T::MAX.into()).into_inner();
        if output.channel_quantization().len() > 1 {
            return by_channel(node, output, move |quantization, real| quantization.quantize::<i32>(real).clamp(range.0, range.1) as T);
        }
        let Quantization { scale, zero_point } = output.quantized()?;
        let [low, high] = [range.0, range.1].map(|code| (code - zero_point) as f32);
        unary(node, node.elementwise(), #[inline(always)] move |real: f32| {
            let steps = clamp((real / scale).round(), low, high);
            (small_integer(if steps.is_nan() { 0.0 } else { steps }) + zero_point) as T
        })
    })
}

fn requantize(node: &mut Node, input: Operand, output: Operand) -> OpResult<Kernel> {
    let (from, encoder) = (input.quantized()?, Encoder::of(output)?);
    let factor = Multiplier::new(f64::from(from.scale) / f64::from(output.quantized()?.scale));
    let rescale = move |code: i32| factor.apply(code.wrapping_sub(from.zero_point));
    match (input.element_type(), output.element_type()) {
        (UInt8 | Int8, UInt8 | Int8) => byte_table(node, &|code| encoder.encode(rescale(code))),
        (Int16, Int16) => unary(node, node.elementwise(), move |code: i16| {
            encoder.encode::<i16>(rescale(code.into()))
        }),
        _ => {
            with_type!(input, T in [u8, i8, i16, i32] => with_type!(output, U in [u8, i8, i16, i32] => {
                unary(node, Plain, move |code: T| encoder.encode::<U>(rescale(num_traits::AsPrimitive::as_(code))))
            }))
        }
    }
}

pub(super) fn dequantize(node: &mut Node) -> OpResult<Kernel> {
    let [input, output] = one_to_one(node)?;
    output.of_type(Float32)?;
    if let Float16 | BFloat16 = input.element_type() {
        return with_type!(input, T in [f16, bf16] => Ok(Kernel::new(|run| {
            run.inputs.get::<T>(0)?.convert_to_f32_slice(run.outputs.get(0)?);
            Ok(())
        })));
    }
    with_type!(input, T in [u8, i8, i16] => {
        if input.channel_quantization().len() > 1 {
            return by_channel(node, input, |quantization, code: T| quantization.dequantize(code));
        }
        let Quantization { scale, zero_point } = input.quantized()?;
        unary(node, node.elementwise(), move |code: T| scale * (i32::from(code) - zero_point) as f32)
    })
}

/// Applies `function` with the quantization that `coded` has for each element's channel.
fn by_channel<T: Value, U: Value>(
    node: &Node,
    coded: Operand,
    function: impl Fn(Quantization, T) -> U + Send + 'static,
) -> OpResult<Kernel> {
    let (input, channels) = (holding::<T>(node.input(0)?)?, coded.channels.clone());
    let fits = input.shape().get(coded.quantized_axis()) == Some(&channels.len());
    ensure!(
        fits,
        "the {} scales of {coded} do not fit {input}",
        channels.len()
    );
    let [_, _, len] = around(input.shape(), coded.quantized_axis());
    Ok(Kernel::new(move |run| {
        let runs = run
            .inputs
            .get::<T>(0)?
            .chunks_exact(len)
            .zip(run.outputs.get::<U>(0)?.chunks_exact_mut(len));
        for ((values, results), &quantization) in runs.zip(channels.iter().cycle()) {
            results
                .iter_mut()
                .zip(values)
                .for_each(|(result, &value)| *result = function(quantization, value));
        }
        Ok(())
    }))
}

/// Rounds to the codes of a range that is moved so that zero is one of them.
pub(super) fn fake_quant(node: &mut Node) -> OpResult<Kernel> {
    let (min, max, bits): (f32, f32, usize) = (
        node.option("min")?,
        node.option("max")?,
        node.option("num_bits")?,
    );
    ensure!(
        min < max && (1..=24).contains(&bits),
        "{bits} bits from {min} to {max} are not a range of codes"
    );
    let (first, last) = (
        f32::from(node.option::<bool>("narrow_range")?),
        ((1 << bits) - 1) as f32,
    );
    let scale = (max - min) / (last - first);
    let zero_point = clamp((first - min / scale).round(), first, last);
    let (low, high) = ((first - zero_point) * scale, (last - zero_point) * scale);
    float_unary(node, move |x| {
        ((clamp(x, low, high) - low) * (1.0 / scale)).round() * scale + low
    })
}
