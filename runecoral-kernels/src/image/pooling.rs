//! Maxima and means over a sliding window.

use std::ops::Range;

use crate::{
    Axis, Cpu, ThreadPool, Window,
    float::{functions::clamp, simd::vectorize},
    interrupt,
};

/// Input elements below which waking other threads costs more than it saves.
const WORTH_SHARING: usize = 200_000;

/// Pixels in a window so small that the whole pool is soon done.
const SHORT_WINDOW: usize = 100;

/// What a window becomes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Statistic {
    /// Its largest value.
    Max,
    /// Its mean. Integers round halves away from zero.
    Mean,
}

/// A pool. Padding takes no part in it.
#[derive(Debug, Clone, Copy)]
pub struct Pooling {
    /// The kernels to use.
    pub cpu: Cpu,
    /// How the window slides, without dilation.
    pub window: Window,
    /// Channels of the input and of the output.
    pub channels: usize,
    /// What is computed.
    pub statistic: Statistic,
}

/// An element type that can be pooled.
pub trait Pooled: Copy + PartialOrd + Send + Sync {
    /// Computes as many images as `output` holds, with results within `bounds`.
    fn pool(
        pooling: &Pooling,
        bounds: (Self, Self),
        input: &[Self],
        output: &mut [Self],
        threads: &ThreadPool,
    );
}

macro_rules! pooled {
    ($($type:ty: $sum:ty, $add:expr, $divide:expr;)*) => {$(
        impl Pooled for $type {
            fn pool(pooling: &Pooling, (low, high): (Self, Self), input: &[Self], output: &mut [Self], threads: &ThreadPool) {
                match pooling.statistic {
                    Statistic::Max => {
                        let larger = |best: Self, value: Self| if value > best { value } else { best };
                        pooling.run(input, output, threads, (low, larger, move |best, _| clamp(best, low, high)));
                    }
                    Statistic::Mean => {
                        let add = |sum: $sum, value: Self| $add(sum, <$sum>::from(value));
                        let mean = move |sum, count| clamp($divide(sum, count), low.into(), high.into()) as Self;
                        pooling.run(input, output, threads, (<$sum>::default(), add, mean));
                    }
                }
            }
        }
    )*};
}

pooled! {
    f32: f32, std::ops::Add::add, |sum: f32, count: u32| sum / count as f32;
    u8: i32, i32::wrapping_add, rounded_quotient;
    i8: i32, i32::wrapping_add, rounded_quotient;
    i16: i32, i32::wrapping_add, rounded_quotient;
}

/// Vectors cannot divide integers. The extra quarter keeps a quotient clear of every half, so a
/// rounded reciprocal cannot carry it across one.
#[inline(always)]
fn rounded_quotient(sum: i32, count: u32) -> i32 {
    const SHIFTER: f64 = (3u64 << 51) as f64;
    let nudged = f64::from(sum) + 0.25f64.copysign(sum.into());
    (nudged * (1.0 / f64::from(count)) + SHIFTER).to_bits() as i32
}

/// The input positions under the window at output `position`.
#[inline(always)]
fn covered(axis: &Axis, position: usize) -> Range<usize> {
    let start = position * axis.stride;
    let inside = |at: usize| at.saturating_sub(axis.padding).min(axis.input);
    inside(start)..inside(start + axis.kernel)
}

impl Pooling {
    fn run<T: Pooled, A: Copy + Sync>(
        &self,
        input: &[T],
        output: &mut [T],
        threads: &ThreadPool,
        fold: (
            A,
            impl Fn(A, T) -> A + Copy + Sync,
            impl Fn(A, u32) -> T + Copy + Sync,
        ),
    ) {
        let line_len = self.window.columns.output * self.channels;
        if output.is_empty() {
            return;
        }
        let parts = if input.len() < WORTH_SHARING {
            1
        } else {
            threads.threads()
        };
        let lines = (output.len() / line_len).div_ceil(parts);
        threads.for_each(
            output.chunks_mut(lines * line_len).enumerate(),
            &mut [],
            |(part, output), _| {
                vectorize(
                    self.cpu,
                    #[inline(always)]
                    || {
                        for (line, output) in
                            (part * lines..).zip(output.chunks_exact_mut(line_len))
                        {
                            match self.channels {
                                64.. => self.line::<64, T, A>(input, line, output, fold),
                                32.. => self.line::<32, T, A>(input, line, output, fold),
                                16.. => self.line::<16, T, A>(input, line, output, fold),
                                8.. => self.line::<8, T, A>(input, line, output, fold),
                                _ => self.line::<1, T, A>(input, line, output, fold),
                            }
                        }
                    },
                );
            },
        );
    }

    /// Computes one row of one image, `N` channels at a time. The last group overlaps the one
    /// before.
    #[inline(always)]
    fn line<const N: usize, T: Pooled, A: Copy>(
        &self,
        input: &[T],
        line: usize,
        output: &mut [T],
        (start, combine, finish): (A, impl Fn(A, T) -> A, impl Fn(A, u32) -> T),
    ) {
        let (Window { rows, columns }, channels) = (self.window, self.channels);
        let (top, ys) = (
            line / rows.output * rows.input,
            covered(&rows, line % rows.output),
        );
        for (x, results) in output.chunks_exact_mut(channels).enumerate() {
            let xs = covered(&columns, x);
            let count = (ys.len() * xs.len()).max(1) as u32;
            if ys.len() * xs.len() > SHORT_WINDOW && interrupt::is_requested() {
                return;
            }
            for group in 0..channels.div_ceil(N) {
                let (first, mut totals) = ((group * N).min(channels - N), [start; N]);
                for y in ys.clone() {
                    for x in xs.clone() {
                        let values =
                            &input[((top + y) * columns.input + x) * channels + first..][..N];
                        for lane in 0..N {
                            totals[lane] = combine(totals[lane], values[lane]);
                        }
                    }
                }
                let mut finished = [results[first]; N];
                for lane in 0..N {
                    finished[lane] = finish(totals[lane], count);
                }
                results[first..][..N].copy_from_slice(&finished);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_quotient_is_the_integer_one(count in 1..70_000i32, whole in -30_000..30_000i32, nudge in -1..=1i32) {
            let sum = whole * count + count / 2 + nudge;
            prop_assert_eq!(rounded_quotient(sum, count as u32), sum.signum() * ((sum.abs() + count / 2) / count));
        }

        #[test]
        fn pools_match_plain_loops(channels in 1..140usize, size in 1..7usize, kernel in 1..4usize, stride in 1..3usize) {
            let axis = Axis { input: size, output: size.div_ceil(stride), kernel, stride, dilation: 1, padding: kernel / 2 };
            let input: Vec<i8> = (0..size * size * channels).map(|index| (index * index / 5) as i8).collect();
            let window = |index: usize| {
                let (y, x) = (index / channels / axis.output, index / channels % axis.output);
                let taps = (0..kernel * kernel).filter_map(|tap| axis.source(y, tap / kernel).zip(axis.source(x, tap % kernel)));
                taps.map(|(y, x)| f64::from(input[(y * size + x) * channels + index % channels])).collect::<Vec<_>>()
            };
            for (cpu, statistic) in Cpu::available().flat_map(|cpu| [(cpu, Statistic::Max), (cpu, Statistic::Mean)]) {
                let pooling = Pooling { cpu, window: Window { rows: axis, columns: axis }, channels, statistic };
                let mut output = vec![0; axis.output * axis.output * channels];
                i8::pool(&pooling, (-100, 120), &input, &mut output, &ThreadPool::default());
                for (index, &got) in output.iter().enumerate() {
                    let values = window(index);
                    let expected = match statistic {
                        Statistic::Max => values.into_iter().fold(f64::MIN, f64::max),
                        Statistic::Mean => (values.iter().sum::<f64>() / values.len() as f64).round(),
                    };
                    prop_assert_eq!(f64::from(got), expected.clamp(-100.0, 120.0));
                }
            }
        }
    }
}
