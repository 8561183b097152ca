//! From tiles of the input to points, and from the points' sums to tiles of the output.

use crate::float::writer::{OutputWriter, TilePosition};
use crate::isa::Cpu;
use crate::scratch::LINE;
use crate::simd::dispatch::{dispatch, for_channels};
use crate::simd::float::{FloatSimd, FloatVector};
use crate::simd::macros::unroll;
use crate::simd::proof::Simd;
use crate::window::saturating_product;

/// Values in a transformed tile.
pub const POINTS: usize = 16;

/// Floats that the channels of one point take.
#[inline(always)]
pub fn point_len(channels: usize) -> usize {
    channels.div_ceil(LINE).saturating_mul(LINE)
}

/// Floats that one transformed tile takes. The extra line keeps neighbouring tiles in different
/// cache sets.
#[inline(always)]
pub fn tile_len(channels: usize) -> usize {
    point_len(channels)
        .saturating_mul(POINTS)
        .saturating_add(LINE)
}

/// Transforms tiles of a padded band, from its `first`, until `points` is full.
pub struct InputTransform<'a> {
    pub padded: &'a [f32],
    pub channels: usize,
    /// Tiles in a row of tiles.
    pub across: usize,
    pub first: usize,
    pub points: &'a mut [f32],
}

impl InputTransform<'_> {
    /// Panics if the band lacks a tile, or the channels cannot fill a vector.
    pub fn run(self, cpu: Cpu) {
        dispatch!(
            for_channels(cpu, self.channels),
            |simd| simd.vectorize(
                #[inline(always)]
                move || self.run_with(simd)
            ),
            |_| unreachable!("the plain kernel transforms nothing")
        );
    }

    #[inline(always)]
    fn run_with<S: FloatSimd>(self, simd: S) {
        #[inline(always)]
        fn transform<V: FloatVector>([a, b, c, d]: [V; 4]) -> [V; 4] {
            [a - c, b + c, c - b, b - d]
        }
        let InputTransform {
            across, channels, ..
        } = self;
        assert!(channels >= S::LANES);
        let line = saturating_product(&[across.saturating_add(1), 2, channels]);
        // This also keeps the length of a patch from wrapping.
        assert!(line <= self.padded.len(), "the band is too short");
        let mut y = self.first / across;
        let mut x = self.first % across;
        for points in self.points.chunks_exact_mut(tile_len(channels)) {
            let points = points.as_mut_ptr();
            let patch =
                self.padded[2 * y * line + 2 * x * channels..][..3 * line + 4 * channels].as_ptr();
            for vector in 0..channels.div_ceil(S::LANES) {
                // The last vector overlaps the one before it.
                let channel = (vector * S::LANES).min(channels - S::LANES);
                let mut values = [[simd.splat(0.0); 4]; 4];
                // SAFETY: the vector ends within the channels. `patch` was just cut to four by four
                // pixels, and `points` to a tile.
                unsafe {
                    unroll!(4, |row| {
                        let from = patch.add(row * line + channel);
                        for column in 0..4 {
                            values[row][column] = simd.read(from.add(column * channels));
                        }
                        values[row] = transform(values[row]);
                    });
                    unroll!(4, |column| {
                        let [a, b, c, d] = &values;
                        let results = transform([a[column], b[column], c[column], d[column]]);
                        for row in 0..4 {
                            let point = (4 * row + column) * point_len(channels);
                            results[row].write(points.add(point + channel));
                        }
                    });
                }
            }
            x += 1;
            if x == across {
                x = 0;
                y += 1;
            }
        }
    }
}

/// Turns `sums` into the outputs of an image's tiles, from its `first`.
pub struct OutputTransform<'a> {
    pub sums: &'a [f32],
    pub height: usize,
    pub width: usize,
    pub first: usize,
    pub writer: OutputWriter<'a>,
    /// The image's first pixel.
    pub pixel: usize,
}

impl OutputTransform<'_> {
    /// Panics if the output lacks the image, or the channels cannot fill a vector.
    ///
    /// # Safety
    /// No other thread may use the pixels of these tiles.
    pub unsafe fn run(self, cpu: Cpu) {
        let pixels = self.height.saturating_mul(self.width);
        assert!(self.pixel.saturating_add(pixels) <= self.writer.pixels());
        dispatch!(
            for_channels(cpu, self.writer.channels()),
            |simd| simd.vectorize(
                #[inline(always)]
                move || {
                    // SAFETY: the output was just checked to have the image, and the tiles are this
                    // thread's.
                    unsafe { self.run_with(simd) }
                }
            ),
            |_| unreachable!("the plain kernel transforms nothing")
        );
    }

    /// # Safety
    /// The output must have `height` by `width` pixels from `pixel`, and no other thread may use
    /// those of these tiles.
    #[inline(always)]
    unsafe fn run_with<S: FloatSimd>(self, simd: S) {
        #[inline(always)]
        fn transform<V: FloatVector>([a, b, c, d]: [V; 4]) -> [V; 2] {
            [a + b + c, b - c - d]
        }
        let OutputTransform { height, width, .. } = self;
        let channels = self.writer.channels();
        assert!(channels >= S::LANES);
        let across = width.div_ceil(2);
        let mut y = self.first / across * 2;
        let mut x = self.first % across * 2;
        for sums in self.sums.chunks_exact(tile_len(channels)) {
            for vector in 0..channels.div_ceil(S::LANES) {
                let channel = (vector * S::LANES).min(channels - S::LANES);
                let mut halves = [[simd.splat(0.0); 2]; 4];
                // SAFETY: the vector ends within the channels, `sums` is a whole tile, and the
                // pixels are cut to those of the image.
                unsafe {
                    unroll!(4, |column| {
                        let mut values = [simd.splat(0.0); 4];
                        for row in 0..4 {
                            let point = (4 * row + column) * point_len(channels);
                            values[row] = simd.read(sums.as_ptr().add(point + channel));
                        }
                        halves[column] = transform(values);
                    });
                    unroll!(2, |row| {
                        if y + row < height {
                            let [a, b, c, d] = &halves;
                            let [left, right] = transform([a[row], b[row], c[row], d[row]]);
                            let at = TilePosition {
                                pixel: self.pixel + (y + row) * width + x,
                                pixel_step: 1,
                                pixels: width - x,
                                channel,
                                last_lanes: S::LANES,
                            };
                            self.writer.write_tile(simd, [[left], [right]], at);
                        }
                    });
                }
            }
            x += 2;
            if x >= width {
                x = 0;
                y += 2;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic = "the band is too short"]
    fn a_line_whose_length_wraps_is_refused() {
        let transform = InputTransform {
            padded: &[0.0; 64],
            channels: LINE,
            across: usize::MAX / (2 * LINE),
            first: 0,
            points: &mut vec![0.0; tile_len(LINE)],
        };
        transform.run_with(crate::simd::portable::Portable);
    }
}
