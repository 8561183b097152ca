//! The cells into which the Edge TPU compiler cuts filters and biases, and their fingerprints.
//!
//! A *run* is the 4 bytes that one output channel gives to a cell, and a *cell* is the runs of 4
//! neighbouring channels at one place. A fingerprint is the wrapping sum of a random number for
//! each byte, so that it does not depend on the order within a cell.

use std::{
    array,
    collections::HashSet,
    hash::{BuildHasher, BuildHasherDefault, Hasher, RandomState},
    ops::Range,
};

const RUN_BYTES: usize = 4;
const CELL_RUNS: usize = 4;
pub(super) const CELL_BYTES: usize = RUN_BYTES * CELL_RUNS;

/// How the bytes of a constant tensor divide into runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Layout {
    channels: usize,
    channel_stride: usize,
    /// A channel's weights come in segments of `depth`, and runs start anew in each.
    segments: usize,
    segment_stride: usize,
    depth: usize,
    encoding: Encoding,
}

/// How the compiler stores a tensor's bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Encoding {
    /// What each byte is XORed with.
    pub flip: u8,
    /// What pads runs and cells, after the flip.
    pub zero_point: u8,
}

impl Layout {
    /// A filter with a row of `columns` for each output channel. `depth` divides `columns`.
    pub fn rows(channels: usize, columns: usize, depth: usize, encoding: Encoding) -> Layout {
        Layout {
            channels,
            channel_stride: columns,
            segments: columns / depth,
            segment_stride: depth,
            depth,
            encoding,
        }
    }

    /// A filter whose last dimension is the channels. Each weight is a run, with padding.
    pub fn depthwise(channels: usize, positions: usize, encoding: Encoding) -> Layout {
        Layout {
            channels,
            channel_stride: 1,
            segments: positions,
            segment_stride: channels,
            depth: 1,
            encoding,
        }
    }

    /// A bias, or any other tensor that is stored unchanged.
    pub fn words(bytes: usize) -> Layout {
        let words = bytes.div_ceil(RUN_BYTES);
        Layout::rows(words, RUN_BYTES, RUN_BYTES, Encoding::default())
    }

    pub fn cell_count(&self) -> usize {
        self.channels.div_ceil(CELL_RUNS) * self.segments * self.depth.div_ceil(RUN_BYTES)
    }

    /// Calls `visit` with the channels and the place of each aligned cell. A place is the bytes of
    /// the first channel's run.
    #[inline]
    fn for_each_cell(&self, mut visit: impl FnMut(Range<usize>, Range<usize>)) {
        for first in (0..self.channels).step_by(CELL_RUNS) {
            let channels = first..self.channels.min(first + CELL_RUNS);
            for segment in 0..self.segments {
                let start = segment * self.segment_stride;
                let end = start + self.depth;
                for run in (start..end).step_by(RUN_BYTES) {
                    visit(channels.clone(), run..end.min(run + RUN_BYTES));
                }
            }
        }
    }
}

/// The fingerprints of a compiled model's cells.
pub(super) struct CellSet {
    /// A number for each byte. They are drawn anew, so no file can be made to crowd the set.
    salt: [u64; 256],
    fingerprints: HashSet<u64, BuildHasherDefault<AlreadyRandom>>,
}

impl CellSet {
    pub fn with_capacity(cells: usize) -> Option<CellSet> {
        let random = RandomState::new();
        let mut fingerprints = HashSet::default();
        fingerprints.try_reserve(cells).ok()?;
        Some(CellSet {
            salt: array::from_fn(|byte| random.hash_one(byte)),
            fingerprints,
        })
    }

    /// Adds the cells of an executable's parameters.
    pub fn add_parameters(&mut self, parameters: &[u8]) {
        for cell in parameters.as_chunks::<CELL_BYTES>().0 {
            let fingerprint = sum(cell.iter().map(|&byte| self.salt[usize::from(byte)]));
            self.fingerprints.insert(fingerprint);
        }
    }

    /// Adds the cells that a tensor would make.
    pub fn add_tensor(&mut self, bytes: &[u8], layout: Layout) {
        let runs = Runs::new(bytes, layout, &self.salt);
        layout.for_each_cell(|channels, place| {
            self.fingerprints.insert(sum(runs.cell(channels, &place)));
        });
    }

    /// The share of a tensor's runs that are in no known cell. Runs of padding alone do not count.
    pub fn lost_share(&self, bytes: &[u8], layout: Layout) -> f64 {
        let runs = Runs::new(bytes, layout, &self.salt);
        let mut wanted = 0;
        let mut lost = 0;
        layout.for_each_cell(|channels, place| {
            let cell = runs.cell(channels.clone(), &place);
            let is_wanted = cell.map(|run| run != runs.padding);
            wanted += is_wanted.iter().filter(|&&is_wanted| is_wanted).count();
            if !self.fingerprints.contains(&sum(cell)) {
                lost += self.count_lost(&runs, channels, &place);
            }
        });
        lost as f64 / wanted.max(1) as f64
    }

    /// How many runs of `channels` are in no unaligned cell either. The compiler may cut a layer at
    /// any channel, and pads the last cells of each part with the zero point or with 0.
    #[cold]
    fn count_lost(&self, runs: &Runs, channels: Range<usize>, place: &Range<usize>) -> usize {
        const REACH: usize = CELL_RUNS - 1;
        let start = channels.start.saturating_sub(REACH);
        let end = runs.layout.channels.min(channels.end + REACH);
        let own = channels.start - start..channels.end - start;
        let mut nearby = [0; CELL_RUNS + 2 * REACH];
        for (run, channel) in nearby.iter_mut().zip(start..end) {
            *run = runs.run(channel, place);
        }
        let mut is_lost = nearby.map(|run| run != runs.padding);
        let paddings = [runs.padding, self.salt[0].wrapping_mul(RUN_BYTES as u64)];
        for height in (1..=CELL_RUNS).rev() {
            let missing = (CELL_RUNS - height) as u64;
            for (first, window) in nearby[..end - start].windows(height).enumerate() {
                let covered = first.max(own.start)..own.end.min(first + height);
                if !covered.clone().any(|index| is_lost[index]) {
                    continue;
                }
                let present = sum(window.iter().copied());
                let is_known = |padding: &u64| {
                    let cell = present.wrapping_add(padding.wrapping_mul(missing));
                    self.fingerprints.contains(&cell)
                };
                if paddings.iter().any(is_known) {
                    is_lost[covered].fill(false);
                }
            }
        }
        own.filter(|&index| is_lost[index]).count()
    }
}

/// The fingerprints of one tensor's runs.
struct Runs<'a> {
    bytes: &'a [u8],
    layout: Layout,
    /// The number for each byte as the tensor has it.
    salt: [u64; 256],
    zero_point: u64,
    /// A run of zero points.
    padding: u64,
}

impl<'a> Runs<'a> {
    fn new(bytes: &'a [u8], layout: Layout, salt: &[u64; 256]) -> Runs<'a> {
        let Encoding { flip, zero_point } = layout.encoding;
        let zero_point = salt[usize::from(zero_point)];
        Runs {
            bytes,
            layout,
            salt: array::from_fn(|byte| salt[byte ^ usize::from(flip)]),
            zero_point,
            padding: zero_point.wrapping_mul(RUN_BYTES as u64),
        }
    }

    #[inline]
    fn run(&self, channel: usize, place: &Range<usize>) -> u64 {
        let start = channel * self.layout.channel_stride + place.start;
        let rest = self.bytes.get(start..).unwrap_or_default();
        let salted = |&byte: &u8| self.salt[usize::from(byte)];
        match rest.first_chunk::<RUN_BYTES>() {
            Some(run) if place.len() == RUN_BYTES => sum(run.iter().map(salted)),
            _ => {
                let run = &rest[..place.len().min(rest.len())];
                let padding = self.zero_point.wrapping_mul((RUN_BYTES - run.len()) as u64);
                sum(run.iter().map(salted)).wrapping_add(padding)
            }
        }
    }

    #[inline]
    fn cell(&self, channels: Range<usize>, place: &Range<usize>) -> [u64; CELL_RUNS] {
        let mut cell = [self.padding; CELL_RUNS];
        for (run, channel) in cell.iter_mut().zip(channels) {
            *run = self.run(channel, place);
        }
        cell
    }
}

fn sum(numbers: impl IntoIterator<Item = u64>) -> u64 {
    numbers.into_iter().fold(0, u64::wrapping_add)
}

/// A fingerprint is its own hash.
#[derive(Default)]
struct AlreadyRandom(u64);

impl Hasher for AlreadyRandom {
    fn write(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.0 = self.0.rotate_left(8) ^ u64::from(byte);
        }
    }

    fn write_u64(&mut self, fingerprint: u64) {
        self.0 = fingerprint;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
