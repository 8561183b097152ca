//! Mel-frequency cepstral coefficients of a power spectrogram.

use std::f64::consts::PI;

use runecoral_kernels::scratch::{bytes, take};
use runecoral_model::{
    options::Options,
    tensor::ElementType::{Float32, Int32},
};

use crate::{
    error::OpResult,
    operator::{Kernel, Node, check_interrupt},
};

/// Keeps the logarithm of silence finite.
const FLOOR: f64 = 1e-12;

fn mel(hertz: f64) -> f64 {
    1127.0 * (hertz / 700.0).ln_1p()
}

/// Triangular filters, evenly spaced in mels, each from the centre of the one before to that of the
/// next.
struct Filters {
    /// The lowest and the highest frequency.
    limits: [f64; 2],
    count: usize,
    bins: usize,
    rate: Option<i64>,
    first_bin: usize,
    /// For each bin from the first, the number of the edge below it and the fraction of the way to
    /// the next. Filter `n` peaks at edge `n + 1`.
    places: Vec<(usize, f64)>,
}

impl Filters {
    fn tune(&mut self, rate: i64) -> OpResult {
        if self.rate == Some(rate) {
            return Ok(());
        }
        let [low, high] = self.limits;
        let hertz_per_bin = 0.5 * rate as f64 / (self.bins - 1) as f64;
        let first = (1.5 + low / hertz_per_bin) as usize;
        let last = (high / hertz_per_bin) as usize;
        ensure!(
            rate > 0 && last < self.bins,
            "a sample rate of {rate} does not reach {high} Hz"
        );
        let spacing = (mel(high) - mel(low)) / (self.count + 1) as f64;
        self.places.clear();
        self.places.extend((first..=last).map(|bin| {
            let position = (mel(bin as f64 * hertz_per_bin) - mel(low)) / spacing;
            let edge = (position as usize).min(self.count);
            (edge, position - edge as f64)
        }));
        self.rate = Some(rate);
        self.first_bin = first.min(self.bins);
        Ok(())
    }

    /// `sums` has a place for each edge.
    fn apply<'a>(&self, powers: &[f32], sums: &'a mut [f64]) -> &'a mut [f64] {
        sums.fill(0.0);
        for (&power, &(edge, fraction)) in powers[self.first_bin..].iter().zip(&self.places) {
            let magnitude = f64::from(power).sqrt();
            sums[edge] += magnitude * (1.0 - fraction);
            sums[edge + 1] += magnitude * fraction;
        }
        &mut sums[1..=self.count]
    }
}

pub(super) fn prepare(node: &mut Node) -> OpResult<Kernel> {
    let options = Options::from_flexbuffer(node.custom_options())?;
    let limit = |name, default| {
        options
            .get_or::<f32>(name, default)
            .map(|hertz| f64::from(hertz.trunc()))
    };
    let limits @ [low, high] = [
        limit("lower_frequency_limit", 20.0)?,
        limit("upper_frequency_limit", 4000.0)?,
    ];
    let count: usize = options.get_or("filterbank_channel_count", 40)?;
    let coefficients = options.get_or("dct_coefficient_count", 13)?;
    ensure!(
        0.0 <= low && low < high,
        "there are no frequencies from {low} to {high} Hz"
    );
    ensure!(
        (1..=count).contains(&coefficients),
        "{count} filters cannot give {coefficients} coefficients"
    );
    let input = node.input(0)?.of_type(Float32)?;
    let [channels, frames, bins] = input.dimensions()?;
    ensure!(bins >= 2, "{input} should have at least two frequencies");
    node.input(1)?.of_type(Int32)?;
    node.output_like(input, &[channels, frames, coefficients])?;

    let size = node.check_shape(&[coefficients, count])?;
    let lease = node.lease(bytes::<f64>(size).saturating_add(bytes::<(usize, f64)>(bins)))?;
    let gain = (2.0 / count as f64).sqrt();
    let cosine = |at: usize| {
        gain * ((at / count) as f64 * PI / count as f64 * ((at % count) as f64 + 0.5)).cos()
    };
    let cosines: Vec<_> = (0..size).map(cosine).collect();
    let mut filters = Filters {
        limits,
        count,
        bins,
        rate: None,
        first_bin: 0,
        places: Vec::with_capacity(bins),
    };
    let kernel = Kernel::new(move |run| {
        filters.tune(run.inputs.operand(1)?.integer()?)?;
        let sums = take::<f64>(&mut run.scratch, count + 2);
        let frames = run.inputs.get::<f32>(0)?.chunks_exact(bins);
        let rows = run.outputs.get::<f32>(0)?.chunks_exact_mut(coefficients);
        for (results, powers) in rows.zip(frames) {
            check_interrupt()?;
            let levels = filters.apply(powers, sums);
            for level in levels.iter_mut() {
                *level = if *level < FLOOR { FLOOR } else { *level }.ln();
            }
            for (result, cosines) in results.iter_mut().zip(cosines.chunks_exact(count)) {
                *result = cosines
                    .iter()
                    .zip(&*levels)
                    .map(|(cosine, level)| cosine * level)
                    .sum::<f64>() as f32;
            }
        }
        Ok(())
    });
    Ok(kernel.with_scratch(bytes::<f64>(count + 2)).keeping(lease))
}
