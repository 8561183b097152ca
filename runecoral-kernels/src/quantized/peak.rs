//! How fast one core can multiply and add 8-bit numbers at all.

use crate::isa::Cpu;
use crate::quantized::microkernel::peak::scalar_trial;
use crate::quantized::microkernel::sets::KernelSet;

/// Measures the multiply-adds per second of one thread whose operands are all in the nearest cache.
/// Takes some milliseconds.
pub fn peak_rate(cpu: Cpu) -> f64 {
    let trial = || match KernelSet::of(cpu) {
        // SAFETY: a kernel set proves that the CPU has its instructions.
        Some(kernels) => unsafe { (kernels.peak)() },
        None => scalar_trial(),
    };
    (0..20).map(|_| trial()).fold(0.0, f64::max)
}
