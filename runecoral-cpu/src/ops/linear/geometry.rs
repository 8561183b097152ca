//! The sizes of a convolution or a matrix product, and what follows from them.

use runecoral_kernels::{ConvShape, Window, quantized};

/// How the weights connect channels.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum ConvKind {
    /// `[output channels, height, width, input channels / groups]`
    Grouped(usize),
    /// `[height, width, output channels]`
    Depthwise,
}

/// The sizes of a layer.
#[derive(Debug, Clone, Copy)]
pub(super) struct Geometry {
    pub shape: ConvShape,
    pub kind: ConvKind,
    pub images: usize,
}

impl Geometry {
    /// A matrix product, in which each row counts as an image of one pixel.
    pub fn product(rows: usize, depth: usize, columns: usize) -> Geometry {
        Geometry {
            shape: ConvShape::of_row(depth, columns),
            kind: ConvKind::Grouped(1),
            images: rows,
        }
    }

    /// About the most memory that a packed layer holds, for weights of `weight_size` bytes. Odd
    /// shapes take far more than their weights do: each group fills whole vectors, and each pixel
    /// of a band has an entry in a table.
    pub fn packed_size(&self, weight_size: usize) -> usize {
        let product = |factors: &[usize]| {
            factors
                .iter()
                .fold(1usize, |product, &factor| product.saturating_mul(factor))
        };
        let ConvShape {
            window: Window { rows, columns },
            input_channels,
            output_channels,
        } = self.shape;
        let (groups, depth) = match self.kind {
            ConvKind::Grouped(groups) => (groups, input_channels / groups),
            ConvKind::Depthwise => (1, 1),
        };
        let lanes = product(&[groups, (output_channels / groups).next_multiple_of(16)]);
        let is_dense_bytes = self.kind == ConvKind::Grouped(1) && weight_size == 1;
        let packed_weight = if is_dense_bytes {
            quantized::Conv::weight_growth(&self.shape)
        } else {
            2 * weight_size
        };
        let weights = product(&[
            lanes,
            rows.kernel,
            columns.kernel,
            depth.next_multiple_of(4),
            packed_weight,
        ]);
        let band_rows = product(&[8, rows.kernel, rows.dilation]).min(rows.output);
        let small_band = 300 + (48 << 10) / (input_channels + output_channels).max(1);
        let parts = [
            weights,
            product(&[lanes, 48]),
            product(&[band_rows, columns.output, 8]),
            8 * small_band,
        ];
        parts.into_iter().fold(0, usize::saturating_add)
    }

    pub fn multiply_adds(&self) -> u64 {
        let depth = match self.kind {
            ConvKind::Grouped(groups) => self.shape.input_channels / groups,
            ConvKind::Depthwise => 1,
        };
        let Window { rows, columns } = self.shape.window;
        let factors = [
            self.images,
            self.shape.output_len(),
            rows.kernel,
            columns.kernel,
            depth,
        ];
        factors.iter().fold(1u64, |product, &factor| {
            product.saturating_mul(factor as u64)
        })
    }
}
