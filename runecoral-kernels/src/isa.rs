//! Instruction sets, and proof that this CPU has one.

use std::{fmt, str::FromStr};

/// An instruction set that kernels are written for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isa {
    /// The plain reference kernels, which run anywhere.
    Scalar,
    /// The tiled kernels on plain arrays, for CPUs that have none of the sets below.
    Portable,
    /// x86-64 with AVX2 and FMA.
    Avx2,
    /// AVX2 with 256-bit integer dot products.
    AvxVnni,
    /// AVX-512 F, BW, DQ and VL.
    Avx512,
    /// AVX-512 with integer dot products.
    Avx512Vnni,
    /// Any 64-bit Arm CPU.
    Neon,
    /// 64-bit Arm with `sdot`.
    Dotprod,
    /// 64-bit Arm with `smmla`.
    I8mm,
}

impl Isa {
    /// Slowest first within each architecture.
    const ALL: [Isa; 9] = [
        Isa::Scalar,
        Isa::Portable,
        Isa::Avx2,
        Isa::AvxVnni,
        Isa::Avx512,
        Isa::Avx512Vnni,
        Isa::Neon,
        Isa::Dotprod,
        Isa::I8mm,
    ];

    /// The instruction sets that this CPU has, slowest first.
    pub fn available() -> impl Iterator<Item = Isa> {
        Isa::ALL.into_iter().filter(|&isa| match isa {
            Isa::Scalar => true,
            Isa::Portable => cfg!(any(test, not(target_arch = "aarch64"))),
            _ => detected(isa),
        })
    }

    fn name(self) -> &'static str {
        match self {
            Isa::Scalar => "scalar",
            Isa::Portable => "portable",
            Isa::Avx2 => "avx2",
            Isa::AvxVnni => "avxvnni",
            Isa::Avx512 => "avx512",
            Isa::Avx512Vnni => "avx512vnni",
            Isa::Neon => "neon",
            Isa::Dotprod => "dotprod",
            Isa::I8mm => "i8mm",
        }
    }
}

#[cfg(target_arch = "x86_64")]
fn detected(isa: Isa) -> bool {
    use std::arch::is_x86_feature_detected as has;
    match isa {
        Isa::Avx2 => has!("avx2") && has!("fma"),
        Isa::AvxVnni => detected(Isa::Avx2) && has!("avxvnni"),
        Isa::Avx512 => {
            detected(Isa::Avx2)
                && has!("avx512f")
                && has!("avx512bw")
                && has!("avx512dq")
                && has!("avx512vl")
        }
        Isa::Avx512Vnni => detected(Isa::Avx512) && has!("avx512vnni"),
        _ => false,
    }
}

#[cfg(target_arch = "aarch64")]
fn detected(isa: Isa) -> bool {
    use std::arch::is_aarch64_feature_detected as has;
    match isa {
        Isa::Neon => has!("neon"),
        Isa::Dotprod => has!("neon") && has!("dotprod"),
        Isa::I8mm => detected(Isa::Dotprod) && has!("i8mm"),
        _ => false,
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn detected(_: Isa) -> bool {
    false
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Isa {
    type Err = IsaError;

    fn from_str(name: &str) -> Result<Self, IsaError> {
        Isa::ALL
            .into_iter()
            .find(|isa| isa.name() == name)
            .ok_or_else(|| IsaError::Unknown(name.to_owned()))
    }
}

/// Why an instruction set cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum IsaError {
    /// No instruction set has this name.
    #[error("{0:?} is not an instruction set; the names are {names}", names = list(Isa::ALL))]
    Unknown(String),
    /// This CPU lacks the instruction set.
    #[error(
        "this CPU lacks the instruction set {0}; it has {names}",
        names = list(Isa::available())
    )]
    Missing(Isa),
}

fn list(sets: impl IntoIterator<Item = Isa>) -> String {
    sets.into_iter()
        .map(Isa::name)
        .collect::<Vec<_>>()
        .join(", ")
}

/// An instruction set that this CPU is known to have. Only detection makes one, so kernels that
/// take it are safe.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Cpu(Isa);

impl Cpu {
    /// The plain reference kernels.
    pub const SCALAR: Cpu = Cpu(Isa::Scalar);

    /// Checks that this CPU has `isa`.
    pub fn new(isa: Isa) -> Result<Cpu, IsaError> {
        Cpu::available()
            .find(|cpu| cpu.0 == isa)
            .ok_or(IsaError::Missing(isa))
    }

    /// Every choice that this CPU offers, slowest first.
    pub fn available() -> impl Iterator<Item = Cpu> {
        Isa::available().map(Cpu)
    }

    /// The fastest choice.
    pub fn best() -> Cpu {
        Cpu::available().last().unwrap_or(Cpu::SCALAR)
    }

    /// This choice, but AVX2 in place of AVX-512.
    #[inline]
    pub(crate) fn narrowed(self) -> Cpu {
        if matches!(self.0, Isa::Avx512 | Isa::Avx512Vnni) {
            Cpu(Isa::Avx2)
        } else {
            self
        }
    }

    /// The instruction set.
    #[inline]
    pub fn isa(self) -> Isa {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_round_trip() {
        for isa in Isa::ALL {
            assert_eq!(isa.to_string().parse(), Ok(isa));
        }
        assert!(
            "sse"
                .parse::<Isa>()
                .unwrap_err()
                .to_string()
                .contains("scalar, portable, avx2")
        );
    }

    #[test]
    fn another_architectures_set_is_refused() {
        let foreign = if cfg!(target_arch = "aarch64") {
            Isa::Avx2
        } else {
            Isa::Neon
        };
        assert_eq!(Cpu::new(foreign), Err(IsaError::Missing(foreign)));
    }
}
