//! The Fourier transform of a real signal whose length is a power of two, as LiteRT requires.

use std::{f64::consts::TAU, sync::Arc};

use num_complex::Complex;
use runecoral_kernels::scratch::{bytes, take};
use runecoral_model::memory::Lease;
use rustfft::{
    Fft,
    FftDirection::Forward,
    algorithm::{
        Radix4,
        butterflies::{Butterfly1, Butterfly2, Butterfly4, Butterfly8, Butterfly16, Butterfly32},
    },
};

use crate::{error::OpResult, operator::Node};

/// At least what a plan and its making take for each sample.
const PLAN_BYTES: usize = 64;

/// Transforms the even and the odd samples together, as the parts of a complex signal of half the
/// length, and then separates their spectra.
pub(super) struct RealFft {
    length: usize,
    half: Arc<dyn Fft<f64>>,
    /// Half of `exp(-2πi k / length)`, for `k` from 1 to under a quarter of the length.
    twiddles: Vec<Complex<f64>>,
    _memory: Lease,
}

/// What rustfft's planner chooses for a power of two. Using the planner would compile the
/// algorithms for all other lengths too.
fn plan(length: usize) -> Arc<dyn Fft<f64>> {
    match length {
        0 | 1 => Arc::new(Butterfly1::new(Forward)),
        2 => Arc::new(Butterfly2::new(Forward)),
        4 => Arc::new(Butterfly4::new(Forward)),
        8 => Arc::new(Butterfly8::new(Forward)),
        16 => Arc::new(Butterfly16::new(Forward)),
        32 => Arc::new(Butterfly32::new(Forward)),
        _ => {
            let base = if length.ilog2() % 2 == 1 { 8 } else { 16 };
            Arc::new(Radix4::new_with_base(
                (length / base).ilog2() / 2,
                plan(base),
            ))
        }
    }
}

impl RealFft {
    pub fn new(node: &Node, length: usize) -> OpResult<RealFft> {
        ensure!(
            length.is_power_of_two(),
            "its length, {length}, should be a power of two"
        );
        let memory = node.lease(length.saturating_mul(PLAN_BYTES))?;
        Ok(RealFft::with_memory(length, memory))
    }

    fn with_memory(length: usize, _memory: Lease) -> RealFft {
        let twiddle = |k: usize| Complex::from_polar(0.5, -TAU / length as f64 * k as f64);
        RealFft {
            length,
            half: plan(length / 2),
            twiddles: (1..length / 4).map(twiddle).collect(),
            _memory,
        }
    }

    pub fn bins(&self) -> usize {
        self.length / 2 + 1
    }

    pub fn scratch_len(&self) -> usize {
        bytes::<f64>(self.length) + bytes::<Complex<f64>>(self.half.get_outofplace_scratch_len())
    }

    /// Transforms `samples`, which are cut or padded with zeros to the length, into all its bins.
    pub fn run(
        &self,
        samples: impl Iterator<Item = f64>,
        spectrum: &mut [Complex<f64>],
        mut scratch: &mut [u8],
    ) {
        let signal = take::<f64>(&mut scratch, self.length);
        signal.fill(0.0);
        for (slot, sample) in signal.iter_mut().zip(samples) {
            *slot = sample;
        }
        self.transform(signal, spectrum, scratch);
    }

    #[inline(never)]
    fn transform(&self, signal: &mut [f64], spectrum: &mut [Complex<f64>], mut scratch: &mut [u8]) {
        let half = self.length / 2;
        if half == 0 {
            spectrum[0] = signal[0].into();
            return;
        }
        let scratch = take(&mut scratch, self.half.get_outofplace_scratch_len());
        let pairs = bytemuck::cast_slice_mut(signal);
        self.half
            .process_outofplace_with_scratch(pairs, &mut spectrum[..half], scratch);

        let Complex { re: even, im: odd } = spectrum[0];
        spectrum[0] = (even + odd).into();
        spectrum[half] = (even - odd).into();
        if half == 1 {
            return;
        }
        let (low, high) = spectrum[1..half].split_at_mut(self.twiddles.len());
        high[0] = high[0].conj();
        let pairs = low.iter_mut().zip(high.iter_mut().rev());
        for ((bin, mirror), twiddle) in pairs.zip(&self.twiddles) {
            let sum = *bin + *mirror;
            let difference = *bin - *mirror;
            let even = Complex::new(sum.re, difference.im) * 0.5;
            let odd = Complex::new(sum.im, -difference.re) * twiddle;
            *bin = even + odd;
            *mirror = Complex::new(even.re - odd.re, odd.im - even.im);
        }
    }

    /// Transforms in place the complex `signal` whose samples are `step` apart, as its real and its
    /// imaginary part. `halves` has room for both spectra.
    pub fn run_complex(
        &self,
        signal: &mut [Complex<f64>],
        step: usize,
        halves: &mut [Complex<f64>],
        scratch: &mut [u8],
    ) {
        let (of_real, of_imaginary) = halves.split_at_mut(self.bins());
        let samples = (0..self.length).map(|index| signal[index * step]);
        self.run(samples.clone().map(|value| value.re), of_real, scratch);
        self.run(samples.map(|value| value.im), of_imaginary, scratch);
        for bin in 0..self.length {
            let at = |half: &[Complex<f64>]| match half.get(bin) {
                Some(&value) => value,
                None => half[self.length - bin].conj(),
            };
            signal[bin * step] = at(of_real) + Complex::<f64>::I * at(of_imaginary);
        }
    }
}

#[cfg(test)]
mod tests {
    use runecoral_model::memory::Budget;

    use super::*;

    #[test]
    fn every_algorithm_agrees_with_the_definition() {
        let sample = |index: usize| ((index * index + 3) % 17) as f64 - 8.0;
        for length in (0..=11).map(|exponent| 1 << exponent) {
            let fft = RealFft::with_memory(length, Budget::new(0).lease(0).unwrap());
            let mut scratch = vec![0u64; fft.scratch_len() / 8];
            let mut spectrum = vec![Complex::default(); fft.bins()];
            fft.run(
                (0..length).map(sample),
                &mut spectrum,
                bytemuck::cast_slice_mut(&mut scratch),
            );
            for (bin, value) in spectrum.iter().enumerate() {
                let angle = |index: usize| -TAU * (index * bin % length) as f64 / length as f64;
                let term = |index: usize| Complex::from_polar(sample(index), angle(index));
                let expected: Complex<f64> = (0..length).map(term).sum();
                assert!((value - expected).norm() < 1e-9, "bin {bin} of {length}");
            }
        }
    }
}
