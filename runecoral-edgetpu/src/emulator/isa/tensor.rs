//! Tensor operations, and the splines that they apply.

use runecoral_model::error::GraphError;

use super::{
    bits::Bits,
    walk::{LEVELS, Walk},
};
use crate::emulator::compute::{
    reduction::Reduction,
    requantize::{OutputStage, Spline, SplineUse},
};

/// What the tensor unit of each chosen tile does.
#[derive(Debug, Clone)]
pub struct TensorOp {
    pub reduction: Reduction,
    pub resize: Option<Resize>,
    pub main: Walk,
    /// In bytes of narrow memory.
    pub inputs: Walk,
    /// In bytes of narrow memory, with a step for each word.
    pub outputs: Walk,
    /// Four times a row of wide memory, plus a byte within each column.
    pub weights: Walk,
    /// Like `weights` if the sums are kept, and otherwise within two accumulators.
    pub sums: Walk,
    /// Whether the sums start from those in wide memory.
    pub continues_sums: bool,
    /// Whether they are left there.
    pub keeps_sums: bool,
    /// A bit for each loop that the instruction says is summed.
    stated_summed_loops: u32,
    pub input_width: usize,
    pub weight_width: usize,
    /// The products that one step adds to each sum.
    pub products: usize,
    pub input_zero: u16,
    pub weight_zero: u16,
    /// Where a zero point for each channel replaces `weight_zero`.
    pub zero_rows: Option<ZeroRows>,
    /// The loop that counts groups of channels.
    pub group_level: usize,
    pub channels: usize,
    pub last_channels: usize,
    pub has_biases: bool,
    pub has_scales: bool,
    /// Without the spline, which is whichever the tile has loaded.
    pub stage: OutputStage,
    pub spline_use: Option<SplineUse>,
}

/// A circle of rows in wide memory, with one for each group of channels.
#[derive(Debug, Clone, Copy)]
pub struct ZeroRows {
    pub first: usize,
    pub last: usize,
    pub pitch: usize,
}

/// A resize reads pixels where a position says. Loops 0 and 1 visit its neighbours.
#[derive(Debug, Clone, Copy)]
pub struct Resize {
    pub axes: [ResizeAxis; 2],
    pub takes_nearest: bool,
}

/// Positions are in 128ths of a pixel.
#[derive(Debug, Clone, Copy)]
pub struct ResizeAxis {
    pub level: usize,
    pub start: u64,
    pub step: u64,
    /// Bytes from one pixel to the next.
    pub pitch: u64,
}

impl TensorOp {
    pub(super) fn read(bits: Bits, reduction: Reduction) -> Result<TensorOp, GraphError> {
        let mut op = TensorOp::read_common(bits, reduction)?;
        ensure!(
            op.stage.lower <= op.stage.upper,
            "its limits are out of order"
        );
        let is_narrow = op.input_width == 1 && op.stage.width == 1;
        if reduction == Reduction::Maximum && !is_narrow {
            return Err(unsupported!("a 16-bit maximum"));
        }
        if reduction != Reduction::Products {
            op.zero_rows = None;
        }
        op.spline_use = match bits.unsigned(1946, 2) {
            0 => None,
            1 => Some(SplineUse::Plain),
            3 => Some(SplineUse::InverseRoot),
            other => return Err(unsupported!("the spline function {other}")),
        };
        match bits.unsigned(2095, 2) {
            0 => {}
            3 if op.spline_use != Some(SplineUse::InverseRoot) => {
                op.spline_use = Some(SplineUse::Odd);
            }
            other => return Err(unsupported!("the spline symmetry {other}")),
        }
        Ok(op)
    }

    pub(super) fn read_resize(bits: Bits) -> Result<TensorOp, GraphError> {
        let mut op = TensorOp::read_common(bits, Reduction::Products)?;
        let is_narrow = op.input_width == 1 && op.stage.width == 1;
        let is_plain = bits.is_zero(1946, 2) && bits.is_zero(2094, 3) && op.zero_rows.is_none();
        if !is_narrow || !is_plain || op.keeps_sums || op.channels > 4 {
            return Err(unsupported!("this form of resize"));
        }
        let axis = |axis: usize| ResizeAxis {
            level: bits.index(1981 + 32 * axis, 3),
            start: bits.unsigned(1984 + 32 * axis, 8).into(),
            step: bits.unsigned(1992 + 32 * axis, 21).into(),
            pitch: bits.unsigned(2045 + 32 * axis, 16).into(),
        };
        op.resize = Some(Resize {
            axes: [axis(0), axis(1)],
            takes_nearest: bits.flag(2093),
        });
        // The axes take the place of these fields.
        op.has_biases = false;
        op.stage = OutputStage::scaling(op.stage.scale);
        Ok(op)
    }

    fn read_common(bits: Bits, reduction: Reduction) -> Result<TensorOp, GraphError> {
        let input_width = bits.count(1846, 1);
        let weight_width = bits.count(1847, 1);
        let multipliers = 4 - bits.unsigned(1849, 4).count_ones() as usize;
        let op = TensorOp {
            reduction,
            resize: None,
            main: Walk::main(bits)?,
            inputs: Walk::with_base(bits, 191, 18, LEVELS)?,
            outputs: Walk::with_base(bits, 574, 18, LEVELS)?,
            weights: Walk::with_base(bits, 957, 14, LEVELS)?,
            sums: Walk::with_base(bits, 1260, 14, LEVELS)?,
            continues_sums: !bits.flag(1844),
            keeps_sums: !bits.flag(1845),
            stated_summed_loops: bits.unsigned(1926, 8),
            input_width,
            weight_width,
            products: multipliers / (input_width * weight_width),
            input_zero: bits.unsigned(1870, 16) as u16,
            weight_zero: bits.unsigned(1854, 16) as u16,
            zero_rows: bits.flag(1853).then(|| ZeroRows {
                first: bits.index(1910, 12),
                last: bits.index(1886, 12),
                pitch: bits.index(1898, 12),
            }),
            group_level: bits.index(1923, 3),
            channels: bits.count(1940, 6),
            last_channels: bits.count(1934, 6),
            has_biases: bits.flag(2093),
            has_scales: bits.flag(2094),
            stage: OutputStage {
                offset: bits.signed(2045, 32),
                scale: bits.real(1949),
                lower: bits.real(2013),
                upper: bits.real(1981),
                curve: None,
                zero_point: bits.unsigned(2077, 16) as u16,
                width: bits.count(1948, 1),
            },
            spline_use: None,
        };
        ensure!(op.products > 0, "too few of its multipliers are on");
        if op.continues_sums && !op.keeps_sums {
            return Err(unsupported!("continuing sums that are not kept"));
        }
        Ok(op)
    }

    /// A bit for each main loop whose steps add to the same result.
    ///
    /// Some compilers state too few. But a result is finished exactly when the two accumulators
    /// swap, so the inner loops that run between swaps are summed too.
    pub fn summed_loops(&self) -> u32 {
        let mut summed = self.stated_summed_loops;
        if !self.keeps_sums && self.sums.flip_size != 0 {
            let between_swaps: usize = self.sums.counts[..self.sums.flip_level].iter().product();
            let mut steps = 1;
            for (level, count) in self.main.counts.into_iter().enumerate() {
                steps *= count;
                if steps <= between_swaps {
                    summed |= 1 << level;
                }
            }
        }
        summed
    }
}

pub(super) fn read_spline(bits: Bits) -> Result<Spline, GraphError> {
    let number = |slot: usize| bits.real(62 + 32 * slot);
    let spline = Spline {
        pieces: std::array::from_fn(|piece| std::array::from_fn(|power| number(5 * piece + power))),
        breakpoints: std::array::from_fn(|index| number(40 + index)),
        is_one_sided: match bits.unsigned(1566, 2) {
            0 => true,
            3 => false,
            other => return Err(unsupported!("the spline mode {other}")),
        },
    };
    ensure!(
        spline.breakpoints.is_sorted(),
        "its breakpoints are out of order"
    );
    Ok(spline)
}
