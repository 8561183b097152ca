//! What every instruction set's proof type offers, whatever is in the lanes.

use crate::isa::Cpu;

/// The most lanes that any `Simd` has.
pub const MAX_LANES: usize = 16;

/// An instruction set. A value proves that the CPU has it.
pub trait Simd: Copy + Send + Sync {
    /// The number of 32-bit lanes in a vector.
    const LANES: usize;

    /// Calls `work`, which must be `#[inline(always)]`, in a function of its own that is compiled
    /// for this instruction set.
    ///
    /// # Safety
    /// The CPU must have the instruction set.
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R;

    /// Like [`enter`](Self::enter), with the proof at hand.
    #[inline(always)]
    fn vectorize<R>(self, work: impl FnOnce() -> R) -> R {
        // SAFETY: `self` proves that the CPU has the instruction set.
        unsafe { Self::enter(work) }
    }

    /// Looks up the leading whole vectors of `input`, or else of `output` itself, and returns the
    /// bytes done. `cpu` says which extensions it may use.
    fn look_up(
        self,
        _cpu: Cpu,
        _table: &[u8; 256],
        _input: Option<&[u8]>,
        _output: &mut [u8],
    ) -> usize {
        0
    }
}

/// Applies `convert` to the leading whole vectors of `input`, or else of `output` itself, and
/// returns the bytes done.
#[inline(always)]
pub fn map_vectors<const N: usize>(
    input: Option<&[u8]>,
    output: &mut [u8],
    convert: impl Fn([u8; N]) -> [u8; N],
) -> usize {
    let vectors = output.as_chunks_mut().0;
    let mut done = 0;
    match input {
        Some(input) => {
            for (to, from) in vectors.iter_mut().zip(input.as_chunks().0) {
                *to = convert(*from);
                done += N;
            }
        }
        None => {
            for vector in vectors {
                *vector = convert(*vector);
                done += N;
            }
        }
    }
    done
}
