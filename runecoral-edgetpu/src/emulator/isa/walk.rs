//! Address generators: a base and nested loops.

use runecoral_model::error::GraphError;

use super::bits::Bits;

/// The most loops in a walk.
pub const LEVELS: usize = 8;
/// The most steps in a walk: over ten times what compilers have been seen to use.
const MAX_STEPS: usize = 1 << 22;

/// How a walk's fields are laid out.
#[derive(Clone, Copy)]
struct Encoding {
    loops: usize,
    /// The width of an increment, and of the flip size.
    increment: usize,
    count: usize,
}

/// Nested loops, innermost first.
#[derive(Debug, Clone)]
pub struct Walk {
    pub base: u32,
    pub counts: [usize; LEVELS],
    strides: [i64; LEVELS],
    /// A second buffer lies `flip_size` further on, unless that is zero. The two swap whenever a
    /// loop at this level or above advances.
    pub flip_level: usize,
    pub flip_size: u32,
    last_round: Option<LastRound>,
}

/// In the final round of the loop at `level`, the one at `short` runs `count` times.
#[derive(Debug, Clone, Copy)]
struct LastRound {
    level: usize,
    short: usize,
    count: usize,
}

impl LastRound {
    fn read(bits: Bits, at: usize, count_bits: usize, level_bits: usize) -> Option<LastRound> {
        let level = bits.index(at + count_bits, level_bits);
        (level != 0).then(|| LastRound {
            level,
            short: 0,
            count: bits.count(at, count_bits),
        })
    }
}

/// The width of a field that names one of so many loops.
fn level_bits(loops: usize) -> usize {
    loops.next_power_of_two().ilog2() as usize
}

impl Walk {
    /// A tile's transfer, in words of narrow memory or rows of wide memory.
    pub(super) fn dma(bits: Bits, at: usize, loops: usize) -> Result<Walk, GraphError> {
        let encoding = Encoding {
            loops,
            increment: 17,
            count: 16,
        };
        Walk::read(bits, bits.unsigned(at + 2, 16), at + 18, encoding)
    }

    /// A walk whose base takes `base_bits`, and whose increments have one bit more than its counts.
    pub(super) fn with_base(
        bits: Bits,
        at: usize,
        base_bits: usize,
        loops: usize,
    ) -> Result<Walk, GraphError> {
        let encoding = Encoding {
            loops,
            increment: base_bits + 1,
            count: base_bits,
        };
        Walk::read(bits, bits.unsigned(at, base_bits), at + base_bits, encoding)
    }

    /// The loops of a tensor operation, which have no addresses.
    pub(super) fn main(bits: Bits) -> Result<Walk, GraphError> {
        let walk = Walk {
            base: 0,
            counts: std::array::from_fn(|level| bits.count(62 + 14 * level, 14)),
            strides: [0; LEVELS],
            flip_level: 0,
            flip_size: 0,
            last_round: LastRound::read(bits, 174, 14, 3),
        };
        walk.check_length()?;
        Ok(walk)
    }

    fn read(bits: Bits, base: u32, at: usize, encoding: Encoding) -> Result<Walk, GraphError> {
        let pitch = encoding.increment + encoding.count;
        let level_bits = level_bits(encoding.loops);
        let flip_at = at + encoding.loops * (pitch + 1);
        let last_at = flip_at + level_bits + encoding.increment;
        let mut walk = Walk {
            base,
            counts: [1; LEVELS],
            strides: [0; LEVELS],
            flip_level: bits.index(flip_at, level_bits),
            flip_size: bits.unsigned(flip_at + level_bits, encoding.increment),
            last_round: LastRound::read(bits, last_at, encoding.count, level_bits),
        };
        for level in 0..encoding.loops {
            let count_at = at + level * pitch + encoding.increment;
            walk.counts[level] = bits.count(count_at, encoding.count);
        }
        walk.check_length()?;
        let mut rewind = 0;
        for level in 0..encoding.loops {
            let increment = bits.signed(at + level * pitch, encoding.increment);
            walk.strides[level] = i64::from(increment) + rewind;
            rewind += walk.strides[level] * (walk.counts[level] as i64 - 1);
        }
        Ok(walk)
    }

    /// Lets the last round shorten loop 1 in place of loop 0.
    pub(super) fn shorten_second_loop(&mut self) -> Result<(), GraphError> {
        if let Some(last) = &mut self.last_round {
            ensure!(last.level > 1, "a loop shortens its own last round");
            last.short = 1;
        }
        self.check_length()
    }

    fn check_length(&self) -> Result<(), GraphError> {
        let steps = self.grid().into_iter().fold(1, usize::saturating_mul);
        ensure!(steps <= MAX_STEPS, "a walk has over {MAX_STEPS} steps");
        Ok(())
    }

    /// The most rounds that each loop runs.
    pub fn grid(&self) -> [usize; LEVELS] {
        let mut grid = self.counts;
        if let Some(last) = self.last_round {
            grid[last.short] = grid[last.short].max(last.count);
        }
        grid
    }

    /// The number of steps, which is never zero.
    pub fn steps(&self) -> usize {
        let whole: usize = self.counts.iter().product();
        self.last_round.map_or(whole, |last| {
            let others = whole / self.counts[last.short] / self.counts[last.level];
            whole - others * self.counts[last.short] + others * last.count
        })
    }

    /// For each step, the sum of each loop's index times its weight.
    fn weighted(&self, weights: [i64; LEVELS]) -> Vec<i64> {
        let mut sums = Vec::with_capacity(self.steps());
        let mut index = [0; LEVELS];
        let mut start = 0;
        loop {
            let count = |level: usize, index: &[usize; LEVELS]| match self.last_round {
                Some(last) if level == last.short => {
                    let is_final = index[last.level] + 1 == self.counts[last.level];
                    if is_final {
                        last.count
                    } else {
                        self.counts[level]
                    }
                }
                _ => self.counts[level],
            };
            sums.extend((0..count(0, &index) as i64).map(|step| start + step * weights[0]));
            let mut level = 1;
            while index[level] + 1 >= count(level, &index) {
                start -= index[level] as i64 * weights[level];
                index[level] = 0;
                level += 1;
                if level == LEVELS {
                    return sums;
                }
            }
            index[level] += 1;
            start += weights[level];
        }
    }

    /// For each step, its position among the rounds of the loops that `is_counted` picks.
    pub fn positions(&self, is_counted: &dyn Fn(usize) -> bool) -> Vec<u32> {
        let mut weights = [0; LEVELS];
        let mut weight = 1;
        for (level, count) in self.grid().into_iter().enumerate() {
            if is_counted(level) {
                weights[level] = weight;
                weight *= count as i64;
            }
        }
        let positions = self.weighted(weights);
        positions.iter().map(|&position| position as u32).collect()
    }

    /// For each step, how often the loops from `level` outwards have advanced.
    pub fn rounds(&self, level: usize) -> Vec<u32> {
        self.positions(&|other| other >= level)
    }

    /// Each step's address in the first buffer. All must be below `end`.
    pub fn addresses(&self, end: usize) -> Result<Vec<u32>, GraphError> {
        self.placed(self.weighted(self.strides), end)
    }

    /// Each step's address in the buffer that is current then. All must be below `end`.
    pub fn flipped(&self, end: usize) -> Result<Vec<u32>, GraphError> {
        let mut offsets = self.weighted(self.strides);
        if self.flip_size != 0 {
            for (offset, round) in offsets.iter_mut().zip(self.rounds(self.flip_level)) {
                *offset += i64::from(round % 2 * self.flip_size);
            }
        }
        self.placed(offsets, end)
    }

    fn placed(&self, offsets: Vec<i64>, end: usize) -> Result<Vec<u32>, GraphError> {
        let base = i64::from(self.base);
        let allowed = -base..end as i64 - base;
        ensure!(
            offsets.iter().all(|offset| allowed.contains(offset)),
            "it addresses memory that the chip does not have"
        );
        Ok(offsets
            .iter()
            .map(|offset| (base + offset) as u32)
            .collect())
    }
}

/// Extra steps before each round of a walk. They carry a layer's biases, or skip input that belongs
/// to another tile.
#[derive(Debug, Clone, Copy)]
pub struct Prologue {
    level: usize,
    first: usize,
    count: usize,
    last: usize,
}

/// A walk with its prologue.
pub struct Extended {
    pub addresses: Vec<u32>,
    /// Where each of the walk's own steps went.
    pub places: Vec<u32>,
}

impl Prologue {
    pub(super) fn read(bits: Bits, at: usize, loops: usize) -> Option<Prologue> {
        let level_bits = level_bits(loops);
        let first_at = at + 1 + level_bits;
        bits.flag(at).then(|| Prologue {
            level: bits.index(at + 1, level_bits),
            first: bits.index(first_at, 16),
            count: bits.count(first_at + 16, 16),
            last: bits.index(first_at + 32, 16),
        })
    }

    /// A bound on the steps that it adds to `walk`.
    pub fn steps(self, walk: &Walk) -> usize {
        let rounds: usize = walk.grid().iter().skip(self.level + 1).product();
        rounds.saturating_mul(self.count).min(MAX_STEPS)
    }

    /// Inserts the steps of `prologue` among the `addresses` of `walk`. All must be below `end`.
    pub fn extend(
        prologue: Option<Prologue>,
        walk: &Walk,
        addresses: Vec<u32>,
        end: usize,
    ) -> Result<Extended, GraphError> {
        let Some(prologue) = prologue else {
            let places = (0..addresses.len() as u32).collect();
            return Ok(Extended { addresses, places });
        };
        let span = (prologue.last + 1).saturating_sub(prologue.first);
        let period = match walk.flip_size {
            0 => span.max(prologue.count),
            _ => prologue.count,
        };
        let mut extended = Extended {
            addresses: Vec::new(),
            places: Vec::new(),
        };
        let mut extra = 0;
        for (address, round) in addresses.into_iter().zip(walk.rounds(prologue.level + 1)) {
            while extra / prologue.count <= round as usize {
                let address = prologue.first + extra % period;
                ensure!(address < end, "its prologue leaves the chip's memory");
                ensure!(extra < MAX_STEPS, "its prologue has over {MAX_STEPS} steps");
                extended.addresses.push(address as u32);
                extra += 1;
            }
            extended.places.push(extended.addresses.len() as u32);
            extended.addresses.push(address);
        }
        Ok(extended)
    }
}
