//! Checking the operands of a run and cutting it into bands, for one thread or several.

use std::{ops::Range, slice};

use crate::interrupt;
use crate::pool::ThreadPool;
use crate::quantized::args::{ConvArgs, Epilogue, PARALLEL_THRESHOLD};
use crate::quantized::microkernel::gemv::GemvArgs;
use crate::quantized::tiled::Tiled;
use crate::quantized::tiled::band::{Band, InputRows};
use crate::scratch::take;

impl Tiled {
    /// Computes the whole images that the output holds, with the prepacked weights. Panics if the
    /// input or the scratch memory is too short.
    #[inline(always)]
    pub fn run(&self, args: ConvArgs) {
        // SAFETY: these are this layer's blocks.
        unsafe { self.run_packed(self.prepacked(), args) }
    }

    /// Like [`run`](Self::run), but first packs `weights` into the front of the scratch memory.
    pub fn run_with_weights(&self, weights: &[u8], mut args: ConvArgs) {
        let packed = self.pack(weights, take(&mut args.scratch, self.packing_len()));
        // SAFETY: this layer has just packed them.
        unsafe { self.run_packed(packed, args) }
    }

    /// # Safety
    /// `packed` must be what [`prepacked`](Self::prepacked) or [`pack`](Self::pack) returned for
    /// this layer.
    #[inline(always)]
    unsafe fn run_packed(&self, packed: &[u8], args: ConvArgs) {
        let is_one_pixel = self.geometry.is_pointwise && args.output.len() == self.output_row;
        let is_short = is_one_pixel && self.row_work < PARALLEL_THRESHOLD;
        let Some(gemv) = self.kernel.gemv.filter(|_| is_short) else {
            // SAFETY: `packed` is this layer's blocks.
            return unsafe { self.run_bands(packed, args) };
        };
        let is_staged = !self.geometry.reads_in_place;
        let operands = GemvArgs {
            packed,
            blocks: &self.phases[0].blocks,
            input: &args.input[..self.geometry.shape.input_channels],
            staged: is_staged.then(|| args.scratch[..self.staged_len].as_mut_ptr()),
            flip: self.flip(),
            output: args.output.as_mut_ptr(),
            clamp: self.packer.clamp(),
        };
        // SAFETY: the blocks were packed for this kernel, which proves its instructions. The input,
        // the scratch memory and the output were just checked to hold one pixel.
        unsafe { gemv(&operands) };
        if let Some(epilogue) = args.epilogue {
            epilogue(args.output);
        }
    }

    /// # Safety
    /// `packed` must be what [`prepacked`](Self::prepacked) or [`pack`](Self::pack) returned for
    /// this layer.
    unsafe fn run_bands(&self, packed: &[u8], args: ConvArgs) {
        let shape = &self.geometry.shape;
        let all_rows = args.output.len() / self.output_row;
        let mut batch = Batch {
            layer: self,
            packed,
            input: args.input,
            zero_points: args.zero_points,
            output: args.output.as_mut_ptr(),
            epilogue: args.epilogue,
            images: 1,
            rows: all_rows,
            image_len: all_rows.saturating_mul(shape.input_channels),
        };
        if !self.geometry.is_pointwise {
            batch.rows = shape.window.rows.output;
            batch.images = all_rows / batch.rows;
            batch.image_len = shape.input_len();
        }
        let input_len = batch.images.saturating_mul(batch.image_len);
        assert!(args.input.len() >= input_len, "the input is too short");
        let is_short = all_rows.saturating_mul(self.row_work) < PARALLEL_THRESHOLD;
        if is_short || args.pool.threads() == 1 {
            batch.run_serially(args.scratch);
        } else {
            batch.run_in_parallel(args.scratch, args.pool);
        }
    }

    /// Computes some `rows` of one image, on this thread. `input` starts at row `top`. Panics
    /// unless it has the rows that they read, and `output` exactly holds them.
    pub fn run_rows(
        &self,
        input: &[u8],
        top: usize,
        mut rows: Range<usize>,
        output: &mut [u8],
        scratch: &mut [u8],
    ) {
        let geometry = &self.geometry;
        let window = &geometry.shape.window;
        let width = window.columns.input;
        let count = input.len() / (width * geometry.shape.input_channels);
        assert!(
            !rows.is_empty() && rows.end <= window.rows.output,
            "the rows are not in the output"
        );
        let sources = window.rows.sources(rows.clone());
        assert!(
            top <= sources.start && sources.end - top <= count,
            "the input lacks some rows"
        );
        let mut input = InputRows {
            bytes: input,
            top,
            count,
            zero: self.input.zero_point as u8,
        };
        let mut band_rows = geometry.band_rows;
        if geometry.is_pointwise {
            rows = (rows.start - top) * width..(rows.end - top) * width;
            input.top = 0;
        } else if rows.len() > band_rows {
            let bands = rows.len().div_ceil(band_rows);
            band_rows = rows
                .len()
                .div_ceil(bands)
                .next_multiple_of(geometry.advance);
        }
        assert!(
            output.len() == rows.len() * self.output_row,
            "the output has the wrong length"
        );
        let outputs = output.chunks_mut(band_rows * self.output_row);
        for (first, output) in rows.step_by(band_rows).zip(outputs) {
            if interrupt::is_requested() {
                return;
            }
            let band = Band {
                packed: self.prepacked(),
                input,
                rows: first..first + output.len() / self.output_row,
                blocks: 0..self.columns.len(),
                output: output.as_mut_ptr(),
            };
            // SAFETY: these are at most `band_rows` rows, since that is a multiple of `advance`.
            // The input was just checked to have what they read, and `output` is a unique borrow of
            // them.
            unsafe { self.compute_band(&band, scratch) };
        }
    }
}

/// The images of one run. Only [`Tiled::run_bands`] makes one, and it ensures that `packed` is the
/// layer's blocks, that `input` has `images` of `image_len` bytes, and that `output` is a unique
/// borrow of `images` times `rows` rows.
struct Batch<'a> {
    layer: &'a Tiled,
    packed: &'a [u8],
    input: &'a [u8],
    zero_points: &'a [i32],
    output: *mut u8,
    epilogue: Epilogue<'a>,
    images: usize,
    rows: usize,
    image_len: usize,
}

// SAFETY: through a shared reference only `compute` writes, and its callers keep threads apart.
unsafe impl Sync for Batch<'_> {}

impl Batch<'_> {
    fn run_serially(self, scratch: &mut [u8]) {
        let band_rows = self.layer.geometry.band_rows;
        for image in 0..self.images {
            let mut first = 0;
            while first < self.rows && !interrupt::is_requested() {
                let rows = first..self.rows.min(first + band_rows);
                // SAFETY: these are at most `band_rows` rows of an image of the batch, which this
                // thread owns.
                unsafe { self.compute(image, rows, 0..self.layer.columns.len(), scratch) };
                first += band_rows;
            }
        }
    }

    fn run_in_parallel(self, scratch: &mut [u8], pool: &ThreadPool) {
        let geometry = &self.layer.geometry;
        let blocks = self.layer.columns.len();
        let mut bands = self.rows.div_ceil(geometry.band_rows);
        let mut parts = 1;
        if self.splits_weights(pool.threads()) {
            parts = pool.threads().min(blocks);
        } else {
            bands = bands.next_multiple_of(pool.threads());
        }
        let band_rows = self.rows.div_ceil(bands).next_multiple_of(geometry.advance);
        let bands = self.rows.div_ceil(band_rows);
        pool.for_each(0..self.images * bands * parts, scratch, |task, scratch| {
            let image = task / parts / bands;
            let first = task / parts % bands * band_rows;
            let part = task % parts;
            let rows = first..self.rows.min(first + band_rows);
            let blocks = blocks * part / parts..blocks * (part + 1) / parts;
            // SAFETY: bands are no longer than the geometry's, which are a multiple of `advance`.
            // Tasks differ in their image, their rows or their blocks.
            unsafe { self.compute(image, rows, blocks, scratch) };
        });
        if parts > 1
            && let Some(epilogue) = self.epilogue
        {
            let len = self.images * self.rows * self.layer.output_row;
            // SAFETY: the output has these rows, and every task has ended.
            epilogue(unsafe { slice::from_raw_parts_mut(self.output, len) });
        }
    }

    /// Threads divide whichever is larger, the weights or the input, and each reads all of the
    /// other.
    fn splits_weights(&self, threads: usize) -> bool {
        let layer = self.layer;
        let outweighs_input = layer.packed_len > 2 * self.images * self.image_len;
        let has_enough_blocks = layer.columns.len() >= 2 * threads || self.rows == 1;
        !layer.kernel.format.depthwise && outweighs_input && has_enough_blocks
    }

    /// Computes one band, and applies the epilogue if that completes its rows.
    ///
    /// # Safety
    /// `image` must be below `images`, and `rows` from one to `band_rows` of its rows. No other
    /// thread may use the channels of `blocks` there.
    unsafe fn compute(
        &self,
        image: usize,
        rows: Range<usize>,
        blocks: Range<usize>,
        scratch: &mut [u8],
    ) {
        let layer = self.layer;
        let zero_point = self
            .zero_points
            .get(image)
            .unwrap_or(&layer.input.zero_point);
        let input = InputRows {
            bytes: &self.input[image * self.image_len..],
            top: 0,
            count: layer.geometry.shape.window.rows.input,
            zero: *zero_point as u8,
        };
        let start = (image * self.rows + rows.start) * layer.output_row;
        let output = self.output.wrapping_add(start);
        let band = Band {
            packed: self.packed,
            input,
            rows,
            blocks,
            output,
        };
        // SAFETY: the batch has this whole image and these rows of its output, and the layer's
        // blocks.
        unsafe { layer.compute_band(&band, scratch) };
        if let Some(epilogue) = self.epilogue
            && band.blocks.len() == layer.columns.len()
        {
            let len = band.rows.len() * layer.output_row;
            // SAFETY: this thread has every channel of these rows.
            epilogue(unsafe { slice::from_raw_parts_mut(output, len) });
        }
    }
}
