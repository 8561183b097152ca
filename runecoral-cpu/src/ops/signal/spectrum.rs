//! Fourier transforms of real signals. Like LiteRT's, they work in double precision.

use std::f64::consts::TAU;

use num_complex::Complex;

use runecoral_kernels::scratch::{bytes, take};
use runecoral_model::{
    options::Options,
    tensor::ElementType::{Complex64, Float32, Int32},
};

use super::fft::RealFft;
use crate::{
    error::OpResult,
    operator::{Kernel, Node, check_interrupt},
};

pub(super) fn rfft2d(node: &mut Node) -> OpResult<Kernel> {
    let input = node.input(0)?.of_type(Float32)?;
    let output = node.output(0)?.of_type(Complex64)?;
    let lengths = node.input(1)?.of_type(Int32)?;
    let [rows, columns] = lengths.sizes()?[..] else {
        return Err(invalid!("it takes at least two dimensions and two lengths"));
    };
    let Some((batch, &[height, width])) = input.shape().split_last_chunk() else {
        return Err(invalid!("it takes at least two dimensions and two lengths"));
    };
    let bins = columns / 2 + 1;
    node.output_like(output, &[batch, &[rows, bins]].concat())?;
    let across = RealFft::new(node, columns)?;
    let down = RealFft::new(node, rows)?;
    let sizes = [
        bytes::<Complex<f64>>(rows * bins),
        bytes::<Complex<f64>>(2 * down.bins()),
    ];
    let scratch = sizes.into_iter().fold(
        across.scratch_len().max(down.scratch_len()),
        usize::saturating_add,
    );
    let kernel = Kernel::new(move |run| {
        let [plane, halves] =
            [rows * bins, 2 * down.bins()].map(|len| take::<Complex<f64>>(&mut run.scratch, len));
        let input = run.inputs.get::<f32>(0)?;
        let output = run.outputs.get::<Complex<f32>>(0)?;
        for (image, results) in output.chunks_exact_mut(plane.len()).enumerate() {
            check_interrupt()?;
            for (row, spectrum) in plane.chunks_exact_mut(bins).enumerate() {
                let samples = if row < height {
                    &input[(image * height + row) * width..][..width]
                } else {
                    &[]
                };
                across.run(
                    samples.iter().map(|&sample| sample.into()),
                    spectrum,
                    run.scratch,
                );
            }
            if rows > 1 {
                for bin in 0..bins {
                    down.run_complex(&mut plane[bin..], bins, halves, run.scratch);
                }
            }
            for (to, from) in results.iter_mut().zip(&*plane) {
                *to = Complex::new(from.re as f32, from.im as f32);
            }
        }
        Ok(())
    });
    Ok(kernel.with_scratch(scratch))
}

/// From `[samples, channels]` to `[channels, frames, bins]`, under a periodic Hann window.
pub(super) fn spectrogram(node: &mut Node) -> OpResult<Kernel> {
    let options = Options::from_flexbuffer(node.custom_options())?;
    let size: usize = options.get("window_size")?;
    let stride: usize = options.get("stride")?;
    let is_squared = options.get_or("magnitude_squared", false)?;
    ensure!(
        size >= 2 && stride >= 1,
        "a window of {size} and a stride of {stride} are too small"
    );
    let input = node.input(0)?.of_type(Float32)?;
    let [samples, channels] = input.dimensions()?;
    let frames = samples
        .checked_sub(size)
        .map_or(0, |spare| spare / stride + 1);
    let length = size.next_power_of_two();
    node.output_like(input, &[channels, frames, length / 2 + 1])?;
    let fft = RealFft::new(node, length)?;
    let window: Vec<_> = (0..size)
        .map(|at| 0.5 - 0.5 * (TAU * at as f64 / size as f64).cos())
        .collect();
    let scratch = bytes::<Complex<f64>>(fft.bins()) + fft.scratch_len();
    let kernel = Kernel::new(move |run| {
        let input = run.inputs.get::<f32>(0)?;
        let spectrum = take::<Complex<f64>>(&mut run.scratch, fft.bins());
        let output = run.outputs.get::<f32>(0)?;
        for (index, results) in output.chunks_exact_mut(spectrum.len()).enumerate() {
            check_interrupt()?;
            let frame = input[index % frames * stride * channels + index / frames..]
                .iter()
                .step_by(channels);
            let windowed = frame
                .zip(&window)
                .map(|(&sample, weight)| f64::from(sample) * weight);
            fft.run(windowed, spectrum, run.scratch);
            for (result, bin) in results.iter_mut().zip(&*spectrum) {
                let power = bin.norm_sqr() as f32;
                *result = if is_squared { power } else { power.sqrt() };
            }
        }
        Ok(())
    });
    Ok(kernel.with_scratch(scratch))
}
