//! The operands of one run of a layer.

use crate::float::epilogue::Epilogue;
use crate::pool::ThreadPool;

/// The operands of one run of a layer, on as many images as the output holds.
pub struct RunArgs<'a> {
    pub input: &'a [f32],
    pub epilogue: Epilogue<'a>,
    pub output: &'a mut [f32],
    pub scratch: &'a mut [u8],
    pub pool: &'a ThreadPool,
}
