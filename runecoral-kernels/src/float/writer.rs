//! Taking tiles of sums from the registers, through the epilogue, to the output.

use std::marker::PhantomData;

use crate::float::epilogue::{Activation, Epilogue};
use crate::simd::float::{FloatSimd, FloatVector};
use crate::simd::macros::{opaque, unroll};

/// An output of `pixels` by `channels` floats that threads fill together, with its [`Epilogue`].
#[derive(Clone, Copy)]
pub struct OutputWriter<'a> {
    output: *mut f32,
    pixels: usize,
    channels: usize,
    /// At least `pixels` by `addend_channels` floats.
    addend: &'a [f32],
    addend_channels: usize,
    /// If it has slopes, it has at least `channels`.
    activation: &'a Activation,
    only_clamp: Option<[f32; 2]>,
    borrow: PhantomData<&'a mut [f32]>,
}

// SAFETY: the output is written only by unsafe methods, whose callers keep threads apart.
unsafe impl Send for OutputWriter<'_> {}
// SAFETY: the output is written only by unsafe methods, whose callers keep threads apart.
unsafe impl Sync for OutputWriter<'_> {}

/// Where a tile of sums belongs.
///
/// It lies in an output if `pixel` and the rest of its first `pixels` pixels, or of all if the tile
/// has fewer, are among the output's, `last_lanes` is from 1 to `LANES`, and the last vector's
/// lanes end within the channels.
#[derive(Clone, Copy)]
pub struct TilePosition {
    /// The first pixel.
    pub pixel: usize,
    /// The distance between the tile's pixels.
    pub pixel_step: usize,
    /// How many of them to store.
    pub pixels: usize,
    /// The first channel.
    pub channel: usize,
    /// How many lanes of each pixel's last vector to store.
    pub last_lanes: usize,
}

/// `PIXELS` by `VECTORS` vectors.
type Tile<S, const PIXELS: usize, const VECTORS: usize> =
    [[<S as FloatSimd>::Vector; VECTORS]; PIXELS];

impl<'a> OutputWriter<'a> {
    /// Panics if the activation has fewer slopes than `channels`.
    pub fn new(output: &'a mut [f32], channels: usize, epilogue: Epilogue<'a>) -> OutputWriter<'a> {
        let Epilogue { addend, activation } = epilogue;
        assert!(activation.covers(channels), "too few slopes");
        let pixels = output.len().checked_div(channels).unwrap_or(0);
        let addend_channels = addend.len().checked_div(pixels).unwrap_or(0);
        let only_clamp = match *activation {
            Activation::Clamp { min, max } if max < f32::INFINITY && addend_channels == 0 => {
                Some([min, max])
            }
            _ => None,
        };
        OutputWriter {
            only_clamp,
            output: output.as_mut_ptr(),
            pixels,
            channels,
            addend,
            addend_channels,
            activation,
            borrow: PhantomData,
        }
    }

    #[inline]
    pub fn pixels(&self) -> usize {
        self.pixels
    }

    #[inline]
    pub fn channels(&self) -> usize {
        self.channels
    }

    /// Whether neighbouring pixels continue each other's channels in the addend as they do in the
    /// output.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.addend_channels == 0 || self.addend_channels == self.channels
    }

    /// A view of `count` pixels from `first` as one pixel. The slopes must repeat for as long.
    #[inline(always)]
    pub fn merged(self, first: usize, count: usize) -> OutputWriter<'a> {
        assert!(first.saturating_add(count) <= self.pixels && self.is_contiguous());
        let channels = count * self.channels;
        assert!(self.activation.covers(channels));
        OutputWriter {
            output: self.output.wrapping_add(first * self.channels),
            pixels: 1,
            channels,
            addend: &self.addend[first * self.addend_channels..],
            addend_channels: count * self.addend_channels,
            ..self
        }
    }

    /// Applies the epilogue to one sum, and stores it.
    ///
    /// # Safety
    /// `pixel` and `channel` must be below the output's counts, and no other thread may use that
    /// float.
    #[inline(always)]
    pub unsafe fn write_one(&self, mut sum: f32, pixel: usize, channel: usize) {
        if channel < self.addend_channels {
            sum += self.addend[pixel * self.addend_channels + channel];
        }
        let result = self.activation.apply(sum, channel);
        // SAFETY: the output has `pixels` by `channels` floats, and this one is this thread's.
        unsafe { *self.output.add(pixel * self.channels + channel) = result }
    }

    /// Applies the epilogue to a tile of sums, and stores it.
    ///
    /// # Safety
    /// `at` must [lie in](TilePosition) the output, and no other thread may use its floats.
    #[inline(always)]
    pub unsafe fn write_tile<S: FloatSimd, const PIXELS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        mut sums: Tile<S, PIXELS, VECTORS>,
        at: TilePosition,
    ) {
        // SAFETY: `at` lies in the output, and its floats are this thread's.
        unsafe {
            // Narrow vectors make short tiles, whose stores should overlap the clamping.
            if const { S::LANES == 4 }
                && let Some(bounds) = self.only_clamp()
                && at.last_lanes == S::LANES
                && at.pixels >= PIXELS
            {
                return self.write_clamped(simd, sums, at, bounds);
            }
            if at.channel < self.addend_channels {
                self.add_addend(simd, &mut sums, at);
            }
            self.activate(simd, &mut sums, at);
            if at.last_lanes == S::LANES {
                self.store::<S, PIXELS, VECTORS>(
                    &sums,
                    at,
                    #[inline(always)]
                    |last, to| last.write(to),
                );
            } else {
                self.store::<S, PIXELS, VECTORS>(
                    &sums,
                    at,
                    #[inline(always)]
                    |last, to| last.write_first(to, at.last_lanes),
                );
            }
        }
    }

    /// The lowest and the highest result, if the epilogue has both and nothing else.
    #[inline(always)]
    pub fn only_clamp(&self) -> Option<[f32; 2]> {
        self.only_clamp
    }

    /// Like [`write_tile`](Self::write_tile), for the `bounds` of [`only_clamp`](Self::only_clamp).
    ///
    /// # Safety
    /// As for that, and `at` must have all of the tile's pixels and lanes.
    #[inline(always)]
    pub unsafe fn write_clamped<S: FloatSimd, const PIXELS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        sums: Tile<S, PIXELS, VECTORS>,
        at: TilePosition,
        [low, high]: [f32; 2],
    ) {
        let mut to = self
            .output
            .wrapping_add(at.pixel * self.channels + at.channel);
        for p in 0..PIXELS {
            for v in 0..VECTORS {
                let result = sums[p][v].max(simd.splat(low)).min(simd.splat(high));
                // SAFETY: the whole tile lies in the output, and its floats are this thread's.
                unsafe { result.write(to.add(v * S::LANES)) };
            }
            to = opaque(to.wrapping_add(at.pixel_step * self.channels)).cast_mut();
        }
    }

    /// # Safety
    /// `at` must lie in the output.
    #[inline(always)]
    unsafe fn add_addend<S: FloatSimd, const PIXELS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        sums: &mut Tile<S, PIXELS, VECTORS>,
        at: TilePosition,
    ) {
        let step = at.pixel_step * self.addend_channels;
        let first = self
            .addend
            .as_ptr()
            .wrapping_add(at.pixel * self.addend_channels);
        // SAFETY: the addend has every pixel of the output, and reads stop at its last channel.
        unsafe {
            unroll!(VECTORS, |v| {
                let channel = at.channel + v * S::LANES;
                let from = first.wrapping_add(channel);
                if channel + S::LANES <= self.addend_channels {
                    for p in 0..PIXELS {
                        if p < at.pixels {
                            sums[p][v] = sums[p][v] + simd.read(from.add(p * step));
                        }
                    }
                } else if channel < self.addend_channels {
                    let lanes = self.addend_channels - channel;
                    for p in 0..PIXELS {
                        if p < at.pixels {
                            sums[p][v] = sums[p][v] + simd.read_first(from.add(p * step), lanes);
                        }
                    }
                }
            });
        }
    }

    /// # Safety
    /// `at` must lie in the output.
    #[inline(always)]
    unsafe fn activate<S: FloatSimd, const PIXELS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        sums: &mut Tile<S, PIXELS, VECTORS>,
        at: TilePosition,
    ) {
        let zero = simd.splat(0.0);
        match *self.activation {
            Activation::Identity => {}
            Activation::Clamp { min, max } => {
                let low = simd.splat(min);
                for p in 0..PIXELS {
                    for v in 0..VECTORS {
                        sums[p][v] = sums[p][v].max(low);
                    }
                }
                if max < f32::INFINITY {
                    let high = simd.splat(max);
                    for p in 0..PIXELS {
                        for v in 0..VECTORS {
                            sums[p][v] = sums[p][v].min(high);
                        }
                    }
                }
            }
            Activation::Leaky(ref slopes) => unroll!(VECTORS, |v| {
                let from = slopes.as_ptr().wrapping_add(at.channel + v * S::LANES);
                let is_whole = v + 1 < VECTORS || at.last_lanes == S::LANES;
                // SAFETY: there is a slope for each channel of the output, and the lanes that are
                // read end within those.
                let slope = unsafe {
                    if is_whole {
                        simd.read(from)
                    } else {
                        simd.read_first(from, at.last_lanes)
                    }
                };
                for p in 0..PIXELS {
                    let sum = sums[p][v];
                    sums[p][v] = sum.if_less(zero, sum * slope, sum);
                }
            }),
            Activation::HardSwish => {
                let sixth = simd.splat(1.0 / 6.0);
                let half = simd.splat(0.5);
                let one = simd.splat(1.0);
                for p in 0..PIXELS {
                    for v in 0..VECTORS {
                        let sum = sums[p][v];
                        sums[p][v] = sum * sum.mul_add(sixth, half).max(zero).min(one);
                    }
                }
            }
        }
    }

    /// Stores a tile. `write_last` stores each pixel's last vector, and gets a pointer to
    /// `last_lanes` floats.
    ///
    /// # Safety
    /// `at` must lie in the output, and no other thread may use its floats.
    #[inline(always)]
    unsafe fn store<S: FloatSimd, const PIXELS: usize, const VECTORS: usize>(
        &self,
        sums: &Tile<S, PIXELS, VECTORS>,
        at: TilePosition,
        write_last: impl Fn(S::Vector, *mut f32),
    ) {
        // SAFETY: only the first `at.pixels` pixels are written, and all but their last vectors are
        // whole within the channels.
        unsafe {
            let mut to = self.output.add(at.pixel * self.channels + at.channel);
            for p in 0..PIXELS {
                if p < at.pixels {
                    for v in 0..VECTORS - 1 {
                        sums[p][v].write(to.add(v * S::LANES));
                    }
                    write_last(sums[p][VECTORS - 1], to.add((VECTORS - 1) * S::LANES));
                    to = opaque(to.wrapping_add(at.pixel_step * self.channels)).cast_mut();
                }
            }
        }
    }
}
