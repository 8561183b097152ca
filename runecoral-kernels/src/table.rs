//! Looking bytes up in a table of 256.

use crate::isa::Cpu;
use crate::simd::dispatch::dispatch;
use crate::simd::proof::{Simd, map_vectors};

/// Sets each byte of `output` to `table` at the same byte of `input`. It stops at the end of the
/// shorter.
pub fn look_up(cpu: Cpu, table: &[u8; 256], input: &[u8], output: &mut [u8]) {
    convert(cpu, table, Some(input), output);
}

/// Replaces each byte by its entry in `table`.
pub fn look_up_in_place(cpu: Cpu, table: &[u8; 256], bytes: &mut [u8]) {
    convert(cpu, table, None, bytes);
}

/// Without an `input`, the output is its own.
fn convert(cpu: Cpu, table: &[u8; 256], input: Option<&[u8]>, output: &mut [u8]) {
    let done = dispatch!(cpu, |simd| simd.look_up(cpu, table, input, output));
    let input = input.map(|input| &input[done..]);
    map_vectors(input, &mut output[done..], |[byte]| {
        [table[usize::from(byte)]]
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_finds_its_entry_at_every_length() {
        let table = std::array::from_fn(|index| (index * index / 3 + 41 * index) as u8);
        let input: Vec<u8> = (0..400).map(|index| (index * 77) as u8).collect();
        let expected: Vec<u8> = input.iter().map(|&byte| table[usize::from(byte)]).collect();
        for (cpu, len) in Cpu::available().flat_map(|cpu| (0..400).map(move |len| (cpu, len))) {
            let mut output = vec![0; len];
            look_up(cpu, &table, &input[..len], &mut output);
            assert_eq!(output, expected[..len], "{cpu:?}");
            output.copy_from_slice(&input[..len]);
            look_up_in_place(cpu, &table, &mut output);
            assert_eq!(output, expected[..len], "{cpu:?}, in place");
        }
    }
}
