//! Layers of one pixel, run in turn. They are so short that the way from one operator to the next
//! counts.

use std::mem;

use crate::pool::ThreadPool;
use crate::quantized::chain::link::Link;
use crate::scratch::{bytes, take};

const MAX_LINKS: usize = 16;

/// Two or more links that each take one pixel and give one.
#[derive(Debug, Clone)]
pub struct PixelChain {
    links: Vec<Link>,
    /// The most bytes that pass between two links.
    widest: usize,
}

impl PixelChain {
    /// The links of `first` and then of `second`, neither empty, if they make such a chain.
    pub fn join(first: &[Link], second: &[Link]) -> Option<PixelChain> {
        let fits = first.len() + second.len() <= MAX_LINKS
            && first.iter().chain(second).all(is_of_one_pixel)
            && first.last()?.feeds(second.first()?);
        if !fits {
            return None;
        }
        let links = [first, second].concat();
        let widest = links[1..].iter().map(Link::input_row).max()?;
        Some(PixelChain { links, widest })
    }

    pub fn links(&self) -> &[Link] {
        &self.links
    }

    pub fn last_mut(&mut self) -> &mut Link {
        self.links.last_mut().expect("a chain has links")
    }

    pub fn scratch_len(&self, threads: usize) -> usize {
        let staging = self.links.iter().map(|link| link.conv.scratch_len(threads));
        let between = bytes::<u8>(self.widest).saturating_mul(2);
        staging.max().unwrap_or(0).saturating_add(between)
    }

    pub fn run(&self, input: &[u8], output: &mut [u8], mut scratch: &mut [u8], pool: &ThreadPool) {
        let [first, between @ .., last] = &self.links[..] else {
            return;
        };
        let mut from = take::<u8>(&mut scratch, self.widest);
        let mut to = take::<u8>(&mut scratch, self.widest);
        let inputs = input.chunks_exact(first.input_row());
        for (input, output) in inputs.zip(output.chunks_exact_mut(last.output_row())) {
            first.run(input, &mut from[..first.output_row()], scratch, pool);
            for link in between {
                link.run(from, &mut to[..link.output_row()], scratch, pool);
                mem::swap(&mut from, &mut to);
            }
            last.run(from, output, scratch, pool);
        }
    }
}

fn is_of_one_pixel(link: &Link) -> bool {
    let shape = link.conv.shape();
    link.conv.runs_by_rows()
        && shape.input_len() == shape.input_channels
        && shape.output_len() == shape.output_channels
}
