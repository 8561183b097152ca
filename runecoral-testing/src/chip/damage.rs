//! Damages the sample programs, and holds what still runs to the reference executor.

use std::time::{Duration, Instant};

use runecoral::ops::Options;
use runecoral_edgetpu::emulator::{Program, run_reference};
use runecoral_kernels::{Cpu, ThreadPool, interrupt::Interrupt};

use super::samples;
use crate::exercise::tight_limits;

/// The custom options of the sample that the first byte of `script` picks. Every further four
/// bytes are one edit: its kind, its place and a value.
pub fn edited(script: &[u8]) -> Vec<u8> {
    let (&choice, edits) = script.split_first().unwrap_or((&0, &[]));
    let (_, sample) = samples::ALL[usize::from(choice) % samples::ALL.len()];
    let mut program = sample().program;
    let mut to_package = Vec::new();
    for &[kind, low, high, value] in edits.as_chunks().0 {
        let place = usize::from(u16::from_le_bytes([low, high]));
        let code = program.code();
        let at = place % code.len();
        match kind % 8 {
            0..=2 => code[at] ^= 1 << (value % 8),
            3 | 4 => code[at] ^= value,
            5 => code[at] = 0,
            6 => {
                let start = at / 16 * 16;
                let end = start + 16 * usize::from(value % 32);
                code.extend_from_within(start..end.min(code.len()));
            }
            _ => to_package.push((place, value)),
        }
    }
    let mut package = program.package();
    for (place, value) in to_package {
        let at = place % package.len();
        package[at] ^= value;
    }
    Options::new().with("4", &package[..]).to_flexbuffer()
}

/// Prepares and runs a program, or says why it is refused.
///
/// # Panics
/// If its outputs are not those of the reference executor.
pub fn check(custom_options: &[u8]) -> Result<(), String> {
    let limits = tight_limits();
    let cpus: Vec<Cpu> = Cpu::available().collect();
    let choice = custom_options.iter().fold(0, |all, byte| all ^ byte);
    let cpu = cpus[usize::from(choice) % cpus.len()];
    let interrupt = Interrupt {
        cancelled: None,
        deadline: Some(Instant::now() + Duration::from_secs(1)),
    };
    let outcome = interrupt.watch(|| {
        let program = Program::prepare(custom_options, cpu, &limits)?;
        let inputs = program
            .input_bytes()
            .map(|bytes| samples::noise(choice, bytes));
        let inputs: Vec<Vec<u8>> = inputs.collect();
        let inputs: Vec<&[u8]> = inputs.iter().map(Vec::as_slice).collect();
        let outputs = program.infer(&inputs, &ThreadPool::new(1).unwrap())?;
        let expected = run_reference(custom_options, &inputs, &limits)?;
        assert_eq!(outputs, expected, "on {}", cpu.isa());
        Ok(())
    });
    outcome.map_err(|error: runecoral::ops::OpError| error.to_string())
}
