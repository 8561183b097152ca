//! Quantizing, dequantizing and requantizing.

use half::{bf16, f16, slice::HalfFloatSliceExt};
use num_traits::{AsPrimitive, PrimInt};
use runecoral_kernels::{
    Multiplier,
    float::functions::{clamp, small_integer},
};
use runecoral_model::tensor::{ElementType::*, Quantization};

use crate::{
    elementwise::{Blocks, Plain},
    error::OpResult,
    operator::{Fusable, Kernel, Node, Operand},
    ops::common::{
        OutputRange, Storage, around, byte_table, float_unary, one_to_one, typed, typed_mut, unary,
        unary_on_bytes,
    },
};

pub(super) fn quantize(node: &mut Node) -> OpResult<Kernel> {
    let [input, output] = one_to_one(node)?;
    if input.element_type() != Float32 {
        return requantize(node, input, output);
    }
    // The two 8-bit types share a loop, since the low byte is all that is stored.
    match output.element_type().storage() {
        UInt8 | Int8 => quantize_to::<u8>(node, output),
        Int16 => quantize_to::<i16>(node, output),
        _ => Err(unsupported!("the type of {output}")),
    }
}

fn quantize_to<T: Storage>(node: &mut Node, output: Operand) -> OpResult<Kernel>
where
    i32: AsPrimitive<T>,
{
    let range = output.element_type().range();
    let (min, max) = range
        .ok_or_else(|| unsupported!("the type of {output}"))?
        .into_inner();
    if output.channel_quantization().len() > 1 {
        return by_channel(node, output, move |quantization, reals, results| {
            let quantize = |real: f32| quantization.quantize::<i32>(real).clamp(min, max).as_();
            Plain.map_slice(typed(reals), typed_mut::<T>(results), quantize);
        });
    }
    let Quantization { scale, zero_point } = output.quantized()?;
    let low = (min - zero_point) as f32;
    let high = (max - zero_point) as f32;
    let loops = node.elementwise();
    let stored = move |real: f32| {
        let steps = clamp((real / scale).round(), low, high);
        let steps = if steps.is_nan() { 0.0 } else { steps };
        small_integer(steps) + zero_point
    };
    let map = move |reals: &[u8], results: &mut [u8]| {
        loops.map_slice(
            typed(reals),
            typed_mut::<T>(results),
            #[inline(always)]
            move |real: f32| stored(real).as_(),
        );
    };
    let types = [Float32, output.element_type().storage()];
    let to_byte = Fusable::FloatToByte(Box::new(move |real| stored(real) as u8));
    let fusable = (size_of::<T>() == 1).then_some(to_byte);
    Ok(unary_on_bytes(node, types, Box::new(map))?.fusable_as(fusable))
}

fn requantize(node: &mut Node, input: Operand, output: Operand) -> OpResult<Kernel> {
    let from = input.quantized()?;
    let output_range = OutputRange::of(node)?;
    let factor = Multiplier::new(f64::from(from.scale) / f64::from(output.quantized()?.scale));
    let rescale = move |value: i32| factor.apply(value.wrapping_sub(from.zero_point));
    match (input.element_type(), output.element_type()) {
        (UInt8 | Int8, UInt8 | Int8) => {
            byte_table(node, &|value| output_range.apply(rescale(value)))
        }
        (Int16, Int16) => unary(node, node.elementwise(), move |value: i16| {
            output_range.apply::<i16>(rescale(value.into()))
        }),
        _ => requantize_in_steps(node, move |value| output_range.apply(rescale(value))),
    }
}

/// Goes through `i32`s on the stack, which takes two loops for each type and not one for each pair.
fn requantize_in_steps(
    node: &mut Node,
    rescale: impl Fn(i32) -> i32 + Send + 'static,
) -> OpResult<Kernel> {
    const BATCH: usize = 256;
    fn widen<T: Storage + Into<i32>>(bytes: &[u8], values: &mut [i32]) {
        Plain.map_slice(typed(bytes), values, T::into);
    }
    fn narrow<T: Storage>(values: &[i32], bytes: &mut [u8])
    where
        i32: AsPrimitive<T>,
    {
        Plain.map_slice(values, typed_mut::<T>(bytes), i32::as_);
    }
    let [input, output] = one_to_one(node)?;
    let widen = with_type!(input, T in [u8, i8, i16, i32] => {
        Ok(widen::<T> as fn(&[u8], &mut [i32]))
    })?;
    let narrow = with_type!(output, T in [u8, i8, i16, i32] => {
        Ok(narrow::<T> as fn(&[i32], &mut [u8]))
    })?;
    let from = input.element_type().storage();
    let to = output.element_type().storage();
    let map = move |input: &[u8], output: &mut [u8]| {
        let mut values = [0; BATCH];
        let batches = input.chunks(BATCH * from.size());
        for (input, output) in batches.zip(output.chunks_mut(BATCH * to.size())) {
            let values = &mut values[..input.len() / from.size()];
            widen(input, values);
            for value in &mut *values {
                *value = rescale(*value);
            }
            narrow(values, output);
        }
    };
    unary_on_bytes(node, [from, to], Box::new(map))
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
    with_type!(input, T in [u8, i8, i16] => dequantize_from::<T>(node, input))
}

fn dequantize_from<T: Storage + PrimInt + AsPrimitive<f64> + Into<i32>>(
    node: &mut Node,
    input: Operand,
) -> OpResult<Kernel> {
    if input.channel_quantization().len() > 1 {
        return by_channel(node, input, |quantization, values, reals| {
            let dequantize = |value: T| quantization.dequantize(value);
            Plain.map_slice(typed(values), typed_mut::<f32>(reals), dequantize);
        });
    }
    let Quantization { scale, zero_point } = input.quantized()?;
    unary(node, node.elementwise(), move |value: T| {
        scale * (value.into() - zero_point) as f32
    })
}

/// Applies `map` to each run of elements of one channel, with its quantization in `quantized`.
fn by_channel(
    node: &Node,
    quantized: Operand,
    map: impl Fn(Quantization, &[u8], &mut [u8]) + Send + 'static,
) -> OpResult<Kernel> {
    boxed_by_channel(node, quantized, Box::new(map))
}

type ChannelLoop = Box<dyn Fn(Quantization, &[u8], &mut [u8]) + Send>;

#[inline(never)]
fn boxed_by_channel(node: &Node, quantized: Operand, map: ChannelLoop) -> OpResult<Kernel> {
    let input = node.input(0)?;
    let channels = quantized.channels.clone();
    let fits = input.shape().get(quantized.quantized_axis()) == Some(&channels.len());
    ensure!(
        fits,
        "the {} scales of {quantized} do not fit {input}",
        channels.len()
    );
    let [_, _, len] = around(input.shape(), quantized.quantized_axis());
    let input_size = input.element_type().size();
    let output_size = node.output(0)?.element_type().size();
    Ok(Kernel::new(move |run| {
        let values = run.inputs.bytes(0)?.chunks_exact(len * input_size);
        let results = run.outputs.bytes(0)?.chunks_exact_mut(len * output_size);
        for ((values, results), &quantization) in values.zip(results).zip(channels.iter().cycle()) {
            map(quantization, values, results);
        }
        Ok(())
    }))
}

/// Rounds to the levels of a range that is moved so that zero is one of them.
pub(super) fn fake_quant(node: &mut Node) -> OpResult<Kernel> {
    let min: f32 = node.option("min")?;
    let max: f32 = node.option("max")?;
    let bits: usize = node.option("num_bits")?;
    ensure!(
        min < max && (1..=24).contains(&bits),
        "{bits} bits from {min} to {max} are not a quantized range"
    );
    let first = f32::from(node.option::<bool>("narrow_range")?);
    let last = ((1 << bits) - 1) as f32;
    let scale = (max - min) / (last - first);
    let zero_point = clamp((first - min / scale).round(), first, last);
    let low = (first - zero_point) * scale;
    let high = (last - zero_point) * scale;
    float_unary(node, move |x| {
        ((clamp(x, low, high) - low) * (1.0 / scale)).round() * scale + low
    })
}
