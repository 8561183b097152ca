//! The operands of one run of a layer.

use crate::pool::ThreadPool;

/// Vector multiply-adds below which waking other threads costs more than it saves.
pub const PARALLEL_THRESHOLD: usize = 24_000;

/// What is done with results while they are in the cache.
pub type Epilogue<'a> = Option<&'a (dyn Fn(&mut [u8]) + Sync)>;

/// One run of a layer, on as many images as the output holds.
pub struct ConvArgs<'a> {
    pub input: &'a [u8],
    /// What each image is padded with, if not the layer's own zero point.
    pub zero_points: &'a [i32],
    pub output: &'a mut [u8],
    pub scratch: &'a mut [u8],
    pub pool: &'a ThreadPool,
    /// It gets each part of the output once.
    pub epilogue: Epilogue<'a>,
}

impl<'a> ConvArgs<'a> {
    #[inline]
    pub fn new(
        input: &'a [u8],
        output: &'a mut [u8],
        scratch: &'a mut [u8],
        pool: &'a ThreadPool,
    ) -> ConvArgs<'a> {
        ConvArgs {
            input,
            zero_points: &[],
            output,
            scratch,
            pool,
            epilogue: None,
        }
    }
}
