//! The instruction set that is used unless the application chooses one.

use std::env;

use runecoral_kernels::{Cpu, IsaError};

/// The one that `RUNECORAL_ISA` names, or else the fastest.
pub fn default_cpu() -> Result<Cpu, IsaError> {
    match env::var_os("RUNECORAL_ISA").filter(|name| !name.is_empty()) {
        Some(name) => Cpu::new(name.to_string_lossy().parse()?),
        None => Ok(Cpu::best()),
    }
}
