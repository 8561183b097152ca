//! Convolutions that feed each other, run a band of rows at a time so that what lies between them
//! stays in the cache.

use std::{ops::Range, sync::Arc};

use super::{Conv, layers::Job};
use crate::{
    Cpu, ThreadPool,
    scratch::{bytes, take},
    table::look_up_in_place,
};

/// Bytes from which an image is better never stored whole. The smallest second-level caches hold
/// twice as much.
const WORTH_CHAINING: usize = 256 << 10;
/// Likewise with several threads, where a stored image also has to move between their caches.
const WORTH_KEEPING_PRIVATE: usize = 24 << 10;
/// Bytes of rows that a link aims to hold at once.
const WINDOW_BYTES: usize = 64 << 10;
/// Each thread computes the rows at its edges again, and each further link makes them more.
const MAX_LINKS: usize = 6;

/// Layers of one pixel are so short that the way from one operator to the next counts. So many may
/// be one operator.
const MAX_PIXEL_LINKS: usize = 16;

#[derive(Debug, Clone)]
struct Link {
    conv: Arc<Conv>,
    /// What each result is looked up in.
    table: Option<Box<[u8; 256]>>,
    /// The most input rows that it needs at once.
    window_rows: usize,
}

impl Link {
    fn input_row(&self) -> usize {
        self.conv.shape().window.columns.input * self.conv.shape().input_channels
    }

    fn output_row(&self) -> usize {
        self.conv.shape().window.columns.output * self.conv.shape().output_channels
    }
}

/// One or more 8-bit convolutions, each with an optional table for its results.
#[derive(Debug, Clone)]
pub struct Chain {
    cpu: Cpu,
    links: Vec<Link>,
    /// Output rows of the last link that are computed at once, or zero if each link computes all
    /// of its own.
    band_rows: usize,
}

/// The input rows that a link holds.
#[derive(Default)]
struct Window<'a> {
    rows: Range<usize>,
    bytes: &'a mut [u8],
}

impl Chain {
    /// A chain of one convolution, whose results are bytes.
    pub fn new(cpu: Cpu, conv: Arc<Conv>) -> Chain {
        Chain {
            cpu,
            links: vec![Link {
                conv,
                table: None,
                window_rows: 0,
            }],
            band_rows: 0,
        }
    }

    /// Looks the results up in `table`, after any table so far.
    pub fn then_look_up(&mut self, table: &[u8; 256]) {
        let last = self.links.len() - 1;
        match &mut self.links[last].table {
            Some(first) => first
                .iter_mut()
                .for_each(|code| *code = table[usize::from(*code)]),
            none => *none = Some(Box::new(*table)),
        }
    }

    /// Appends `next`, which takes this chain's results, if the caches of so many `threads` gain
    /// from that.
    pub fn try_append(&mut self, next: &Chain, threads: usize) -> bool {
        if [&*self, next].iter().any(|chain| chain.is_of_pixels()) {
            return false;
        }
        let between = self.links[self.links.len() - 1].conv.shape().output_len();
        let is_worthwhile = match threads {
            ..=1 => between >= WORTH_CHAINING,
            _ => {
                between >= WORTH_KEEPING_PRIVATE
                    && divides_well(self.links.iter().chain(&next.links), threads)
            }
        };
        is_worthwhile
            && self.links.len() + next.links.len() <= MAX_LINKS
            && self.append(next, WINDOW_BYTES)
    }

    /// Appends `next`, which takes this chain's results, if both work on a single pixel.
    pub fn try_append_pixel(&mut self, next: &Chain) -> bool {
        let is_pixel = |link: &Link| {
            let shape = link.conv.shape();
            link.conv.runs_by_rows()
                && (shape.input_len(), shape.output_len())
                    == (shape.input_channels, shape.output_channels)
        };
        let fits = self.links.iter().chain(&next.links).all(is_pixel)
            && self.band_rows + next.band_rows == 0
            && self.links[self.links.len() - 1].output_row() == next.links[0].input_row()
            && self.links.len() + next.links.len() <= MAX_PIXEL_LINKS;
        if fits {
            self.links.extend_from_slice(&next.links);
        }
        fits
    }

    fn is_of_pixels(&self) -> bool {
        self.band_rows == 0 && self.links.len() > 1
    }

    /// Bytes that hold what any link but the first takes.
    fn widest_row(&self) -> usize {
        self.links[1..]
            .iter()
            .map(Link::input_row)
            .max()
            .unwrap_or(0)
    }

    pub(super) fn append(&mut self, next: &Chain, window_bytes: usize) -> bool {
        let (from, to) = (
            self.links[self.links.len() - 1].conv.shape(),
            next.links[0].conv.shape(),
        );
        let joins = (
            from.window.rows.output,
            from.window.columns.output,
            from.output_channels,
        ) == (
            to.window.rows.input,
            to.window.columns.input,
            to.input_channels,
        );
        if !joins
            || !self
                .links
                .iter()
                .chain(&next.links)
                .all(|link| link.conv.runs_by_rows())
        {
            return false;
        }
        let mut longer = Chain {
            links: [&self.links[..], &next.links].concat(),
            ..*self
        };
        let height = next.links[next.links.len() - 1]
            .conv
            .shape()
            .window
            .rows
            .output;
        let rows = (2..=height.min(64))
            .step_by(2)
            .take_while(|&rows| longer.plan(rows) <= window_bytes)
            .last();
        // A chain that has to hold most of an image saves nothing.
        let is_worthwhile = longer.plan(rows.unwrap_or(2)) <= window_bytes.saturating_mul(3);
        if is_worthwhile {
            *self = longer;
        }
        is_worthwhile
    }

    /// Sizes the windows for bands of `band_rows`, and returns the bytes of the largest.
    fn plan(&mut self, band_rows: usize) -> usize {
        self.band_rows = band_rows;
        let mut rows = band_rows;
        let windows = self.links[1..].iter_mut().rev().map(|link| {
            let axis = link.conv.shape().window.rows;
            rows = ((rows - 1)
                .saturating_mul(axis.stride)
                .saturating_add((axis.kernel - 1) * axis.dilation + 1))
            .min(axis.input);
            link.window_rows = rows;
            rows * link.input_row()
        });
        windows.max().unwrap_or(0)
    }

    /// Bytes of scratch memory for a pool of `threads`.
    pub fn scratch_len(&self, threads: usize) -> usize {
        if self.band_rows == 0 {
            let staging = self
                .links
                .iter()
                .map(|link| link.conv.scratch_len(threads))
                .max()
                .unwrap_or(0);
            return staging.saturating_add(bytes::<u8>(self.widest_row()).saturating_mul(2));
        }
        let windows = self.links[1..]
            .iter()
            .map(|link| bytes::<u8>(link.window_rows * link.input_row()));
        let staging = self
            .links
            .iter()
            .map(|link| link.conv.scratch_len(1))
            .max()
            .unwrap_or(0);
        windows
            .fold(staging, usize::saturating_add)
            .saturating_mul(threads.max(1))
    }

    /// Computes as many images as `output` holds.
    #[inline]
    pub fn run(&self, input: &[u8], output: &mut [u8], scratch: &mut [u8], pool: &ThreadPool) {
        match &self.links[..] {
            [only] => self.run_link(only, input, output, scratch, pool),
            _ if self.band_rows == 0 => self.run_in_turn(input, output, scratch, pool),
            _ => self.run_in_bands(input, output, scratch, pool),
        }
    }

    #[inline(always)]
    fn run_link(
        &self,
        link: &Link,
        input: &[u8],
        output: &mut [u8],
        scratch: &mut [u8],
        pool: &ThreadPool,
    ) {
        let Some(table) = &link.table else {
            return link.conv.run(input, output, scratch, pool);
        };
        let look_up = |results: &mut [u8]| look_up_in_place(self.cpu, table, results);
        link.conv.run_job(Job {
            afterwards: Some(&look_up),
            ..Job::new(input, output, scratch, pool)
        });
    }

    fn run_in_turn(
        &self,
        input: &[u8],
        output: &mut [u8],
        mut scratch: &mut [u8],
        pool: &ThreadPool,
    ) {
        let [first, between @ .., last] = &self.links[..] else {
            return;
        };
        let widest = self.widest_row();
        let (mut from, mut to) = (
            take::<u8>(&mut scratch, widest),
            take::<u8>(&mut scratch, widest),
        );
        for (input, output) in input
            .chunks_exact(first.input_row())
            .zip(output.chunks_exact_mut(last.output_row()))
        {
            self.run_link(first, input, &mut from[..first.output_row()], scratch, pool);
            for link in between {
                self.run_link(link, from, &mut to[..link.output_row()], scratch, pool);
                std::mem::swap(&mut from, &mut to);
            }
            self.run_link(last, from, output, scratch, pool);
        }
    }

    fn run_in_bands(&self, input: &[u8], output: &mut [u8], scratch: &mut [u8], pool: &ThreadPool) {
        let (first, last) = (&self.links[0], &self.links[self.links.len() - 1]);
        let share = last
            .conv
            .shape()
            .window
            .rows
            .output
            .div_ceil(pool.threads());
        let images = input.chunks_exact(first.conv.shape().input_len());
        for (image, output) in images.zip(output.chunks_exact_mut(last.conv.shape().output_len())) {
            pool.for_each(
                output.chunks_mut(share * last.output_row()).enumerate(),
                scratch,
                |(part, output), mut scratch| {
                    let mut windows: [Window; MAX_LINKS] = Default::default();
                    for (window, link) in windows.iter_mut().zip(&self.links[1..]) {
                        window.bytes = take(&mut scratch, link.window_rows * link.input_row());
                    }
                    for (band, output) in output
                        .chunks_mut(self.band_rows * last.output_row())
                        .enumerate()
                    {
                        let top = part * share + band * self.band_rows;
                        self.compute(
                            image,
                            &mut windows[..self.links.len() - 1],
                            top,
                            output,
                            scratch,
                        );
                    }
                },
            );
        }
    }

    /// Fills `output` with rows from `top` of the link that has the last of `windows`, or else of
    /// the first link.
    fn compute(
        &self,
        image: &[u8],
        windows: &mut [Window],
        top: usize,
        output: &mut [u8],
        scratch: &mut [u8],
    ) {
        let link = &self.links[windows.len()];
        let rows = top..top + output.len() / link.output_row();
        match windows {
            _ if rows.is_empty() => {}
            [] => link.conv.run_rows(image, 0, rows, output, scratch),
            [earlier @ .., window] => {
                let (wanted, len) = (
                    link.conv.shape().window.rows.sources(rows.clone()),
                    link.input_row(),
                );
                let kept = window.rows.end.clamp(wanted.start, wanted.end) - wanted.start;
                if kept > 0 {
                    let from = (wanted.start - window.rows.start) * len;
                    window.bytes.copy_within(from..from + kept * len, 0);
                }
                let held = &mut window.bytes[..wanted.len() * len];
                self.compute(
                    image,
                    earlier,
                    wanted.start + kept,
                    &mut held[kept * len..],
                    scratch,
                );
                link.conv
                    .run_rows(held, wanted.start, rows, output, scratch);
                window.rows = wanted;
            }
        }
        if let Some(table) = &link.table {
            look_up_in_place(self.cpu, table, output);
        }
    }
}

/// Whether the busiest thread has little more than an even share, though threads take whole rows
/// and repeat some.
fn divides_well<'a>(
    links: impl DoubleEndedIterator<Item = &'a Link> + Clone,
    threads: usize,
) -> bool {
    let height = |link: &Link| link.conv.shape().window.rows.output;
    let Some(last) = links.clone().next_back().map(height) else {
        return false;
    };
    let work = |mut rows: Range<usize>| -> f64 {
        let each = links.clone().rev().map(|link| {
            let sources = if rows.is_empty() {
                0..0
            } else {
                link.conv.shape().window.rows.sources(rows.clone())
            };
            link.conv.work() * std::mem::replace(&mut rows, sources).len() as f64
                / height(link) as f64
        });
        each.sum()
    };
    let share = last.div_ceil(threads);
    let busiest = (0..last)
        .step_by(share.max(1))
        .map(|top| work(top..last.min(top + share)))
        .fold(0.0, f64::max);
    busiest * threads as f64 <= 1.15 * work(0..last)
}
