//! Convolutions that feed each other, fused into one operator.

mod banded;
mod link;
mod pixel;

use std::{slice, sync::Arc};

use crate::isa::Cpu;
use crate::pool::ThreadPool;
use crate::quantized::chain::banded::{BandedChain, WINDOW_BYTES};
use crate::quantized::chain::link::Link;
use crate::quantized::chain::pixel::PixelChain;
use crate::quantized::conv::Conv;

/// One or more 8-bit convolutions, each with an optional table for its results.
#[derive(Debug, Clone)]
pub struct Chain(Schedule);

#[derive(Debug, Clone)]
enum Schedule {
    Single(Link),
    Pixel(PixelChain),
    Banded(BandedChain),
}

impl Chain {
    /// A chain of one convolution, whose results are bytes.
    pub fn new(cpu: Cpu, conv: Arc<Conv>) -> Chain {
        Chain(Schedule::Single(Link::new(cpu, conv)))
    }

    /// Looks the results up in `table`, after any table so far.
    pub fn then_look_up(&mut self, table: &[u8; 256]) {
        let last = match &mut self.0 {
            Schedule::Single(link) => link,
            Schedule::Pixel(chain) => chain.last_mut(),
            Schedule::Banded(chain) => chain.last_mut(),
        };
        last.then_look_up(table);
    }

    fn links(&self) -> &[Link] {
        match &self.0 {
            Schedule::Single(link) => slice::from_ref(link),
            Schedule::Pixel(chain) => chain.links(),
            Schedule::Banded(chain) => chain.links(),
        }
    }

    /// Appends `next`, which takes this chain's results, if the caches of so many `threads` gain
    /// from that.
    pub fn try_append(&mut self, next: &Chain, threads: usize) -> bool {
        let is_of_pixels = |chain: &Chain| matches!(chain.0, Schedule::Pixel(_));
        !is_of_pixels(self)
            && !is_of_pixels(next)
            && banded::is_worthwhile(self.links(), next.links(), threads)
            && self.append_banded(next, WINDOW_BYTES)
    }

    /// Appends `next` if the two can run in bands with about `window_bytes` between any two links.
    pub(super) fn append_banded(&mut self, next: &Chain, window_bytes: usize) -> bool {
        let Some(chain) = BandedChain::join(self.links(), next.links(), window_bytes) else {
            return false;
        };
        self.0 = Schedule::Banded(chain);
        true
    }

    /// Appends `next`, which takes this chain's results, if both work on a single pixel.
    pub fn try_append_pixel(&mut self, next: &Chain) -> bool {
        let is_banded = |chain: &Chain| matches!(chain.0, Schedule::Banded(_));
        if is_banded(self) || is_banded(next) {
            return false;
        }
        let Some(chain) = PixelChain::join(self.links(), next.links()) else {
            return false;
        };
        self.0 = Schedule::Pixel(chain);
        true
    }

    /// Bytes of scratch memory for a pool of `threads`.
    pub fn scratch_len(&self, threads: usize) -> usize {
        match &self.0 {
            Schedule::Single(link) => link.conv.scratch_len(threads),
            Schedule::Pixel(chain) => chain.scratch_len(threads),
            Schedule::Banded(chain) => chain.scratch_len(threads),
        }
    }

    /// Computes as many images as `output` holds.
    #[inline]
    pub fn run(&self, input: &[u8], output: &mut [u8], scratch: &mut [u8], pool: &ThreadPool) {
        match &self.0 {
            Schedule::Single(link) => link.run(input, output, scratch, pool),
            Schedule::Pixel(chain) => chain.run(input, output, scratch, pool),
            Schedule::Banded(chain) => chain.run(input, output, scratch, pool),
        }
    }
}
