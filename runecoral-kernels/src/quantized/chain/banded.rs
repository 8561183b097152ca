//! Layers that run a band of rows at a time, so that what lies between them stays in the cache.

use std::ops::Range;

use crate::pool::ThreadPool;
use crate::quantized::chain::link::Link;
use crate::scratch::{bytes, take};

/// Bytes from which an image is better never stored whole. The smallest second-level caches hold
/// twice as much.
const WORTH_CHAINING: usize = 256 << 10;
/// Likewise with several threads, where a stored image also has to move between their caches.
const WORTH_KEEPING_PRIVATE: usize = 24 << 10;
/// Bytes of rows that a link aims to hold at once.
pub const WINDOW_BYTES: usize = 64 << 10;
/// Each thread computes the rows at its edges again, and each further link makes them more.
const MAX_LINKS: usize = 6;

/// Two or more links, each but the first with a buffer for a few rows of its input.
#[derive(Debug, Clone)]
pub struct BandedChain {
    links: Vec<Link>,
    /// Output rows of the last link that are computed at once.
    band_rows: usize,
    /// Bytes of each buffer.
    buffer_lens: Vec<usize>,
}

/// The input rows that a link holds.
#[derive(Default)]
struct RowBuffer<'a> {
    rows: Range<usize>,
    bytes: &'a mut [u8],
}

impl BandedChain {
    /// The links of `first` and then of `second`, neither empty, in the tallest bands whose buffers
    /// have at most `window_bytes`. Gives none if they cannot run by rows, or would need far more.
    pub fn join(first: &[Link], second: &[Link], window_bytes: usize) -> Option<BandedChain> {
        let links = [first, second].concat();
        let fits = links.len() <= MAX_LINKS
            && first.last()?.feeds(second.first()?)
            && links.iter().all(|link| link.conv.runs_by_rows());
        if !fits {
            return None;
        }
        let largest = |band_rows| {
            buffer_lens(&links, band_rows)
                .into_iter()
                .max()
                .unwrap_or(0)
        };
        let heights = (2..=second.last()?.rows().output.min(64)).step_by(2);
        let band_rows = heights
            .take_while(|&rows| largest(rows) <= window_bytes)
            .last()
            .unwrap_or(2);
        // A chain that has to hold most of an image saves nothing.
        if largest(band_rows) > window_bytes.saturating_mul(3) {
            return None;
        }
        Some(BandedChain {
            buffer_lens: buffer_lens(&links, band_rows),
            links,
            band_rows,
        })
    }

    pub fn links(&self) -> &[Link] {
        &self.links
    }

    pub fn last_mut(&mut self) -> &mut Link {
        self.links.last_mut().expect("a chain has links")
    }

    pub fn scratch_len(&self, threads: usize) -> usize {
        let staging = self.links.iter().map(|link| link.conv.scratch_len(1));
        let buffers = self.buffer_lens.iter().map(|&len| bytes::<u8>(len));
        let each = buffers.fold(staging.max().unwrap_or(0), usize::saturating_add);
        each.saturating_mul(threads.max(1))
    }

    pub fn run(&self, input: &[u8], output: &mut [u8], scratch: &mut [u8], pool: &ThreadPool) {
        let [first, .., last] = &self.links[..] else {
            return;
        };
        let share = last.rows().output.div_ceil(pool.threads());
        let images = input.chunks_exact(first.conv.shape().input_len());
        for (image, output) in images.zip(output.chunks_exact_mut(last.conv.shape().output_len())) {
            let parts = output.chunks_mut(share * last.output_row()).enumerate();
            pool.for_each(parts, scratch, |(part, output), mut scratch| {
                let mut buffers: [RowBuffer; MAX_LINKS] = Default::default();
                let buffers = &mut buffers[..self.buffer_lens.len()];
                for (buffer, &len) in buffers.iter_mut().zip(&self.buffer_lens) {
                    buffer.bytes = take(&mut scratch, len);
                }
                let bands = output.chunks_mut(self.band_rows * last.output_row());
                for (band, output) in bands.enumerate() {
                    let top = part * share + band * self.band_rows;
                    self.compute(image, buffers, top, output, scratch);
                }
            });
        }
    }

    /// Fills `output` with rows from `top` of the link that has the last of `buffers`, or else of
    /// the first link.
    fn compute(
        &self,
        image: &[u8],
        buffers: &mut [RowBuffer],
        top: usize,
        output: &mut [u8],
        scratch: &mut [u8],
    ) {
        let link = &self.links[buffers.len()];
        let rows = top..top + output.len() / link.output_row();
        if rows.is_empty() {
            return;
        }
        match buffers {
            [] => link.conv.run_rows(image, 0, rows, output, scratch),
            [earlier @ .., buffer] => {
                let wanted = link.rows().sources(rows.clone());
                let len = link.input_row();
                let kept = buffer.rows.end.clamp(wanted.start, wanted.end) - wanted.start;
                if kept > 0 {
                    let from = (wanted.start - buffer.rows.start) * len;
                    buffer.bytes.copy_within(from..from + kept * len, 0);
                }
                let held = &mut buffer.bytes[..wanted.len() * len];
                let missing = &mut held[kept * len..];
                self.compute(image, earlier, wanted.start + kept, missing, scratch);
                link.conv
                    .run_rows(held, wanted.start, rows, output, scratch);
                buffer.rows = wanted;
            }
        }
        link.apply_table(output);
    }
}

/// Bytes of the input rows that each link but the first needs at once, for bands of `band_rows`.
fn buffer_lens(links: &[Link], band_rows: usize) -> Vec<usize> {
    let mut lens = vec![0; links.len() - 1];
    let mut rows = band_rows;
    for (len, link) in lens.iter_mut().zip(&links[1..]).rev() {
        let axis = link.rows();
        let reach = (axis.kernel - 1) * axis.dilation + 1;
        let span = (rows - 1).saturating_mul(axis.stride).saturating_add(reach);
        rows = span.min(axis.input);
        *len = rows * link.input_row();
    }
    lens
}

/// Whether the caches of so many `threads` gain from never storing what `first` gives to `second`.
pub fn is_worthwhile(first: &[Link], second: &[Link], threads: usize) -> bool {
    let between = first
        .last()
        .map_or(0, |link| link.conv.shape().output_len());
    if threads <= 1 {
        return between >= WORTH_CHAINING;
    }
    let links: Vec<&Link> = first.iter().chain(second).collect();
    between >= WORTH_KEEPING_PRIVATE && divides_well(&links, threads)
}

/// Whether the busiest thread has little more than an even share, though threads take whole rows
/// and repeat some.
fn divides_well(links: &[&Link], threads: usize) -> bool {
    let height = links.last().map_or(0, |link| link.rows().output);
    let share = height.div_ceil(threads);
    let mut busiest: f64 = 0.0;
    for top in (0..height).step_by(share.max(1)) {
        busiest = busiest.max(work(links, top..height.min(top + share)));
    }
    busiest * threads as f64 <= 1.15 * work(links, 0..height)
}

/// Vector multiply-adds in all links for some `rows` of the last.
fn work(links: &[&Link], mut rows: Range<usize>) -> f64 {
    let mut total = 0.0;
    for link in links.iter().rev() {
        total += link.conv.work() * rows.len() as f64 / link.rows().output as f64;
        if !rows.is_empty() {
            rows = link.rows().sources(rows);
        }
    }
    total
}
