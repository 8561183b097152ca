//! Running a layer: band by band, and within a band a batch of tiles at a time.

use std::{array, ops::Range};

use crate::interrupt;
use crate::quantized::args::{ConvArgs, PARALLEL_THRESHOLD};
use crate::quantized::microkernel::block::Block;
use crate::quantized::microkernel::output_stage::Pixel;
use crate::quantized::microkernel::stage::Staging;
use crate::quantized::microkernel::winograd::{InputTile, OutputTile, POINTS, Products, SIDE};
use crate::quantized::winograd::{BATCH_TILES, Winograd};
use crate::scratch::take;

impl Winograd {
    /// Computes the whole images that the output holds. Panics if the input or the scratch memory
    /// is too short.
    pub fn run(&self, args: ConvArgs) {
        let shape = &self.shape;
        let down = shape.window.rows.output.div_ceil(SIDE);
        let vectors = shape.output_channels.div_ceil(self.lanes);
        let row_work = self.across() * POINTS * self.steps() * vectors;
        let is_short = down.saturating_mul(row_work) < PARALLEL_THRESHOLD;
        let threads = if is_short { 1 } else { args.pool.threads() };
        let bands = down.div_ceil(self.band_len()).next_multiple_of(threads);
        let rows = SIDE * down.div_ceil(bands);
        let ConvArgs { pool, epilogue, .. } = args;
        for (index, output) in args.output.chunks_exact_mut(shape.output_len()).enumerate() {
            let image = &args.input[index * shape.input_len()..][..shape.input_len()];
            let bands = output.chunks_mut(rows * self.output_row()).enumerate();
            pool.for_each(bands, args.scratch, |(band, output), scratch| {
                self.compute_band(image, band * rows, output, scratch);
                if let Some(epilogue) = epilogue {
                    epilogue(output);
                }
            });
        }
    }

    /// Bytes of one row of the output.
    fn output_row(&self) -> usize {
        self.shape.window.columns.output * self.shape.output_channels
    }

    /// Fills `output`, which is at most a band of rows and starts with row `top`.
    fn compute_band(&self, image: &[u8], top: usize, output: &mut [u8], mut scratch: &mut [u8]) {
        let rows = output.len() / self.output_row();
        assert!(rows <= SIDE * self.band_len() && image.len() == self.shape.input_len());
        let [staged, points, sums] = self
            .scratch_parts()
            .map(|len| take::<u8>(&mut scratch, len).as_mut_ptr());
        // SAFETY: the kernel proves its instructions, the image is whole, and `staged` holds a band
        // and the slack.
        unsafe { (self.transforms.stage)(&self.staging(image, top, rows), staged) };

        let band = StagedBand {
            staged,
            points,
            sums,
            output: output.as_mut_ptr(),
            rows,
        };
        let batch_len = self.batch_len();
        let mut rest = 0..rows.div_ceil(SIDE) * self.across();
        while !rest.is_empty() && !interrupt::is_requested() {
            let tiles = if rest.len() <= batch_len {
                rest.len()
            } else {
                BATCH_TILES
            };
            // SAFETY: the three buffers are the scratch parts, and the band is staged. `output` is
            // a unique borrow of `rows`, which these tiles lie in. If more than a batch is left,
            // `batch_len` exceeds `BATCH_TILES`.
            unsafe { self.compute_batch(&band, rest.start..rest.start + tiles) };
            rest.start += tiles;
        }
    }

    /// How to stage the input of so many output `rows` from `top`.
    fn staging<'a>(&self, image: &'a [u8], top: usize, rows: usize) -> Staging<'a> {
        let window = self.shape.window;
        let channels = self.shape.input_channels;
        let before = window.columns.padding;
        let rest = window.columns.output + 2 - before;
        let copied = window.columns.input.min(rest);
        Staging {
            image,
            height: window.rows.input,
            row_len: window.columns.input * channels,
            first: top as isize - window.rows.padding as isize,
            count: rows.next_multiple_of(SIDE) + 2,
            advance: 1,
            spacing: 1,
            parts: [before, copied, rest - copied].map(|pixels| pixels * channels),
            pitch: self.pitch(),
            flip: self.input.flip(),
            zero: self.input.zero_point as u8,
        }
    }

    /// Transforms some tiles of a band, multiplies them by every block, and stores the results.
    ///
    /// # Safety
    /// The buffers of `band` must have the lengths of [`scratch_parts`](Self::scratch_parts), with
    /// its `rows` staged, and its output must be writable for those. `tiles` must lie in them, and
    /// be at most [`batch_len`](Self::batch_len).
    #[inline]
    unsafe fn compute_batch(&self, band: &StagedBand, tiles: Range<usize>) {
        let channels = self.shape.output_channels;
        let pixel_len = self.shape.input_channels * size_of::<u16>();
        let pitch = self.pitch();
        let row_len = self.output_row();
        let (tile_stride, point_stride) = self.strides();
        let pixels = &array::from_fn(|column| Pixel {
            input: 0,
            output: (column * channels) as u32,
        });
        // The last tile of a row overlaps the one before.
        let across = self.across();
        let last_column = self.shape.window.columns.output - SIDE;
        let corner = |tile: usize| {
            (
                tile / across * SIDE,
                (tile % across * SIDE).min(last_column),
            )
        };
        let corners = || tiles.clone().map(corner).enumerate();

        for (tile, (row, column)) in corners() {
            let tile = InputTile {
                corner: band.staged.wrapping_add(row * pitch + column * pixel_len),
                pitch,
                pixel_len,
                points: band.points.wrapping_add(tile * tile_stride),
                point_stride,
            };
            // SAFETY: the kernel proves its instructions. The tile lies in the staged rows, which
            // the slack follows, and each point holds a batch with a vector to spare.
            unsafe { (self.transforms.input_transform)(&tile) };
        }
        for &start in &self.blocks {
            let block = self.packed[start..].as_ptr().cast::<Block>();
            // SAFETY: `new` packed an aligned block here.
            let header = unsafe { *block };
            let vectors = header.vectors as usize;
            let products = Products {
                points: band.points,
                point_stride,
                tile_stride,
                tiles: tiles.len(),
                weights: block.wrapping_byte_add(header.weights as usize).cast(),
                steps: self.steps(),
                sums: band.sums,
            };
            // SAFETY: the block has the steps of every point for this kernel, these tiles' points
            // were just written, and `sums` holds a batch of the widest block.
            unsafe { self.transforms.multiply[vectors - 1](&products) };
            let tile_sums = POINTS * vectors * self.lanes * size_of::<i32>();
            for (tile, (row, column)) in corners() {
                let tile = OutputTile {
                    block,
                    clamp: &self.clamp,
                    sums: band.sums.wrapping_add(tile * tile_sums),
                    corner: band.output.wrapping_add(row * row_len + column * channels),
                    row_len,
                    rows: band.rows - row,
                    pixels,
                };
                // SAFETY: this tile's sums were just written. Its columns end within a row of the
                // output, and its rows are cut to the band's.
                unsafe { self.transforms.output_transform[vectors - 1](&tile) };
            }
        }
    }
}

/// The memory of one band.
struct StagedBand {
    staged: *const u8,
    points: *mut u8,
    sums: *mut u8,
    output: *mut u8,
    rows: usize,
}
