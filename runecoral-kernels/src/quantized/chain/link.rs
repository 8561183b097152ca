//! One convolution of a chain, with the table that is its epilogue.

use std::sync::Arc;

use crate::isa::Cpu;
use crate::pool::ThreadPool;
use crate::quantized::args::ConvArgs;
use crate::quantized::conv::Conv;
use crate::table::look_up_in_place;
use crate::window::Axis;

#[derive(Debug, Clone)]
pub struct Link {
    pub conv: Arc<Conv>,
    cpu: Cpu,
    /// What each result is looked up in.
    table: Option<Box<[u8; 256]>>,
}

impl Link {
    pub fn new(cpu: Cpu, conv: Arc<Conv>) -> Link {
        Link {
            conv,
            cpu,
            table: None,
        }
    }

    /// Looks the results up in `table`, after any table so far.
    pub fn then_look_up(&mut self, table: &[u8; 256]) {
        match &mut self.table {
            Some(first) => look_up_in_place(self.cpu, table, &mut first[..]),
            None => self.table = Some(Box::new(*table)),
        }
    }

    /// How the kernel slides down the image.
    #[inline]
    pub fn rows(&self) -> &Axis {
        &self.conv.shape().window.rows
    }

    /// Bytes of one row of the input.
    #[inline]
    pub fn input_row(&self) -> usize {
        self.conv.shape().window.columns.input * self.conv.shape().input_channels
    }

    /// Bytes of one row of the output.
    #[inline]
    pub fn output_row(&self) -> usize {
        self.conv.shape().window.columns.output * self.conv.shape().output_channels
    }

    /// Whether `next` takes images of the shape that this gives.
    pub fn feeds(&self, next: &Link) -> bool {
        let from = self.conv.shape();
        let to = next.conv.shape();
        from.window.rows.output == to.window.rows.input
            && from.window.columns.output == to.window.columns.input
            && from.output_channels == to.input_channels
    }

    /// Looks `results` up in the table, if there is one.
    #[inline]
    pub fn apply_table(&self, results: &mut [u8]) {
        if let Some(table) = &self.table {
            look_up_in_place(self.cpu, table, results);
        }
    }

    /// Computes as many images as `output` holds.
    #[inline(always)]
    pub fn run(&self, input: &[u8], output: &mut [u8], scratch: &mut [u8], pool: &ThreadPool) {
        if self.table.is_none() {
            return self.conv.run(input, output, scratch, pool);
        }
        self.conv.run_with(ConvArgs {
            epilogue: Some(&|results| self.apply_table(results)),
            ..ConvArgs::new(input, output, scratch, pool)
        });
    }
}
