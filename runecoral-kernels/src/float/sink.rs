//! What happens to sums on their way from the registers to the output.

use std::marker::PhantomData;

use super::simd::{Simd, Vector, opaque, unroll};

/// A function of each result.
#[derive(Debug, Clone, PartialEq, Default)]
// A plain tag is quicker to test, once for each tile, than one hidden in the vector.
#[repr(u8)]
pub enum Activation {
    /// None.
    #[default]
    Identity,
    /// Limits results to a range. NaN stays.
    Clamp {
        /// The lowest result.
        min: f32,
        /// The highest result. It wins over `min`.
        max: f32,
    },
    /// Multiplies negative results by a slope, of which each output channel has one.
    Leaky(Vec<f32>),
    /// `x * relu6(x + 3) / 6`.
    HardSwish,
}

impl Activation {
    /// Repeats the slopes, of which there may be just one, as far as the kernels of a layer of
    /// `channels` read.
    pub fn for_channels(&self, channels: usize) -> Activation {
        let Activation::Leaky(slopes) = self else {
            return self.clone();
        };
        let len = if channels < super::simd::MAX_LANES {
            channels * super::depthwise::MERGED
        } else {
            channels
        };
        Activation::Leaky(
            slopes
                .iter()
                .take(channels)
                .copied()
                .cycle()
                .take(len)
                .collect(),
        )
    }

    /// The function of `value`, which belongs to `channel`.
    #[inline]
    pub fn apply(&self, value: f32, channel: usize) -> f32 {
        match *self {
            Activation::Clamp { min, max } if value > max || (value < min && min > max) => max,
            Activation::Clamp { min, .. } if value < min => min,
            Activation::Leaky(ref slopes) if value < 0.0 => value * slopes[channel],
            Activation::HardSwish => value * (value + 3.0).clamp(0.0, 6.0) / 6.0,
            _ => value,
        }
    }
}

/// An output of `pixels` by `channels` floats that threads fill together, with what each sum goes
/// through first.
#[derive(Clone, Copy)]
pub struct Sink<'a> {
    output: *mut f32,
    pixels: usize,
    channels: usize,
    addend: &'a [f32],
    addend_channels: usize,
    activation: &'a Activation,
    borrow: PhantomData<&'a mut [f32]>,
}

// SAFETY: the output is written only by unsafe methods, whose callers keep threads apart.
unsafe impl Send for Sink<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for Sink<'_> {}

impl<'a> Sink<'a> {
    /// `addend` is empty, or has as many pixels as `output` and is added to the first channels of
    /// each.
    pub fn new(
        output: &'a mut [f32],
        channels: usize,
        addend: &'a [f32],
        activation: &'a Activation,
    ) -> Sink<'a> {
        if let Activation::Leaky(slopes) = activation {
            assert!(slopes.len() >= channels, "too few slopes");
        }
        let pixels = output.len().checked_div(channels).unwrap_or(0);
        let addend_channels = addend.len().checked_div(pixels).unwrap_or(0);
        Sink {
            output: output.as_mut_ptr(),
            pixels,
            channels,
            addend,
            addend_channels,
            activation,
            borrow: PhantomData,
        }
    }

    pub fn pixels(&self) -> usize {
        self.pixels
    }

    pub fn channels(&self) -> usize {
        self.channels
    }

    /// Whether neighbouring pixels continue each other's channels in the addend as they do in the
    /// output.
    pub fn is_flat(&self) -> bool {
        self.addend_channels == 0 || self.addend_channels == self.channels
    }

    /// A view of `count` pixels from `first` as one pixel. The slopes must repeat for as long.
    #[inline(always)]
    pub fn merged(self, first: usize, count: usize) -> Sink<'a> {
        assert!(first + count <= self.pixels && self.is_flat());
        let (channels, addend_channels) = (count * self.channels, count * self.addend_channels);
        assert!(!matches!(self.activation, Activation::Leaky(slopes) if slopes.len() < channels));
        let addend = &self.addend[first * self.addend_channels..];
        Sink {
            output: self.output.wrapping_add(first * self.channels),
            pixels: 1,
            channels,
            addend,
            addend_channels,
            ..self
        }
    }

    /// Finishes and stores one sum.
    ///
    /// # Safety
    /// The place must be in the output, and no other thread may use it.
    #[inline(always)]
    pub unsafe fn put_one(&self, mut sum: f32, pixel: usize, channel: usize) {
        if channel < self.addend_channels {
            sum += self.addend[pixel * self.addend_channels + channel];
        }
        // SAFETY: the caller vouches for the place.
        unsafe {
            *self.output.add(pixel * self.channels + channel) = self.activation.apply(sum, channel)
        }
    }

    /// Finishes and stores a tile of sums.
    ///
    /// # Safety
    /// The places must be in the output, and no other thread may use them.
    #[inline(always)]
    pub unsafe fn put<S: Simd, const PIXELS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        mut sums: [[S::Vector; VECTORS]; PIXELS],
        at: Place,
    ) {
        let is_whole = |vector: usize| vector + 1 < VECTORS || at.last_lanes == S::LANES;
        // SAFETY: the addend and the slopes were checked against the output, and reads stop at
        // their last channel.
        unsafe {
            if at.channel < self.addend_channels {
                let step = at.pixel_step * self.addend_channels;
                unroll!(v in VECTORS => {
                    let channel = at.channel + v * S::LANES;
                    let from = self.addend.as_ptr().wrapping_add(at.pixel * self.addend_channels + channel);
                    if channel + S::LANES <= self.addend_channels {
                        unroll!(p in PIXELS => if p < at.pixels { sums[p][v] = sums[p][v] + simd.read(from.add(p * step)) });
                    } else if channel < self.addend_channels {
                        let lanes = self.addend_channels - channel;
                        unroll!(p in PIXELS => if p < at.pixels {
                            sums[p][v] = sums[p][v] + simd.read_first(from.add(p * step), lanes);
                        });
                    }
                });
            }
            let zero = simd.splat(0.0);
            match *self.activation {
                Activation::Identity => {}
                Activation::Clamp { min, max } => {
                    unroll!(p in PIXELS => unroll!(v in VECTORS => sums[p][v] = sums[p][v].max(simd.splat(min))));
                    if max < f32::INFINITY {
                        unroll!(p in PIXELS => unroll!(v in VECTORS => sums[p][v] = sums[p][v].min(simd.splat(max))));
                    }
                }
                Activation::Leaky(ref slopes) => unroll!(v in VECTORS => {
                    let from = slopes.as_ptr().add(at.channel + v * S::LANES);
                    let slope = if is_whole(v) { simd.read(from) } else { simd.read_first(from, at.last_lanes) };
                    unroll!(p in PIXELS => sums[p][v] = sums[p][v].if_less(zero, sums[p][v] * slope, sums[p][v]));
                }),
                Activation::HardSwish => unroll!(p in PIXELS => unroll!(v in VECTORS => {
                    let gate = sums[p][v].mul_add(simd.splat(1.0 / 6.0), simd.splat(0.5));
                    sums[p][v] = sums[p][v] * gate.max(zero).min(simd.splat(1.0));
                })),
            }
            let mut to = self.output.add(at.pixel * self.channels + at.channel);
            macro_rules! store {
                ($last_lanes:expr) => {
                    unroll!(p in PIXELS => if p < at.pixels {
                        unroll!(v in VECTORS => match $last_lanes {
                            Some(lanes) if v + 1 == VECTORS => sums[p][v].write_first(to.add(v * S::LANES), lanes),
                            _ => sums[p][v].write(to.add(v * S::LANES)),
                        });
                        to = opaque(to.wrapping_add(at.pixel_step * self.channels)).cast_mut();
                    })
                };
            }
            if at.last_lanes == S::LANES {
                store!(None)
            } else {
                store!(Some(at.last_lanes))
            }
        }
    }
}

/// Where a tile of sums belongs.
#[derive(Clone, Copy)]
pub struct Place {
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
