//! The tables that say which loops, with which tiles, each instruction set uses.

use std::ops::RangeInclusive;

use crate::isa::Cpu;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use crate::isa::Isa;
use crate::multiplier::Multiplier;
use crate::quantized::microkernel::binary::{BinaryParams, binary};
use crate::quantized::microkernel::gemv::{GemvArgs, gemv};
use crate::quantized::microkernel::igemm::{IgemmArgs, igemm};
use crate::quantized::microkernel::peak::multiply_add_rate;
use crate::quantized::microkernel::rescale::is_symmetric;
use crate::quantized::microkernel::stage::{Staging, stage};
use crate::quantized::microkernel::winograd::{
    InputTile, OutputTile, Products, multiply, transform_input_tile, transform_output_tile,
};
use crate::simd::dispatch::Backend;
use crate::simd::dot::{Dot, Format};
use crate::simd::int::{Clamp, IntSimd};
use crate::simd::proof::Simd;

/// The loops of one [`Dot`]. Only a [`KernelSet`] hands one out, so holding it proves that the CPU
/// has its instructions.
#[derive(Debug)]
pub struct MicroKernel {
    pub format: Format,
    pub vectors: VectorInfo,
    /// For blocks of one vector, two vectors and so on.
    pub igemms: &'static [unsafe fn(&IgemmArgs)],
    /// For one pixel of a dense layer.
    pub gemv: Option<unsafe fn(&GemvArgs)>,
    pub stage: unsafe fn(&Staging, *mut u8),
    _sealed: Sealed,
}

/// Keeps other modules from making up a table, which safe code would then trust.
#[derive(Debug)]
struct Sealed;

/// The loops of Winograd's method, for a [`Dot`] of 16-bit numbers.
#[derive(Debug)]
pub struct WinogradKernel {
    pub format: Format,
    /// What transforming a vector of a tile's inputs or sums costs, in steps.
    pub transform_steps: usize,
    /// What a step of the set's dense kernel costs, in steps.
    pub dense_step: f64,
    pub stage: unsafe fn(&Staging, *mut u8),
    pub input_transform: unsafe fn(&InputTile),
    /// These two are for blocks of one vector, two vectors and so on.
    pub multiply: &'static [unsafe fn(&Products)],
    pub output_transform: &'static [unsafe fn(&OutputTile)],
}

/// What packing needs to know of an [`IntSimd`].
#[derive(Debug)]
pub struct VectorInfo {
    pub lanes: usize,
    pub exponents: RangeInclusive<i32>,
    pub exact_sum_bound: fn(i32) -> i64,
    pub factor_vectors: usize,
    pub fuses: bool,
    pub write_factor: fn(Multiplier, usize, &mut [i32]),
}

impl VectorInfo {
    /// The magnitude of sums below which [`IntSimd::rescale`] is exact for `multiplier`.
    pub fn sum_bound(&self, multiplier: Multiplier, clamp: &Clamp) -> i64 {
        let exponent = multiplier.exponent;
        if !self.exponents.contains(&exponent) {
            return 0;
        }
        // It may round the magnitude of a negative sum.
        if !clamp.rectifies() && !is_symmetric(multiplier) {
            return 0;
        }
        if exponent <= 0 {
            (self.exact_sum_bound)(exponent)
        } else {
            (1 << 30) >> exponent
        }
    }
}

/// The kernels of an instruction set. Holding a reference proves that the CPU has it.
#[derive(Debug)]
pub struct KernelSet {
    pub dense: MicroKernel,
    /// For few pixels, where reading the weights takes longer than multiplying by them.
    pub few_pixels: Option<MicroKernel>,
    /// For runs of inputs too short to fill the steps of `dense`.
    pub shallow: Option<MicroKernel>,
    pub depthwise: MicroKernel,
    /// None where 16-bit products are so much slower than 8-bit ones that it would gain nothing.
    pub winograd: Option<WinogradKernel>,
    pub binary: unsafe fn(&BinaryParams, &[u8], &[u8], &mut [u8]),
    pub peak: unsafe fn() -> f64,
    _sealed: Sealed,
}

/// A [`MicroKernel`] with the given tiles of pixels by vectors.
macro_rules! kernel {
    ($dot:ty: $($rows:literal x $vectors:literal),+) => {
        MicroKernel::new::<$dot>(&[$(igemm::<$dot, $rows, $vectors>),+])
    };
}

/// [`WinogradKernel`] with the given numbers of tiles by vectors.
macro_rules! winograd {
    ($dot:ty, $transform_steps:literal: $($tiles:tt)+) => {
        winograd!($dot, $transform_steps, 1.0: $($tiles)+)
    };
    ($dot:ty, $transform_steps:literal, $dense_step:tt:
     $($rows:literal x $vectors:literal),+) => {
        Some(WinogradKernel {
            format: <$dot>::FORMAT,
            transform_steps: $transform_steps,
            dense_step: $dense_step,
            stage: stage::<$dot>,
            input_transform: transform_input_tile::<<$dot as Dot>::Simd>,
            multiply: &[$(multiply::<$dot, $rows, $vectors>),+],
            output_transform: &[$(transform_output_tile::<<$dot as Dot>::Simd, $vectors>),+],
        })
    };
}

impl MicroKernel {
    const fn new<D: Dot>(igemms: &'static [unsafe fn(&IgemmArgs)]) -> MicroKernel {
        let vectors = VectorInfo {
            lanes: D::Simd::LANES,
            exponents: D::Simd::EXPONENTS,
            exact_sum_bound: D::Simd::exact_sum_bound,
            factor_vectors: D::Simd::FACTOR_VECTORS,
            fuses: D::Simd::FUSES,
            write_factor: D::Simd::write_factor,
        };
        let gemv = if D::FORMAT.depthwise {
            None
        } else {
            Some(gemv::<D> as unsafe fn(&GemvArgs))
        };
        MicroKernel {
            format: D::FORMAT,
            vectors,
            igemms,
            gemv,
            stage: stage::<D>,
            _sealed: Sealed,
        }
    }
}

impl KernelSet {
    /// `D` is the product of `dense`.
    const fn new<D: Dot>(dense: MicroKernel, depthwise: MicroKernel) -> KernelSet {
        let binary = binary::<D::Simd>;
        let peak = multiply_add_rate::<D>;
        KernelSet {
            dense,
            few_pixels: None,
            shallow: None,
            depthwise,
            winograd: None,
            binary,
            peak,
            _sealed: Sealed,
        }
    }

    /// The kernels for `cpu`, or none if it uses the plain ones.
    pub fn of(cpu: Cpu) -> Option<&'static KernelSet> {
        match Backend::of(cpu) {
            Backend::Reference(_) => None,
            #[cfg(any(test, not(target_arch = "aarch64")))]
            Backend::Portable(_) => Some(&portable::PORTABLE),
            #[cfg(target_arch = "x86_64")]
            Backend::Avx2(_) if cpu.isa() == Isa::AvxVnni => Some(&x86::AVX_VNNI),
            #[cfg(target_arch = "x86_64")]
            Backend::Avx2(_) => Some(&x86::AVX2),
            #[cfg(target_arch = "x86_64")]
            Backend::Avx512(_) if cpu.isa() == Isa::Avx512Vnni => Some(&x86::AVX512_VNNI),
            #[cfg(target_arch = "x86_64")]
            Backend::Avx512(_) => Some(&x86::AVX512),
            #[cfg(target_arch = "aarch64")]
            Backend::Neon(_) => Some(arm::of(cpu.isa(), crate::arm_core::is_in_order())),
        }
    }

    /// Every table that can run here, with a name for it.
    #[cfg(test)]
    pub fn runnable() -> Vec<(String, &'static KernelSet)> {
        use crate::quantized::microkernel::unrolled::{grouped, sliding};
        use crate::simd::emulated::EmulatedDot;
        static ARRAYS: [KernelSet; 4] = [
            KernelSet::new::<EmulatedDot<4, 6>>(
                MicroKernel::new::<EmulatedDot<4, 6>>(&[
                    grouped::<EmulatedDot<4, 6>, 4, 1, 2>,
                    grouped::<EmulatedDot<4, 6>, 4, 2, 4>,
                ]),
                MicroKernel::new::<EmulatedDot<4, 7>>(&[
                    igemm::<EmulatedDot<4, 7>, 4, 1>,
                    sliding::<EmulatedDot<4, 7>, 4, 2, 9>,
                ]),
            ),
            KernelSet::new::<EmulatedDot<16, 0>>(
                kernel!(EmulatedDot<16, 0>: 8 x 1, 8 x 2, 8 x 3, 6 x 4),
                kernel!(EmulatedDot<16, 1>: 8 x 1, 8 x 2, 8 x 3, 6 x 4),
            ),
            KernelSet::new::<EmulatedDot<8, 2>>(
                kernel!(EmulatedDot<8, 2>: 8 x 1, 6 x 2),
                kernel!(EmulatedDot<8, 3>: 8 x 1, 6 x 2),
            ),
            KernelSet {
                winograd: winograd!(EmulatedDot<4, 4>, 100: 4 x 1, 4 x 2, 4 x 3),
                ..KernelSet::new::<EmulatedDot<4, 4>>(
                    kernel!(EmulatedDot<4, 4>: 4 x 1, 4 x 2),
                    kernel!(EmulatedDot<4, 5>: 4 x 1, 4 x 2),
                )
            },
        ];
        let arrays = ARRAYS.iter().map(|kernels| {
            (
                format!("arrays of {}", kernels.dense.vectors.lanes),
                kernels,
            )
        });
        let real =
            Cpu::available().filter_map(|cpu| Some((cpu.isa().to_string(), KernelSet::of(cpu)?)));
        #[cfg(target_arch = "x86_64")]
        let real = real.chain(
            Cpu::new(Isa::Avx512Vnni).map(|_| ("avxvnni as avx512".into(), &x86::AVX_VNNI_AS_EVEX)),
        );
        #[cfg(target_arch = "aarch64")]
        let real = real.chain([Isa::Neon, Isa::Dotprod].into_iter().filter_map(|isa| {
            Cpu::new(isa).ok()?;
            let other = arm::of(isa, !crate::arm_core::is_in_order());
            Some((format!("{isa}, for other cores"), other))
        }));
        real.chain(arrays).collect()
    }
}

#[cfg(any(test, not(target_arch = "aarch64")))]
mod portable {
    use super::*;
    use crate::simd::arrays;

    type Dense = arrays::Products<false, false>;

    /// Blocks of four vectors keep their headers small beside the weights.
    pub static PORTABLE: KernelSet = KernelSet {
        winograd: winograd!(arrays::Products<false, true>, 60: 2 x 1),
        ..KernelSet::new::<Dense>(
            kernel!(Dense: 2 x 1, 2 x 2, 2 x 3, 2 x 4),
            kernel!(arrays::Products<true, false>: 2 x 1),
        )
    };
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::*;
    use crate::simd::avx2::{self, Vpmaddwd};
    use crate::simd::avx512;

    pub static AVX2: KernelSet = KernelSet {
        few_pixels: Some(kernel!(Vpmaddwd<false, 1>: 2 x 1, 2 x 2, 2 x 3, 2 x 4)),
        winograd: winograd!(Vpmaddwd<false, 2>, 240: 8 x 1, 6 x 2),
        ..KernelSet::new::<Vpmaddwd<false, 2>>(
            kernel!(Vpmaddwd<false, 2>: 8 x 1, 6 x 2),
            kernel!(Vpmaddwd<true, 2>: 8 x 1, 6 x 2),
        )
    };

    pub static AVX_VNNI: KernelSet = avx_vnni::<false>();
    #[cfg(test)]
    pub static AVX_VNNI_AS_EVEX: KernelSet = avx_vnni::<true>();

    const fn avx_vnni<const EVEX: bool>() -> KernelSet {
        use avx2::Vpdpbusd;
        KernelSet {
            few_pixels: Some(kernel!(Vpdpbusd<false, EVEX>: 2 x 1, 2 x 2, 2 x 3, 2 x 4)),
            winograd: winograd!(avx2::Vpdpwssd<EVEX>, 400: 8 x 1, 6 x 2),
            ..KernelSet::new::<Vpdpbusd<false, EVEX>>(
                kernel!(Vpdpbusd<false, EVEX>: 8 x 1, 6 x 2),
                kernel!(Vpdpbusd<true, EVEX>: 8 x 1, 6 x 2),
            )
        }
    }

    pub static AVX512: KernelSet = KernelSet {
        few_pixels: Some(kernel!(avx512::Vpmaddwd<false, 1>: 2 x 1, 2 x 2, 2 x 3, 2 x 4)),
        winograd: winograd!(avx512::Vpmaddwd<false, 2>, 240: 8 x 1, 8 x 2, 8 x 3, 6 x 4),
        ..KernelSet::new::<avx512::Vpmaddwd<false, 2>>(
            kernel!(avx512::Vpmaddwd<false, 2>: 8 x 1, 8 x 2, 8 x 3, 6 x 4),
            kernel!(avx512::Vpmaddwd<true, 2>: 8 x 1, 8 x 2, 8 x 3, 6 x 4),
        )
    };

    pub static AVX512_VNNI: KernelSet = KernelSet {
        winograd: winograd!(avx512::Vpdpwssd, 280: 8 x 1, 8 x 2, 8 x 3, 6 x 4),
        ..KernelSet::new::<avx512::Vpdpbusd<false>>(
            kernel!(avx512::Vpdpbusd<false>: 8 x 1, 8 x 2, 8 x 3, 6 x 4),
            kernel!(avx512::Vpdpbusd<true>: 8 x 1, 8 x 2, 8 x 3, 6 x 4),
        )
    };
}

#[cfg(target_arch = "aarch64")]
mod arm {
    use super::*;
    use crate::quantized::microkernel::unrolled::{grouped, sliding};
    use crate::simd::neon::sdot::{Sdot, Smmla};
    use crate::simd::neon::smlal::Smlal;
    use crate::simd::neon::smull::{Smull, SmullLanewise};

    const DENSE_SMULL: MicroKernel = MicroKernel::new::<Smull>(&[
        igemm::<Smull, 4, 1>,
        grouped::<Smull, 4, 2, 1>,
        igemm::<Smull, 4, 3>,
        grouped::<Smull, 4, 4, 1>,
    ]);
    const DEPTHWISE_SMULL: MicroKernel = MicroKernel::new::<SmullLanewise>(&[
        igemm::<SmullLanewise, 4, 1>,
        igemm::<SmullLanewise, 4, 2>,
        igemm::<SmullLanewise, 4, 3>,
        sliding::<SmullLanewise, 4, 4, 9>,
    ]);

    /// One pipe multiplies bytes while the other widens their products.
    pub static NEON: KernelSet = KernelSet {
        winograd: winograd(0.5),
        ..KernelSet::new::<Smull>(DENSE_SMULL, DEPTHWISE_SMULL)
    };

    /// One pipe does both, which takes back nearly all that bytes save.
    pub static NEON_IN_ORDER: KernelSet = KernelSet {
        winograd: winograd(0.9),
        ..KernelSet::new::<Smull>(unfused(DENSE_SMULL), unfused(DEPTHWISE_SMULL))
    };

    const fn winograd(dense_step: f64) -> Option<WinogradKernel> {
        winograd!(Smlal, 60, dense_step: 8 x 1, 8 x 2, 6 x 3, 4 x 4)
    }

    /// An in-order core cannot hide the loads and the latency of a fused requantization.
    const fn unfused(mut kernel: MicroKernel) -> MicroKernel {
        kernel.vectors.fuses = false;
        kernel
    }

    const DENSE_SDOT: MicroKernel = MicroKernel::new::<Sdot<false>>(&[
        igemm::<Sdot<false>, 8, 1>,
        grouped::<Sdot<false>, 8, 2, 2>,
        igemm::<Sdot<false>, 6, 3>,
        grouped::<Sdot<false>, 4, 4, 4>,
    ]);
    const DEPTHWISE_SDOT: MicroKernel = MicroKernel::new::<Sdot<true>>(&[
        igemm::<Sdot<true>, 4, 1>,
        igemm::<Sdot<true>, 4, 2>,
        igemm::<Sdot<true>, 4, 3>,
        sliding::<Sdot<true>, 4, 4, 3>,
    ]);

    pub static DOTPROD: KernelSet = KernelSet::new::<Sdot<false>>(DENSE_SDOT, DEPTHWISE_SDOT);

    pub static DOTPROD_IN_ORDER: KernelSet =
        KernelSet::new::<Sdot<false>>(unfused(DENSE_SDOT), unfused(DEPTHWISE_SDOT));

    pub fn of(isa: Isa, is_in_order: bool) -> &'static KernelSet {
        match (isa, is_in_order) {
            (Isa::I8mm, _) => &I8MM,
            (Isa::Dotprod, false) => &DOTPROD,
            (Isa::Dotprod, true) => &DOTPROD_IN_ORDER,
            (_, false) => &NEON,
            (_, true) => &NEON_IN_ORDER,
        }
    }

    pub static I8MM: KernelSet = KernelSet {
        few_pixels: Some(DENSE_SDOT),
        shallow: Some(DENSE_SDOT),
        ..KernelSet::new::<Smmla>(kernel!(Smmla: 8 x 1, 8 x 2, 8 x 3, 6 x 4), DEPTHWISE_SDOT)
    };
}
