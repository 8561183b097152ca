//! Encodes single instructions.

pub const MULTIPLY_ADD: usize = 0x01;
pub const MAXIMUM: usize = 0x02;
pub const SUM: usize = 0x03;
pub const RESIZE: usize = 0x05;
pub const PRODUCER: usize = 0x10;
pub const CONSUMER: usize = 0x11;
pub const TO_WIDE: usize = 0x13;
pub const TO_NARROW: usize = 0x14;
pub const WEST: usize = 0x16;
pub const EAST: usize = 0x18;
pub const SPLINE: usize = 0x19;
pub const FENCE: usize = 0x1A;
pub const SCALAR: usize = 0x20;
pub const HALT: usize = 0x21;
pub const BRANCH: usize = 0x22;
pub const LOOP: usize = 0x23;
pub const POP: usize = 0x25;
pub const INFEED: usize = 0x26;
pub const OUTFEED: usize = 0x27;

/// The scalar operation that copies its right operand.
pub const MOVE: usize = 0x0F;

/// A stride and a count for each loop, innermost first.
pub type Loops<'a> = &'a [(usize, usize)];

#[derive(Clone)]
pub struct Instruction(pub Vec<u8>);

impl Instruction {
    pub fn new(opcode: usize) -> Instruction {
        let words = match opcode {
            ..PRODUCER => 17,
            PRODUCER..TO_WIDE | INFEED => 4,
            TO_WIDE | TO_NARROW => 7,
            0x15..=EAST => 6,
            SPLINE => 13,
            POP | OUTFEED => 2,
            _ => 1,
        };
        Instruction(vec![0; 16 * words]).with(6, 6, opcode)
    }

    /// For the tiles in a mask.
    pub fn on(opcode: usize, tiles: usize) -> Instruction {
        Instruction::new(opcode).with(12, 16, tiles)
    }

    /// Sets a field to the low bits of `value`.
    pub fn with(mut self, at: usize, width: usize, value: usize) -> Instruction {
        for bit in 0..width {
            let byte = &mut self.0[(at + bit) / 8];
            let mask = 1 << ((at + bit) % 8);
            *byte = *byte & !mask | if value >> bit & 1 == 1 { mask } else { 0 };
        }
        self
    }

    pub fn flag(self, at: usize) -> Instruction {
        self.with(at, 1, 1)
    }

    pub fn real(self, at: usize, value: f32) -> Instruction {
        self.with(at, 32, value.to_bits() as usize)
    }

    /// A walk whose base and counts take `bits` each.
    pub fn walk(mut self, at: usize, bits: usize, base: usize, loops: Loops) -> Instruction {
        let mut rewind = 0;
        for (level, &(stride, count)) in loops.iter().enumerate() {
            let start = at + bits + level * (2 * bits + 1);
            self = self.with(start, bits + 1, stride.wrapping_sub(rewind));
            self = self.with(start + bits + 1, bits, count - 1);
            rewind += stride * (count - 1);
        }
        self.with(at, bits, base)
    }

    pub fn dma(self, at: usize, base: usize, loops: Loops) -> Instruction {
        self.walk(at + 2, 16, base, loops)
    }

    /// Sets the first watcher, which starts `at`. It waits for `counter` before the first step.
    pub fn watching(self, at: usize, level_bits: usize, counter: usize) -> Instruction {
        self.with(at, 5, counter)
            .with(at + 5 + level_bits, 16, 1)
            .flag(at + 37 + level_bits)
    }

    /// Waits for everything.
    pub fn barrier() -> Instruction {
        Instruction::on(FENCE, 0xFFFF)
            .with(44, 19, usize::MAX)
            .with(79, 10, usize::MAX)
    }

    /// `target = operation(left, constant)`
    pub fn scalar(operation: usize, target: usize, left: usize, constant: usize) -> Instruction {
        Instruction::new(SCALAR)
            .with(54, 5, operation)
            .flag(59)
            .with(60, 5, target)
            .with(65, 5, left)
            .with(70, 32, constant)
    }

    /// A bundle that stores `register` in the way numbered `kind`.
    pub fn store(kind: usize, operand: usize, register: usize) -> Instruction {
        Instruction::new(SCALAR)
            .with(31, 5, kind)
            .with(36, 12, operand)
            .with(49, 5, register)
    }

    /// A tensor operation with these loops, of which the first is summed. It has one group of four
    /// channels, and neither scales nor limits its results.
    pub fn tensor(opcode: usize, tiles: usize, counts: &[usize]) -> Instruction {
        let mut tensor = Instruction::on(opcode, tiles).flag(1844).flag(1845);
        for (level, count) in counts.iter().enumerate() {
            tensor = tensor.with(62 + 14 * level, 14, count - 1);
        }
        tensor.flag(1926).groups(7, 4).scale(1.0).limits(-1e9, 1e9)
    }

    pub fn inputs(self, byte: usize, loops: Loops) -> Instruction {
        self.walk(191, 18, byte, loops)
    }

    pub fn outputs(self, byte: usize, loops: Loops) -> Instruction {
        self.walk(574, 18, byte, loops)
    }

    /// Strides count four to a row.
    pub fn weights(self, row: usize, loops: Loops) -> Instruction {
        self.walk(957, 14, 4 * row, loops)
    }

    /// The loop at `level` counts groups of so many `channels`.
    pub fn groups(self, level: usize, channels: usize) -> Instruction {
        self.with(1923, 3, level)
            .with(1934, 6, channels - 1)
            .with(1940, 6, channels - 1)
    }

    pub fn one_multiplier(self) -> Instruction {
        self.with(1849, 4, 0b1110)
    }

    pub fn zero_points(self, input: u8, weight: u8, output: u8) -> Instruction {
        self.with(1870, 16, input.into())
            .with(1854, 16, weight.into())
            .with(2077, 16, output.into())
    }

    pub fn scale(self, scale: f32) -> Instruction {
        self.real(1949, scale)
    }

    pub fn limits(self, lower: f32, upper: f32) -> Instruction {
        self.real(2013, lower).real(1981, upper)
    }
}
