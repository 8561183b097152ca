//! The tables that say which loops, with which tiles, each instruction set uses.

use std::ops::RangeInclusive;

use super::{
    pairwise::{self, Formula},
    peak,
    row::{Row, row},
    simd::{Dot, Format, Simd},
    stage::{Staging, stage},
    tile::{Sweep, sweep},
    winograd::loops::{InputTile, OutputTile, Products, gather, multiply, spread},
};
use crate::{Cpu, Isa, Multiplier};

/// The loops of one [`Dot`].
#[derive(Debug)]
pub struct Kernel {
    pub format: Format,
    pub vectors: Vectors,
    /// For blocks of one vector, two vectors and so on.
    pub sweeps: &'static [unsafe fn(&Sweep)],
    /// For one pixel of a dense layer.
    pub row: Option<unsafe fn(&Row)>,
    pub stage: unsafe fn(&Staging, *mut u8),
}

/// The loops of Winograd's method, for a [`Dot`] of 16-bit numbers.
#[derive(Debug)]
pub struct Transforms {
    pub format: Format,
    /// What transforming a vector of a tile's inputs or sums costs, in steps.
    pub mixing_steps: usize,
    pub stage: unsafe fn(&Staging, *mut u8),
    pub spread: unsafe fn(&InputTile),
    /// These two are for blocks of one vector, two vectors and so on.
    pub multiply: &'static [unsafe fn(&Products)],
    pub gather: &'static [unsafe fn(&OutputTile)],
}

/// What packing needs to know of a [`Simd`].
#[derive(Debug)]
pub struct Vectors {
    pub lanes: usize,
    pub exponents: RangeInclusive<i32>,
    pub exact_reach: fn(i32) -> i64,
    pub factor_vectors: usize,
    pub write_factor: fn(Multiplier, usize, &mut [i32]),
}

/// The kernels of an instruction set. Holding a reference proves that the CPU has it.
#[derive(Debug)]
pub struct Kernels {
    pub dense: Kernel,
    /// For few pixels, where reading the weights takes longer than multiplying by them.
    pub few_pixels: Option<Kernel>,
    /// For runs of inputs too short to fill the steps of `dense`.
    pub shallow: Option<Kernel>,
    pub depthwise: Kernel,
    /// None where 16-bit products are so much slower than 8-bit ones that it would gain nothing.
    pub winograd: Option<Transforms>,
    pub pairwise: unsafe fn(&Formula, &[u8], &[u8], &mut [u8]),
    pub peak: unsafe fn() -> f64,
}

/// A [`Kernel`] with the given tiles of pixels by vectors.
macro_rules! kernel {
    ($dot:ty: $($rows:literal x $vectors:literal),+) => {
        Kernel::new::<$dot>(&[$(sweep::<$dot, $rows, $vectors>),+])
    };
}

/// [`Transforms`] with the given numbers of tiles by vectors.
macro_rules! transforms {
    ($dot:ty, $mixing_steps:literal: $($rows:literal x $vectors:literal),+) => {
        Some(Transforms {
            format: <$dot>::FORMAT,
            mixing_steps: $mixing_steps,
            stage: stage::<$dot>,
            spread: spread::<<$dot as Dot>::Simd>,
            multiply: &[$(multiply::<$dot, $rows, $vectors>),+],
            gather: &[$(gather::<<$dot as Dot>::Simd, $vectors>),+],
        })
    };
}

impl Kernel {
    const fn new<D: Dot>(sweeps: &'static [unsafe fn(&Sweep)]) -> Kernel {
        let vectors = Vectors {
            lanes: D::Simd::LANES,
            exponents: D::Simd::EXPONENTS,
            exact_reach: D::Simd::exact_reach,
            factor_vectors: D::Simd::FACTOR_VECTORS,
            write_factor: D::Simd::write_factor,
        };
        let row = if D::FORMAT.depthwise {
            None
        } else {
            Some(row::<D> as unsafe fn(&Row))
        };
        Kernel {
            format: D::FORMAT,
            vectors,
            sweeps,
            row,
            stage: stage::<D>,
        }
    }
}

impl Kernels {
    /// `D` is the product of `dense`.
    const fn new<D: Dot>(dense: Kernel, depthwise: Kernel) -> Kernels {
        let (pairwise, peak) = (pairwise::run::<D::Simd>, peak::trial::<D>);
        Kernels {
            dense,
            few_pixels: None,
            shallow: None,
            depthwise,
            winograd: None,
            pairwise,
            peak,
        }
    }

    /// The kernels for `cpu`, or none if it uses the plain ones.
    pub fn of(cpu: Cpu) -> Option<&'static Kernels> {
        match cpu.isa() {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => Some(&x86::AVX2),
            #[cfg(target_arch = "x86_64")]
            Isa::AvxVnni => Some(&x86::AVX_VNNI),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => Some(&x86::AVX512),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512Vnni => Some(&x86::AVX512_VNNI),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon => Some(&arm::NEON),
            #[cfg(target_arch = "aarch64")]
            Isa::Dotprod => Some(&arm::DOTPROD),
            #[cfg(target_arch = "aarch64")]
            Isa::I8mm => Some(&arm::I8MM),
            _ => None,
        }
    }

    /// Every table that can run here, with a name for it.
    #[cfg(test)]
    pub fn runnable() -> Vec<(String, &'static Kernels)> {
        use super::simd::arrays::Plain;
        static ARRAYS: [Kernels; 3] = [
            Kernels::new::<Plain<16, 0>>(
                kernel!(Plain<16, 0>: 8 x 1, 8 x 2, 8 x 3, 6 x 4),
                kernel!(Plain<16, 1>: 8 x 1, 8 x 2, 8 x 3, 6 x 4),
            ),
            Kernels::new::<Plain<8, 2>>(
                kernel!(Plain<8, 2>: 8 x 1, 6 x 2),
                kernel!(Plain<8, 3>: 8 x 1, 6 x 2),
            ),
            Kernels {
                winograd: transforms!(Plain<4, 4>, 100: 4 x 1, 4 x 2, 4 x 3),
                ..Kernels::new::<Plain<4, 4>>(
                    kernel!(Plain<4, 4>: 4 x 1, 4 x 2),
                    kernel!(Plain<4, 5>: 4 x 1, 4 x 2),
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
            Cpu::available().filter_map(|cpu| Some((cpu.isa().to_string(), Kernels::of(cpu)?)));
        #[cfg(target_arch = "x86_64")]
        let real = real.chain(
            Cpu::new(Isa::Avx512Vnni).map(|_| ("avxvnni as avx512".into(), &x86::AVX_VNNI_AS_EVEX)),
        );
        real.chain(arrays).collect()
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::{
        super::simd::{avx2, avx2::Pairs, avx512},
        *,
    };

    pub static AVX2: Kernels = Kernels {
        few_pixels: Some(kernel!(Pairs<false, 1>: 2 x 1, 2 x 2, 2 x 3, 2 x 4)),
        winograd: transforms!(Pairs<false, 2>, 240: 8 x 1, 6 x 2),
        ..Kernels::new::<Pairs<false, 2>>(
            kernel!(Pairs<false, 2>: 8 x 1, 6 x 2),
            kernel!(Pairs<true, 2>: 8 x 1, 6 x 2),
        )
    };

    pub static AVX_VNNI: Kernels = avx_vnni::<false>();
    #[cfg(test)]
    pub static AVX_VNNI_AS_EVEX: Kernels = avx_vnni::<true>();

    const fn avx_vnni<const EVEX: bool>() -> Kernels {
        use avx2::Quads;
        Kernels {
            few_pixels: Some(kernel!(Quads<false, EVEX>: 2 x 1, 2 x 2, 2 x 3, 2 x 4)),
            winograd: transforms!(avx2::SummedPairs<EVEX>, 400: 8 x 1, 6 x 2),
            ..Kernels::new::<Quads<false, EVEX>>(
                kernel!(Quads<false, EVEX>: 8 x 1, 6 x 2),
                kernel!(Quads<true, EVEX>: 8 x 1, 6 x 2),
            )
        }
    }

    pub static AVX512: Kernels = Kernels {
        few_pixels: Some(kernel!(avx512::Pairs<false, 1>: 2 x 1, 2 x 2, 2 x 3, 2 x 4)),
        winograd: transforms!(avx512::Pairs<false, 2>, 240: 8 x 1, 8 x 2, 8 x 3, 6 x 4),
        ..Kernels::new::<avx512::Pairs<false, 2>>(
            kernel!(avx512::Pairs<false, 2>: 8 x 1, 8 x 2, 8 x 3, 6 x 4),
            kernel!(avx512::Pairs<true, 2>: 8 x 1, 8 x 2, 8 x 3, 6 x 4),
        )
    };

    pub static AVX512_VNNI: Kernels = Kernels {
        winograd: transforms!(avx512::SummedPairs, 280: 8 x 1, 8 x 2, 8 x 3, 6 x 4),
        ..Kernels::new::<avx512::Quads<false>>(
            kernel!(avx512::Quads<false>: 8 x 1, 8 x 2, 8 x 3, 6 x 4),
            kernel!(avx512::Quads<true>: 8 x 1, 8 x 2, 8 x 3, 6 x 4),
        )
    };
}

#[cfg(target_arch = "aarch64")]
mod arm {
    use super::{
        super::simd::neon::{Matrices, Quads, Widening, WideningLanes},
        *,
    };

    pub static NEON: Kernels = Kernels {
        few_pixels: Some(kernel!(Widening<1>: 2 x 1, 2 x 2, 2 x 3, 2 x 4)),
        winograd: transforms!(Widening<2>, 100: 8 x 1, 8 x 2, 6 x 3, 4 x 4),
        ..Kernels::new::<Widening<2>>(
            kernel!(Widening<2>: 8 x 1, 8 x 2, 6 x 3, 4 x 4),
            kernel!(WideningLanes: 8 x 1, 8 x 2, 4 x 3, 4 x 4),
        )
    };

    const DENSE_QUADS: Kernel = kernel!(Quads<false>: 8 x 1, 8 x 2, 6 x 3, 5 x 4);
    const DEPTHWISE_QUADS: Kernel = kernel!(Quads<true>: 8 x 1, 8 x 2, 4 x 3, 4 x 4);

    pub static DOTPROD: Kernels = Kernels::new::<Quads<false>>(DENSE_QUADS, DEPTHWISE_QUADS);

    pub static I8MM: Kernels = Kernels {
        few_pixels: Some(DENSE_QUADS),
        shallow: Some(DENSE_QUADS),
        ..Kernels::new::<Matrices>(
            kernel!(Matrices: 8 x 1, 8 x 2, 8 x 3, 6 x 4),
            DEPTHWISE_QUADS,
        )
    };
}
