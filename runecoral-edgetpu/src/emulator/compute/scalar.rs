//! The scalar core's arithmetic, which some softmaxes use.

/// An operation on 32-bit words.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Function {
    Add,
    Subtract,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    ShiftRightSigned,
    Equal,
    NotEqual,
    Greater,
    Less,
    GreaterOrEqual,
    AddReal,
    SubtractReal,
    MultiplyReal,
    MaximumReal,
    MinimumReal,
    Move,
    ToReal,
    ToInteger,
    Reciprocal,
    Exp2,
}

impl Function {
    pub fn is_comparison(self) -> bool {
        use Function::{Equal, Greater, GreaterOrEqual, Less, NotEqual};
        matches!(self, Equal | NotEqual | Greater | Less | GreaterOrEqual)
    }

    /// Whether it reads only its right operand.
    pub fn is_unary(self) -> bool {
        use Function::{Exp2, Move, Reciprocal, ToInteger, ToReal};
        matches!(self, Move | ToReal | ToInteger | Reciprocal | Exp2)
    }

    #[inline]
    pub fn apply(self, left: u32, right: u32) -> u32 {
        let x = f32::from_bits(left);
        let y = f32::from_bits(right);
        match self {
            Function::Add => left.wrapping_add(right),
            Function::Subtract => left.wrapping_sub(right),
            Function::And => left & right,
            Function::Or => left | right,
            Function::Xor => left ^ right,
            Function::ShiftLeft => left.wrapping_shl(right),
            Function::ShiftRight => left.wrapping_shr(right),
            Function::ShiftRightSigned => (left as i32).wrapping_shr(right) as u32,
            Function::Equal => (left == right).into(),
            Function::NotEqual => (left != right).into(),
            Function::Greater => (left as i32 > right as i32).into(),
            Function::Less => ((left as i32) < right as i32).into(),
            Function::GreaterOrEqual => (left as i32 >= right as i32).into(),
            Function::AddReal => (x + y).to_bits(),
            Function::SubtractReal => (x - y).to_bits(),
            Function::MultiplyReal => (x * y).to_bits(),
            Function::MaximumReal if y > x => right,
            Function::MinimumReal if y < x => right,
            Function::MaximumReal | Function::MinimumReal => left,
            Function::Move => right,
            Function::ToReal => (right as i32 as f32).to_bits(),
            Function::ToInteger => y.round_ties_even() as i64 as u32,
            Function::Reciprocal => y.recip().to_bits(),
            // The wider function leaves no room for one system's library to round otherwise.
            Function::Exp2 => (f64::from(y).exp2() as f32).to_bits(),
        }
    }
}

/// Straight-line code. Each entry yields one word.
#[derive(Debug, Default)]
pub struct Tape {
    pub entries: Vec<Entry>,
    /// The number of words that it reads from elsewhere.
    pub inputs: u32,
}

#[derive(Debug, Clone, Copy)]
pub struct Entry {
    pub function: Function,
    pub operands: [Source; 2],
}

#[derive(Debug, Clone, Copy)]
pub enum Source {
    Constant(u32),
    /// A word of the tape's inputs.
    Input(u32),
    /// The word of an earlier entry.
    Entry(u32),
}

impl Tape {
    pub fn run(&self, inputs: &[u8], output: &mut [u8]) {
        let inputs = inputs.as_chunks().0;
        let words = output.as_chunks_mut().0;
        for (index, entry) in self.entries.iter().enumerate() {
            let read = |source: Source| match source {
                Source::Constant(value) => value,
                Source::Input(index) => u32::from_le_bytes(inputs[index as usize]),
                Source::Entry(index) => u32::from_le_bytes(words[index as usize]),
            };
            let [left, right] = entry.operands;
            words[index] = entry.function.apply(read(left), read(right)).to_le_bytes();
        }
    }
}
