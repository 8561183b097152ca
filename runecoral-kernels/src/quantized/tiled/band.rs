//! Staging one band of the input and running the micro-kernels over it.

use std::ops::Range;

use crate::interrupt;
use crate::quantized::microkernel::block::Block;
use crate::quantized::microkernel::igemm::IgemmArgs;
use crate::quantized::microkernel::output_stage::BlockOutput;
use crate::quantized::microkernel::stage::Staging;
use crate::quantized::tiled::Tiled;

/// Vector multiply-adds in a band from which it looks for interrupts.
const INTERRUPTIBLE_WORK: usize = 1 << 26;
/// It is even, so that pixels that slide stay in pairs.
const PIXELS_BETWEEN_INTERRUPT_CHECKS: usize = 48;

/// Consecutive rows of an input image.
#[derive(Clone, Copy)]
pub(super) struct InputRows<'a> {
    pub bytes: &'a [u8],
    /// The first row's place in the image.
    pub top: usize,
    pub count: usize,
    /// The byte that the image is padded with.
    pub zero: u8,
}

/// Some blocks' channels in some rows of one output image.
pub(super) struct Band<'a> {
    pub packed: &'a [u8],
    pub input: InputRows<'a>,
    pub rows: Range<usize>,
    pub blocks: Range<usize>,
    /// The start of the first of `rows`.
    pub output: *mut u8,
}

impl Tiled {
    /// Computes one band.
    ///
    /// # Safety
    /// `packed` must be this layer's blocks. `rows` must be from one to `band_rows` rows of the
    /// output, and `input.bytes` must hold `count` rows, among them all that those read. `output`
    /// must be writable for `rows`, and no other thread may use the channels of `blocks` there.
    pub(super) unsafe fn compute_band(&self, band: &Band, scratch: &mut [u8]) {
        let geometry = &self.geometry;
        let top = geometry.first_input_row(band.rows.start);
        let input = if geometry.reads_in_place {
            band.input.bytes[(top - band.input.top) * geometry.pitch..].as_ptr()
        } else {
            assert!(
                scratch.len() >= self.staged_len,
                "the scratch memory is too small"
            );
            let staging = self.staging(band.input, top, band.rows.len());
            // SAFETY: the kernel proves its instructions, the input has `count` rows, and
            // `staged_len` covers the staged form of `band_rows` rows and the slack.
            unsafe { (self.kernel.stage)(&staging, scratch.as_mut_ptr()) };
            scratch.as_ptr()
        };
        let end = (band.rows.len() * self.output_row) as u32;
        let is_slow = band.rows.len().saturating_mul(self.row_work) > INTERRUPTIBLE_WORK;
        let pixels_at_once = if is_slow {
            PIXELS_BETWEEN_INTERRUPT_CHECKS
        } else {
            usize::MAX
        };
        for phase in &self.phases {
            let count = if geometry.is_pointwise {
                band.rows.len()
            } else {
                phase.pixels.partition_point(|pixel| pixel.output < end)
            };
            for index in band.blocks.clone() {
                let start = phase.blocks[index];
                let next = phase.blocks.get(index + 1).map_or(0, |next| next - start);
                let block = band.packed[start..].as_ptr().cast::<Block>();
                let target = BlockOutput {
                    block,
                    output: band.output,
                    clamp: self.packer.clamp(),
                };
                for pixels in phase.pixels[..count].chunks(pixels_at_once) {
                    if is_slow && interrupt::is_requested() {
                        return;
                    }
                    let args = IgemmArgs {
                        target,
                        pixels,
                        input,
                        next,
                        slides: geometry.slides,
                    };
                    // SAFETY: the packer wrote an aligned block here, for this kernel. These pixels
                    // lie in `rows`, and the geometry keeps their offsets within the staged rows
                    // and the slack, or within the image if it is read in place.
                    unsafe { self.kernel.igemms[(*block).vectors as usize - 1](&args) };
                }
            }
        }
    }

    /// How to stage the input of so many output `rows`, which starts at the padded row `top`.
    #[inline]
    fn staging<'a>(&self, input: InputRows<'a>, top: usize, rows: usize) -> Staging<'a> {
        let geometry = &self.geometry;
        let window = &geometry.shape.window;
        let channels = geometry.shape.input_channels;
        let staging = Staging {
            image: input.bytes,
            height: input.count,
            row_len: window.columns.input * channels,
            first: top as isize - (window.rows.padding + input.top) as isize,
            count: 1,
            advance: geometry.advance,
            spacing: window.rows.dilation,
            parts: geometry.parts,
            pitch: geometry.pitch,
            flip: self.flip(),
            zero: input.zero,
        };
        if !geometry.is_pointwise {
            return Staging {
                count: geometry.staged_rows(rows),
                ..staging
            };
        }
        // The pixels follow each other, so they are staged as one long row.
        let len = rows * channels;
        Staging {
            image: &input.bytes[top * channels..],
            height: 1,
            row_len: len,
            first: 0,
            parts: [0, len, 0],
            ..staging
        }
    }
}
