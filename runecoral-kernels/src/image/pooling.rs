//! Maxima and means over a sliding window.

use std::ops::{Add, Range};

use crate::float::functions::clamp;
use crate::interrupt;
use crate::isa::Cpu;
use crate::pool::ThreadPool;
use crate::simd::dispatch::dispatch;
use crate::simd::proof::Simd;
use crate::window::{Axis, Window};

/// Input elements below which waking other threads costs more than it saves.
const PARALLEL_THRESHOLD: usize = 200_000;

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

/// How the values under a window become one result.
trait Reduction<T>: Copy + Sync {
    type Total: Copy;

    fn start(self) -> Self::Total;
    fn combine(self, total: Self::Total, value: T) -> Self::Total;
    /// The result for a window of `count` values.
    fn result(self, total: Self::Total, count: u32) -> T;
}

/// The largest value, within bounds.
#[derive(Clone, Copy)]
struct Max<T>(T, T);

impl<T: Pooled> Reduction<T> for Max<T> {
    type Total = T;

    #[inline(always)]
    fn start(self) -> T {
        self.0
    }

    #[inline(always)]
    fn combine(self, best: T, value: T) -> T {
        if value > best { value } else { best }
    }

    #[inline(always)]
    fn result(self, best: T, _: u32) -> T {
        clamp(best, self.0, self.1)
    }
}

/// The mean, within bounds.
#[derive(Clone, Copy)]
struct Mean<T>(T, T);

macro_rules! pooled {
    ($type:ty, $sum:ty, $add:expr, $divide:expr) => {
        impl Reduction<$type> for Mean<$type> {
            type Total = $sum;

            #[inline(always)]
            fn start(self) -> $sum {
                <$sum>::default()
            }

            #[inline(always)]
            fn combine(self, sum: $sum, value: $type) -> $sum {
                $add(sum, <$sum>::from(value))
            }

            #[inline(always)]
            fn result(self, sum: $sum, count: u32) -> $type {
                clamp($divide(sum, count), self.0.into(), self.1.into()) as $type
            }
        }

        impl Pooled for $type {
            fn pool(
                pooling: &Pooling,
                (low, high): (Self, Self),
                input: &[Self],
                output: &mut [Self],
                threads: &ThreadPool,
            ) {
                match pooling.statistic {
                    Statistic::Max => pooling.run(input, output, threads, Max(low, high)),
                    Statistic::Mean => pooling.run(input, output, threads, Mean(low, high)),
                }
            }
        }
    };
}

pooled!(f32, f32, Add::add, |sum: f32, count| sum / count as f32);
pooled!(u8, i32, i32::wrapping_add, rounded_quotient);
pooled!(i8, i32, i32::wrapping_add, rounded_quotient);
pooled!(i16, i32, i32::wrapping_add, rounded_quotient);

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
    fn run<T: Pooled>(
        &self,
        input: &[T],
        output: &mut [T],
        threads: &ThreadPool,
        reduction: impl Reduction<T>,
    ) {
        if output.is_empty() {
            return;
        }
        let line_len = self.window.columns.output * self.channels;
        let parts = if input.len() < PARALLEL_THRESHOLD {
            1
        } else {
            threads.threads()
        };
        let lines = (output.len() / line_len).div_ceil(parts);
        let parts = output.chunks_mut(lines * line_len).enumerate();
        threads.for_each(parts, &mut [], |(part, output), _| {
            let lines = Lines {
                pooling: self,
                input,
                first: part * lines,
                output,
                reduction,
            };
            lines.compute();
        });
    }
}

/// Consecutive rows of the output, counted through all images.
struct Lines<'a, T, R> {
    pooling: &'a Pooling,
    input: &'a [T],
    first: usize,
    output: &'a mut [T],
    reduction: R,
}

impl<T: Pooled, R: Reduction<T>> Lines<'_, T, R> {
    /// Chooses how many channels to take at a time. Wide groups are slow to compile, so each is
    /// compiled only for the vectors that gain from it.
    fn compute(self) {
        let Pooling {
            mut cpu, channels, ..
        } = *self.pooling;
        if channels < 8 {
            return self.compute_plainly();
        }
        if channels < 64 {
            cpu = cpu.narrowed();
        }
        dispatch!(cpu, |simd| self.compute_with(simd), |_| self
            .compute_plainly());
    }

    fn compute_with<S: Simd>(self, simd: S) {
        simd.vectorize(
            #[inline(always)]
            move || {
                if const { S::LANES >= 16 } {
                    return self.in_groups::<64>();
                }
                match self.pooling.channels {
                    64.. if const { size_of::<R::Total>() == 1 } => self.in_groups::<64>(),
                    // NEON's compiler keeps more sums than these in memory.
                    32.. if const { S::LANES > 4 || size_of::<T>() == size_of::<R::Total>() } => {
                        self.in_groups::<32>()
                    }
                    16.. => self.in_groups::<16>(),
                    _ => self.in_groups::<8>(),
                }
            },
        );
    }

    #[inline(never)]
    fn compute_plainly(self) {
        self.in_groups::<1>();
    }

    /// Takes `N` channels at a time. The last group overlaps the one before.
    #[inline(always)]
    fn in_groups<const N: usize>(self) {
        let Lines {
            pooling,
            input,
            reduction,
            ..
        } = self;
        let Window { rows, columns } = pooling.window;
        let channels = pooling.channels;
        let lines = self.output.chunks_exact_mut(columns.output * channels);
        for (line, output) in (self.first..).zip(lines) {
            let top = line / rows.output * rows.input;
            let ys = covered(&rows, line % rows.output);
            for (x, results) in output.chunks_exact_mut(channels).enumerate() {
                let xs = covered(&columns, x);
                let count = ys.len() * xs.len();
                if count > SHORT_WINDOW && interrupt::is_requested() {
                    return;
                }
                for group in 0..channels.div_ceil(N) {
                    let first = (group * N).min(channels - N);
                    let mut totals = [reduction.start(); N];
                    for y in ys.clone() {
                        for x in xs.clone() {
                            let pixel = (top + y) * columns.input + x;
                            let values = &input[pixel * channels + first..][..N];
                            for lane in 0..N {
                                totals[lane] = reduction.combine(totals[lane], values[lane]);
                            }
                        }
                    }
                    let mut group = [results[first]; N];
                    for lane in 0..N {
                        group[lane] = reduction.result(totals[lane], count.max(1) as u32);
                    }
                    results[first..][..N].copy_from_slice(&group);
                }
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
        fn the_quotient_is_the_integer_one(
            count in 1..70_000i32,
            whole in -30_000..30_000i32,
            nudge in -1..=1i32,
        ) {
            let sum = whole * count + count / 2 + nudge;
            prop_assert_eq!(
                rounded_quotient(sum, count as u32),
                sum.signum() * ((sum.abs() + count / 2) / count)
            );
        }

        #[test]
        fn pools_match_plain_loops(
            channels in 1..140usize,
            size in 1..7usize,
            kernel in 1..4usize,
            stride in 1..3usize,
        ) {
            let axis = Axis {
                input: size,
                output: size.div_ceil(stride),
                kernel,
                stride,
                dilation: 1,
                padding: kernel / 2,
            };
            let input: Vec<i8> = (0..size * size * channels)
                .map(|index| (index * index / 5) as i8)
                .collect();
            let window = |index: usize| {
                let y = index / channels / axis.output;
                let x = index / channels % axis.output;
                let taps = (0..kernel * kernel).filter_map(|tap| {
                    axis.source(y, tap / kernel)
                        .zip(axis.source(x, tap % kernel))
                });
                taps.map(|(y, x)| f64::from(input[(y * size + x) * channels + index % channels]))
                    .collect::<Vec<_>>()
            };
            for (cpu, statistic) in
                Cpu::available().flat_map(|cpu| [(cpu, Statistic::Max), (cpu, Statistic::Mean)])
            {
                let pooling = Pooling {
                    cpu,
                    window: Window {
                        rows: axis,
                        columns: axis,
                    },
                    channels,
                    statistic,
                };
                let mut output = vec![0; axis.output * axis.output * channels];
                i8::pool(
                    &pooling,
                    (-100, 120),
                    &input,
                    &mut output,
                    &ThreadPool::default(),
                );
                for (index, &got) in output.iter().enumerate() {
                    let values = window(index);
                    let expected = match statistic {
                        Statistic::Max => values.into_iter().fold(f64::MIN, f64::max),
                        Statistic::Mean => {
                            (values.iter().sum::<f64>() / values.len() as f64).round()
                        }
                    };
                    prop_assert_eq!(f64::from(got), expected.clamp(-100.0, 120.0));
                }
            }
        }
    }
}
