//! The fields of an instruction.

/// A little-endian string of bits, with zeros past its end.
#[derive(Clone, Copy)]
pub struct Bits<'a>(pub &'a [u8]);

impl Bits<'_> {
    /// `width` is at most 32.
    pub fn unsigned(self, at: usize, width: usize) -> u32 {
        let bytes = self.0.iter().skip(at / 8).take(5);
        let window = bytes.rfold(0u64, |window, &byte| window << 8 | u64::from(byte));
        (window >> (at % 8) & ((1 << width) - 1)) as u32
    }

    pub fn index(self, at: usize, width: usize) -> usize {
        self.unsigned(at, width) as usize
    }

    /// Counts are stored minus one.
    pub fn count(self, at: usize, width: usize) -> usize {
        self.index(at, width) + 1
    }

    pub fn signed(self, at: usize, width: usize) -> i32 {
        let unused = 32 - width;
        (self.unsigned(at, width) << unused) as i32 >> unused
    }

    pub fn real(self, at: usize) -> f32 {
        f32::from_bits(self.unsigned(at, 32))
    }

    pub fn flag(self, at: usize) -> bool {
        self.unsigned(at, 1) == 1
    }

    /// For a field of any width.
    pub fn is_zero(self, at: usize, width: usize) -> bool {
        let mut starts = (0..width).step_by(32);
        starts.all(|start| self.unsigned(at + start, (width - start).min(32)) == 0)
    }
}
