//! Fourier transforms of real signals. Like LiteRT's, they work in double precision.

use std::{f64::consts::TAU, sync::Arc};

use num_complex::Complex;
use realfft::{RealFftPlanner, RealToComplex};
use runecoral_kernels::scratch::{bytes, take};
use runecoral_model::{
    memory::Lease,
    options::Options,
    tensor::ElementType::{Complex64, Float32, Int32},
};

use crate::{
    error::OpResult,
    operator::{Kernel, Node},
};

/// At least what a plan and its making take for each sample.
const PLAN_BYTES: usize = 64;

/// A transform of one length, which is a power of two.
struct Fourier {
    plan: Arc<dyn RealToComplex<f64>>,
    _memory: Lease,
}

impl Fourier {
    fn new(node: &Node, length: usize) -> OpResult<Fourier> {
        ensure!(
            length.is_power_of_two(),
            "its length, {length}, should be a power of two"
        );
        let _memory = node.lease(length.saturating_mul(PLAN_BYTES))?;
        Ok(Fourier {
            plan: RealFftPlanner::new().plan_fft_forward(length),
            _memory,
        })
    }

    fn bins(&self) -> usize {
        self.plan.complex_len()
    }

    fn scratch_len(&self) -> usize {
        bytes::<f64>(self.plan.len()) + bytes::<Complex<f64>>(self.plan.get_scratch_len())
    }

    /// Transforms `samples`, which are cut or padded with zeros to the length.
    fn run(
        &self,
        samples: impl Iterator<Item = f64>,
        spectrum: &mut [Complex<f64>],
        mut scratch: &mut [u8],
    ) -> OpResult {
        let signal = take::<f64>(&mut scratch, self.plan.len());
        signal.fill(0.0);
        signal
            .iter_mut()
            .zip(samples)
            .for_each(|(slot, sample)| *slot = sample);
        let scratch = take(&mut scratch, self.plan.get_scratch_len());
        self.plan
            .process_with_scratch(signal, spectrum, scratch)
            .map_err(|error| invalid!("{error}"))
    }

    /// Transforms a complex `signal` in place, as its real and its imaginary part. `halves` has
    /// room for both spectra.
    fn run_complex(
        &self,
        signal: &mut [Complex<f64>],
        step: usize,
        halves: &mut [Complex<f64>],
        scratch: &mut [u8],
    ) -> OpResult {
        let (of_real, of_imaginary) = halves.split_at_mut(self.bins());
        self.run(
            signal.iter().step_by(step).map(|value| value.re),
            of_real,
            scratch,
        )?;
        self.run(
            signal.iter().step_by(step).map(|value| value.im),
            of_imaginary,
            scratch,
        )?;
        for (bin, value) in signal.iter_mut().step_by(step).enumerate() {
            let at = |half: &[Complex<f64>]| {
                half.get(bin)
                    .copied()
                    .unwrap_or_else(|| half[self.plan.len() - bin].conj())
            };
            *value = at(of_real) + Complex::<f64>::I * at(of_imaginary);
        }
        Ok(())
    }
}

pub(super) fn real_fourier(node: &mut Node) -> OpResult<Kernel> {
    let (input, output) = (
        node.input(0)?.of_type(Float32)?,
        node.output(0)?.of_type(Complex64)?,
    );
    let lengths = node.input(1)?.of_type(Int32)?;
    let ([batch @ .., height, width], &[rows, columns]) = (input.shape(), &lengths.sizes()?[..])
    else {
        return Err(invalid!("it takes at least two dimensions and two lengths"));
    };
    let (height, width, bins) = (*height, *width, columns / 2 + 1);
    node.output_like(output, &[batch, &[rows, bins]].concat())?;
    let (across, down) = (Fourier::new(node, columns)?, Fourier::new(node, rows)?);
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
        for (image, results) in run
            .outputs
            .get::<Complex<f32>>(0)?
            .chunks_exact_mut(plane.len())
            .enumerate()
        {
            run.session.check_interrupt()?;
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
                )?;
            }
            if rows > 1 {
                (0..bins).try_for_each(|bin| {
                    down.run_complex(&mut plane[bin..], bins, halves, run.scratch)
                })?;
            }
            results
                .iter_mut()
                .zip(&*plane)
                .for_each(|(to, from)| *to = Complex::new(from.re as f32, from.im as f32));
        }
        Ok(())
    });
    Ok(kernel.with_scratch(scratch))
}

/// From `[samples, channels]` to `[channels, frames, bins]`, under a periodic Hann window.
pub(super) fn spectrogram(node: &mut Node) -> OpResult<Kernel> {
    let options = Options::from_flexbuffer(node.custom_options())?;
    let (size, stride): (usize, usize) = (options.get("window_size")?, options.get("stride")?);
    let is_squared = options.get_or("magnitude_squared", false)?;
    ensure!(
        size >= 2 && stride >= 1,
        "a window of {size} and a stride of {stride} are too small"
    );
    let input = node.input(0)?.of_type(Float32)?;
    let [samples, channels] = input.dimensions()?;
    let (frames, length) = (
        samples
            .checked_sub(size)
            .map_or(0, |spare| spare / stride + 1),
        size.next_power_of_two(),
    );
    node.output_like(input, &[channels, frames, length / 2 + 1])?;
    let fourier = Fourier::new(node, length)?;
    let window: Vec<_> = (0..size)
        .map(|at| 0.5 - 0.5 * (TAU * at as f64 / size as f64).cos())
        .collect();
    let scratch = bytes::<Complex<f64>>(fourier.bins()) + fourier.scratch_len();
    let kernel = Kernel::new(move |run| {
        let (input, spectrum) = (
            run.inputs.get::<f32>(0)?,
            take::<Complex<f64>>(&mut run.scratch, fourier.bins()),
        );
        for (index, results) in run
            .outputs
            .get::<f32>(0)?
            .chunks_exact_mut(spectrum.len())
            .enumerate()
        {
            run.session.check_interrupt()?;
            let frame = input[index % frames * stride * channels + index / frames..]
                .iter()
                .step_by(channels);
            fourier.run(
                frame
                    .zip(&window)
                    .map(|(&sample, weight)| f64::from(sample) * weight),
                spectrum,
                run.scratch,
            )?;
            for (result, bin) in results.iter_mut().zip(&*spectrum) {
                let power = bin.norm_sqr() as f32;
                *result = if is_squared { power } else { power.sqrt() };
            }
        }
        Ok(())
    });
    Ok(kernel.with_scratch(scratch))
}
