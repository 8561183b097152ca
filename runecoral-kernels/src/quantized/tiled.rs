//! A fast convolution: packed blocks of channels, swept over staged bands of pixels, on one thread
//! or several.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::{
    Code, ConvShape, Layer,
    geometry::Geometry,
    kernels::Kernel,
    layers::Job,
    pack::{Columns, Packer, Steps, block_ranges},
    reference::Strides,
    row::Row,
    simd::Staged,
    stage::Staging,
    tile::{Block, Pixel, Sweep},
};
use crate::{Aligned, Window, interrupt, memory::map_pages};

/// Vector multiply-adds below which waking other threads costs more than it saves.
pub const WORTH_SHARING: usize = 24_000;
/// What finishing a vector of sums costs, in steps.
const FINISH_STEPS: usize = 5;
/// Vector multiply-adds in a band from which it can be interrupted, after every so many pixels.
const LONGEST_BAND: usize = 1 << 26;
const STINT: usize = 48;
/// The most weights of one channel, which keeps a block within 32 bits.
const MAX_DEPTH: usize = 1 << 21;

/// A cache line of packed blocks.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Line([u8; 64]);

/// The blocks of a [`Tiled`], which only it can make.
#[derive(Clone, Copy)]
pub struct Packed<'a>(&'a [u8]);

/// The pixels of a band that use one set of weights.
#[derive(Debug)]
struct Phase {
    pixels: Vec<Pixel>,
    steps: Steps,
    /// Where each block starts, in bytes.
    blocks: Vec<usize>,
}

#[derive(Debug)]
pub struct Tiled {
    kernel: &'static Kernel,
    geometry: Geometry,
    packer: Packer,
    columns: Vec<Columns>,
    phases: Vec<Phase>,
    input: Code,
    /// Bytes of one row of the output.
    output_row: usize,
    /// Vector multiply-adds for one row of the output.
    row_work: usize,
    /// The blocks, if the weights are constant.
    lines: Vec<Line>,
    packed_len: usize,
    staged_len: usize,
}

/// `count` consecutive rows of an image, from `top`.
#[derive(Clone, Copy)]
struct Rows<'a> {
    bytes: &'a [u8],
    top: usize,
    count: usize,
}

impl Rows<'_> {
    fn all<'a>(bytes: &'a [u8], shape: &ConvShape) -> Rows<'a> {
        Rows {
            bytes,
            top: 0,
            count: shape.window.rows.input,
        }
    }
}

/// An output that threads write disjoint parts of.
#[derive(Clone, Copy)]
struct SharedOutput(*mut u8);

// SAFETY: every task writes its own rows or its own channels.
unsafe impl Sync for SharedOutput {}

impl Tiled {
    /// Plans a layer, or gives none if it is empty or so odd that the plain kernel should have it.
    pub fn new(
        kernel: &'static Kernel,
        shape: ConvShape,
        groups: usize,
        strides: Strides,
        layer: &Layer,
    ) -> Option<Tiled> {
        let axes = [shape.window.rows, shape.window.columns];
        let sizes = axes.iter().flat_map(|axis| {
            [
                axis.input,
                axis.output,
                axis.kernel,
                axis.stride,
                axis.dilation,
            ]
        });
        let channels = [shape.input_channels, shape.output_channels];
        if sizes.chain(channels).any(|size| size == 0)
            || channels.iter().any(|len| !len.is_multiple_of(groups))
            || !layer.is_regular()
        {
            return None;
        }
        // The sizes of whole images must not overflow either.
        axes.iter()
            .try_fold(channels[0], |len, axis| len.checked_mul(axis.input))?;
        axes.iter()
            .try_fold(channels[1].checked_mul(4)?, |len, axis| {
                len.checked_mul(axis.output)
            })?;
        axes.iter()
            .try_fold(channels[0] / groups, |len, axis| {
                len.checked_mul(axis.kernel)
            })
            .filter(|&len| len <= MAX_DEPTH)?;
        assert!(!kernel.format.depthwise || channels == [groups; 2]);

        let converted = kernel.format.input
            != if layer.input.signed {
                Staged::I8
            } else {
                Staged::U8
            };
        let geometry = Geometry::new(kernel, shape, groups, converted, layer.element())?;
        let packer = Packer::new(
            kernel.format,
            &kernel.vectors,
            shape.output_channels,
            strides.output,
            layer,
        );
        let (columns, mut packed_len) = (split_columns(kernel, &geometry, groups), 0usize);
        let mut phases = Vec::new();
        for phase in 0..geometry.phases() {
            let (steps, mut blocks) = (geometry.steps(phase, groups, strides), Vec::new());
            for columns in &columns {
                blocks.push(packed_len);
                packed_len = packed_len.checked_add(packer.block_len(&steps, columns.len))?;
            }
            phases.push(Phase {
                pixels: geometry.pixels(phase, layer.element()),
                steps,
                blocks,
            });
        }
        let outputs = if geometry.flat {
            1
        } else {
            shape.window.columns.output
        };
        let vectors: usize = columns
            .iter()
            .map(|columns| columns.len.div_ceil(kernel.vectors.lanes))
            .sum();
        let row_work = (outputs / geometry.fold * vectors)
            .saturating_mul(phases[0].steps.offsets.len() + FINISH_STEPS);
        let output_row = outputs * shape.output_channels * layer.element();
        Some(Tiled {
            staged_len: geometry.staged_len(),
            kernel,
            geometry,
            packer,
            columns,
            phases,
            input: layer.input,
            output_row,
            row_work,
            lines: Vec::new(),
            packed_len,
        })
    }

    /// Packs constant weights for good, and notes each channel's sum in `weight_sums` unless that
    /// is empty.
    pub fn keep(&mut self, weights: &[u8], weight_sums: &mut [i32]) {
        let widest = self
            .columns
            .iter()
            .map(|columns| columns.len)
            .max()
            .unwrap_or(0);
        for phase in &mut self.phases {
            let mut block =
                Aligned::<Line>::zeroed(self.packer.block_len(&phase.steps, widest) / 64);
            let mut scratch = Aligned::<u8>::zeroed(self.packer.scratch_len(&phase.steps));
            let least: usize = self
                .columns
                .iter()
                .map(|columns| self.packer.least_len(&phase.steps, columns.len) / 64)
                .sum();
            // Enough for the usual share of repeated steps, since growing would copy everything.
            self.lines.reserve_exact(least + least / 4);
            map_pages(&mut self.lines.spare_capacity_mut()[..least]);
            for (&columns, start) in self.columns.iter().zip(&mut phase.blocks) {
                let memory = bytemuck::cast_slice_mut(&mut block);
                let len = self
                    .packer
                    .pack(
                        weights,
                        &phase.steps,
                        columns,
                        memory,
                        &mut scratch,
                        weight_sums,
                    )
                    .size();
                *start = 64 * self.lines.len();
                self.lines.extend_from_slice(&block[..len / 64]);
            }
        }
        self.packed_len = 64 * self.lines.len();
    }

    /// The blocks that [`keep`](Self::keep) packed.
    pub fn kept(&self) -> Packed<'_> {
        assert!(!self.lines.is_empty());
        Packed(bytemuck::cast_slice(&self.lines))
    }

    /// Bytes of scratch memory that [`pack`](Self::pack) takes.
    pub fn packing_len(&self) -> usize {
        self.packed_len
            + self
                .phases
                .iter()
                .map(|phase| self.packer.scratch_len(&phase.steps))
                .max()
                .unwrap_or(0)
    }

    /// Packs weights that are not kept into aligned memory of [`packing_len`](Self::packing_len)
    /// bytes.
    pub fn pack<'a>(&self, weights: &[u8], memory: &'a mut [u8]) -> Packed<'a> {
        assert!(self.lines.is_empty());
        let (packed, scratch) = memory.split_at_mut(self.packed_len);
        for phase in &self.phases {
            for (&columns, &start) in self.columns.iter().zip(&phase.blocks) {
                self.packer.pack(
                    weights,
                    &phase.steps,
                    columns,
                    &mut packed[start..],
                    scratch,
                    &mut [],
                );
            }
        }
        Packed(packed)
    }

    /// Vector multiply-adds for one image.
    pub fn work(&self) -> f64 {
        let Window { rows, columns } = self.geometry.shape.window;
        self.row_work as f64
            * (rows.output
                * if self.geometry.flat {
                    columns.output
                } else {
                    1
                }) as f64
    }

    /// Bytes of scratch memory for one thread.
    pub fn scratch_len(&self) -> usize {
        self.staged_len
    }

    /// What makes the input's bytes those that the kernel multiplies.
    fn flip(&self) -> u8 {
        self.input.flip()
            ^ if self.kernel.format.input == Staged::I8 {
                0x80
            } else {
                0
            }
    }

    /// Computes the whole images that the output holds. `packed` must come from this layer.
    #[inline(always)]
    pub fn run(&self, packed: Packed, job: Job) {
        let is_one_row = self.geometry.flat
            && job.output.len() == self.output_row
            && self.row_work < WORTH_SHARING;
        let Some(kernel) = self.kernel.row.filter(|_| is_one_row) else {
            return self.run_bands(packed, job);
        };
        let Job {
            input,
            output,
            scratch,
            afterwards,
            ..
        } = job;
        let row = Row {
            packed: packed.0,
            blocks: &self.phases[0].blocks,
            input: &input[..self.geometry.shape.input_channels],
            staged: (!self.geometry.direct).then(|| scratch[..self.staged_len].as_mut_ptr()),
            flip: self.flip(),
            output: output.as_mut_ptr(),
            clamp: &self.packer.clamp,
        };
        // SAFETY: the blocks were packed for this kernel, and the input, the scratch memory and the
        // output hold a row.
        unsafe { kernel(&row) };
        afterwards.inspect(|afterwards| afterwards(output));
    }

    fn run_bands(
        &self,
        packed: Packed,
        Job {
            input,
            zero_points,
            output,
            scratch,
            pool,
            afterwards,
        }: Job,
    ) {
        let (geometry, shape) = (&self.geometry, &self.geometry.shape);
        let all_rows = output.len() / self.output_row;
        let (images, rows, image_len) = match geometry.flat {
            true => (1, all_rows, all_rows.saturating_mul(shape.input_channels)),
            false => (
                all_rows / shape.window.rows.output,
                shape.window.rows.output,
                shape.input_len(),
            ),
        };
        assert!(
            input.len() >= images.saturating_mul(image_len),
            "the input is too short"
        );
        let shared = SharedOutput(output.as_mut_ptr());
        let band = |image: usize, band: Range<usize>, blocks: Range<usize>, scratch: &mut [u8]| {
            let zero = zero_points
                .get(image)
                .copied()
                .unwrap_or(self.input.zero_point) as u8;
            // SAFETY: the input has this image and the output has these rows of it. Tasks differ in
            // rows or in blocks.
            unsafe {
                let output = { shared }
                    .0
                    .add((image * rows + band.start) * self.output_row);
                let (len, is_whole) = (
                    band.len() * self.output_row,
                    blocks.len() == self.columns.len(),
                );
                self.band(
                    packed,
                    Rows::all(&input[image * image_len..], shape),
                    zero,
                    band,
                    blocks,
                    output,
                    scratch,
                );
                if let (Some(afterwards), true) = (afterwards, is_whole) {
                    afterwards(std::slice::from_raw_parts_mut(output, len));
                }
            }
        };
        let (threads, blocks) = (pool.threads(), self.columns.len());
        if threads == 1 || all_rows.saturating_mul(self.row_work) < WORTH_SHARING {
            for image in 0..images {
                let mut first = 0;
                while first < rows && !interrupt::is_requested() {
                    band(
                        image,
                        first..rows.min(first + geometry.band_rows),
                        0..blocks,
                        scratch,
                    );
                    first += geometry.band_rows;
                }
            }
            return;
        }
        // Threads divide whichever is larger, the weights or the input, and each reads all of the
        // other.
        let by_blocks = !self.kernel.format.depthwise
            && self.packed_len > 2 * images * image_len
            && (blocks >= 2 * threads || rows == 1);
        let parts = if by_blocks { threads.min(blocks) } else { 1 };
        let bands = rows
            .div_ceil(geometry.band_rows)
            .next_multiple_of(if by_blocks { 1 } else { threads });
        let band_rows = rows.div_ceil(bands).next_multiple_of(geometry.advance);
        let bands = rows.div_ceil(band_rows);
        pool.for_each(0..images * bands * parts, scratch, |task, scratch| {
            let (image, first, part) = (
                task / parts / bands,
                task / parts % bands * band_rows,
                task % parts,
            );
            band(
                image,
                first..rows.min(first + band_rows),
                blocks * part / parts..blocks * (part + 1) / parts,
                scratch,
            );
        });
        if let (Some(afterwards), 2..) = (afterwards, parts) {
            afterwards(output);
        }
    }

    /// Computes some `rows` of one image, on this thread. `input` has the rows that they read, and
    /// starts at `top`.
    pub fn run_rows(
        &self,
        input: &[u8],
        top: usize,
        rows: Range<usize>,
        output: &mut [u8],
        scratch: &mut [u8],
    ) {
        let (geometry, shape) = (&self.geometry, &self.geometry.shape);
        let (width, sources) = (
            shape.window.columns.input,
            shape.window.rows.sources(rows.clone()),
        );
        let count = input.len() / (width * shape.input_channels);
        assert!(
            top <= sources.start
                && sources.end <= top + count
                && rows.end <= shape.window.rows.output
        );
        let (input, rows) = match geometry.flat {
            true => (
                Rows {
                    bytes: input,
                    top: 0,
                    count,
                },
                (rows.start - top) * width..(rows.end - top) * width,
            ),
            false => (
                Rows {
                    bytes: input,
                    top,
                    count,
                },
                rows,
            ),
        };
        assert!(output.len() == rows.len() * self.output_row);
        let band_rows = if rows.len() > geometry.band_rows && !geometry.flat {
            rows.len()
                .div_ceil(rows.len().div_ceil(geometry.band_rows))
                .next_multiple_of(geometry.advance)
        } else {
            geometry.band_rows
        };
        let bands = rows
            .step_by(band_rows)
            .zip(output.chunks_mut(band_rows * self.output_row));
        for (first, output) in bands.take_while(|_| !interrupt::is_requested()) {
            let (band, zero) = (
                first..first + output.len() / self.output_row,
                self.input.zero_point as u8,
            );
            // SAFETY: the input and the output were just checked to have the band's rows.
            unsafe {
                self.band(
                    self.kept(),
                    input,
                    zero,
                    band,
                    0..self.columns.len(),
                    output.as_mut_ptr(),
                    scratch,
                )
            };
        }
    }

    /// Stages one band and sweeps some blocks over it.
    ///
    /// # Safety
    ///
    /// `rows` are at most a band of output rows, `image` has the rows that they read, and `output`
    /// is valid for them. No other thread uses these blocks' channels there.
    #[allow(clippy::too_many_arguments)]
    unsafe fn band(
        &self,
        packed: Packed,
        Rows {
            bytes: image,
            top: skipped,
            count: height,
        }: Rows,
        zero: u8,
        rows: Range<usize>,
        blocks: Range<usize>,
        output: *mut u8,
        scratch: &mut [u8],
    ) {
        let (geometry, axis) = (&self.geometry, self.geometry.shape.window.rows);
        let top = if geometry.flat {
            rows.start
        } else {
            rows.start * axis.stride
        };
        let input = if geometry.direct {
            image[(top - skipped) * geometry.pitch..].as_ptr()
        } else {
            assert!(
                scratch.len() >= self.staged_len,
                "the scratch memory is too small"
            );
            let channels = geometry.shape.input_channels;
            let mut staging = Staging {
                image,
                height,
                row_len: geometry.shape.window.columns.input * channels,
                first: top as isize - (axis.padding + skipped) as isize,
                count: if geometry.flat {
                    1
                } else {
                    geometry.staged_rows(rows.len())
                },
                advance: geometry.advance,
                spacing: axis.dilation,
                parts: geometry.parts,
                pitch: geometry.pitch,
                flip: self.flip(),
                zero,
            };
            if geometry.flat {
                let (image, len) = (&image[top * channels..], rows.len() * channels);
                staging = Staging {
                    image,
                    height: 1,
                    row_len: len,
                    first: 0,
                    parts: [0, len, 0],
                    ..staging
                };
            }
            // SAFETY: the kernel's instructions were detected, and the geometry sized the scratch
            // memory for a band.
            unsafe { (self.kernel.stage)(&staging, scratch.as_mut_ptr()) };
            scratch.as_ptr()
        };
        let end = (rows.len() * self.output_row) as u32;
        let is_slow = rows.len().saturating_mul(self.row_work) > LONGEST_BAND;
        for phase in &self.phases {
            let count = if geometry.flat {
                rows.len()
            } else {
                phase.pixels.partition_point(|pixel| pixel.output < end)
            };
            for index in blocks.clone() {
                let start = phase.blocks[index];
                let next = phase.blocks.get(index + 1).map_or(0, |next| next - start);
                let block = packed.0[start..].as_ptr().cast::<Block>();
                let stints = phase.pixels[..count].chunks(if is_slow { STINT } else { usize::MAX });
                for pixels in stints.take_while(|_| !(is_slow && interrupt::is_requested())) {
                    let sweep = Sweep {
                        block,
                        pixels,
                        input,
                        output,
                        clamp: &self.packer.clamp,
                        next,
                    };
                    // SAFETY: the packer wrote an aligned block here, for this kernel. The geometry
                    // keeps the offsets of these pixels within the staged rows
                    // and their slack, or within the image if it is read directly.
                    unsafe { self.kernel.sweeps[(*block).vectors as usize - 1](&sweep) };
                }
            }
        }
    }
}

/// Cuts the output channels into blocks that lie within one group and are as wide as the kernel's
/// tiles allow.
fn split_columns(kernel: &Kernel, geometry: &Geometry, groups: usize) -> Vec<Columns> {
    let (format, lanes, widest) = (kernel.format, kernel.vectors.lanes, kernel.sweeps.len());
    let groups = if format.depthwise { 1 } else { groups };
    let (inputs, outputs) = (
        geometry.shape.input_channels / groups,
        geometry.fold * geometry.shape.output_channels / groups,
    );
    let of_group = |group: usize| {
        block_ranges(outputs, lanes, widest).map(move |block| {
            let input = if format.depthwise {
                block.start
            } else {
                group * inputs
            } * format.staged_size();
            Columns {
                first: group * outputs + block.start,
                len: block.len(),
                input,
            }
        })
    };
    (0..groups).flat_map(of_group).collect()
}
