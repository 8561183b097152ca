//! From a [`Cpu`] to the code for its vectors.

use crate::isa::{Cpu, Isa};
#[cfg(target_arch = "aarch64")]
use crate::simd::neon::Neon;
use crate::simd::portable::Portable;
use crate::simd::proof::Simd;
#[cfg(target_arch = "x86_64")]
use crate::simd::{avx2::Avx2, avx512::Avx512};

/// The vectors of a [`Cpu`], with the proof that it has them.
#[derive(Clone, Copy)]
pub enum Backend {
    /// The reference kernels.
    Reference(Portable),
    /// The tiled kernels, on the same arrays.
    #[cfg(any(test, not(target_arch = "aarch64")))]
    Portable(Portable),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512),
    #[cfg(target_arch = "aarch64")]
    Neon(Neon),
}

impl Backend {
    /// The only maker of proofs.
    #[inline]
    pub fn of(cpu: Cpu) -> Backend {
        match cpu.isa() {
            #[cfg(any(test, not(target_arch = "aarch64")))]
            Isa::Portable => Backend::Portable(Portable),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 | Isa::AvxVnni => Backend::Avx2(Avx2(())),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 | Isa::Avx512Vnni => Backend::Avx512(Avx512(())),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon | Isa::Dotprod | Isa::I8mm => Backend::Neon(Neon(())),
            _ => Backend::Reference(Portable),
        }
    }
}

/// Evaluates `|simd| body` with the proof for a [`Cpu`], compiled once for each [`Backend`]. The
/// body calls [`Simd::vectorize`] where it needs the instructions. A last closure takes the place
/// of the body for the reference kernels.
macro_rules! dispatch {
    ($cpu:expr, |$simd:ident| $body:expr $(,)?) => {
        $crate::simd::dispatch::dispatch!($cpu, |$simd| $body, |$simd| $body)
    };
    ($cpu:expr, |$simd:ident| $body:expr, |$portable:pat_param| $fallback:expr $(,)?) => {
        match $crate::simd::dispatch::Backend::of($cpu) {
            $crate::simd::dispatch::Backend::Reference($portable) => $fallback,
            #[cfg(any(test, not(target_arch = "aarch64")))]
            $crate::simd::dispatch::Backend::Portable($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::dispatch::Backend::Avx2($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::dispatch::Backend::Avx512($simd) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::simd::dispatch::Backend::Neon($simd) => $body,
        }
    };
}
pub(crate) use dispatch;

/// Compiles ordinary code once for each vector width and runs the version for `cpu`, so that the
/// compiler can vectorise its loops. Write `vectorize(cpu, #[inline(always)] || ...)`.
///
/// On x86-64 each use costs three optimised copies of `work`, so keep all but the hot loop outside.
#[inline]
pub fn vectorize<R>(cpu: Cpu, work: impl FnOnce() -> R) -> R {
    // Ordinary code for this target already has the only vectors that there are.
    if const {
        cfg!(any(
            not(any(target_arch = "x86_64", target_arch = "aarch64")),
            target_feature = "neon"
        ))
    } {
        return Portable.vectorize(work);
    }
    dispatch!(cpu, |simd| simd.vectorize(work))
}

/// Like [`vectorize`], with vectors of at most 256 bits. That saves a copy of code that is seldom
/// run, or gains nothing from wider ones.
#[inline]
pub fn vectorize_narrow<R>(cpu: Cpu, work: impl FnOnce() -> R) -> R {
    match Backend::of(cpu.narrowed()) {
        #[cfg(target_arch = "x86_64")]
        Backend::Avx2(simd) => simd.vectorize(work),
        _ => Portable.vectorize(work),
    }
}

/// The number of 32-bit lanes in the vectors of `cpu`.
#[inline]
pub fn lanes(cpu: Cpu) -> usize {
    fn lanes_of<S: Simd>(_: S) -> usize {
        S::LANES
    }
    dispatch!(cpu, |simd| lanes_of(simd))
}

/// `cpu`, or its AVX2 where 512-bit vectors would waste too many lanes on rows of `channels`.
#[inline]
pub fn for_channels(cpu: Cpu, channels: usize) -> Cpu {
    let few = if splits_wide_vectors() { 40 } else { 8 };
    let ends_half_empty = channels.div_ceil(8) % 2 == 1;
    if channels <= few && ends_half_empty {
        cpu.narrowed()
    } else {
        cpu
    }
}

/// Zen 4, the only CPU with AVX-512 and SSE4a but no AVX-VNNI, does a 512-bit operation as two
/// halves.
#[inline]
fn splits_wide_vectors() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("sse4a") && !is_x86_feature_detected!("avxvnni");
    #[cfg(not(target_arch = "x86_64"))]
    false
}
