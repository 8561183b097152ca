//! Looking bytes up in a table of 256.

use crate::{Cpu, Isa};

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
    #[allow(unused_unsafe, reason = "other architectures have no vector version")]
    // SAFETY: a `Cpu` proves its instruction set, and VBMI is detected here.
    let done = unsafe {
        match cpu.isa() {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512Vnni if is_x86_feature_detected!("avx512vbmi") => {
                x86::permute(table, input, output)
            }
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 | Isa::Avx512Vnni => x86::permute_pairs(table, input, output),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 | Isa::AvxVnni => x86::shuffle(table, input, output),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon | Isa::Dotprod | Isa::I8mm => arm::look_up(table, input, output),
            _ => 0,
        }
    };
    in_vectors(
        input.map(|input| &input[done..]),
        &mut output[done..],
        |[byte]| [table[usize::from(byte)]],
    );
}

/// Applies `convert` to whole vectors, and returns the bytes done.
#[inline(always)]
fn in_vectors<const N: usize>(
    input: Option<&[u8]>,
    output: &mut [u8],
    convert: impl Fn([u8; N]) -> [u8; N],
) -> usize {
    let (vectors, mut done) = (output.as_chunks_mut().0, 0);
    match input {
        Some(input) => {
            for (to, from) in vectors.iter_mut().zip(input.as_chunks().0) {
                (*to, done) = (convert(*from), done + N);
            }
        }
        None => {
            for vector in vectors {
                (*vector, done) = (convert(*vector), done + N);
            }
        }
    }
    done
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::{arch::x86_64::*, array::from_fn};

    use bytemuck::cast;

    use super::in_vectors;

    #[target_feature(enable = "avx512f,avx512bw,avx512vbmi")]
    pub fn permute(table: &[u8; 256], input: Option<&[u8]>, output: &mut [u8]) -> usize {
        let [a, b, c, d]: [__m512i; 4] = cast(*table);
        in_vectors::<64>(input, output, |bytes| {
            let bytes = cast(bytes);
            let (low, high) = (
                _mm512_permutex2var_epi8(a, bytes, b),
                _mm512_permutex2var_epi8(c, bytes, d),
            );
            cast(_mm512_mask_blend_epi8(
                _mm512_movepi8_mask(bytes),
                low,
                high,
            ))
        })
    }

    /// Fetches the pair of entries that holds each result, and then the right half of it.
    #[target_feature(enable = "avx512f,avx512bw")]
    pub fn permute_pairs(table: &[u8; 256], input: Option<&[u8]>, output: &mut [u8]) -> usize {
        let [a, b, c, d]: [__m512i; 4] = cast(*table);
        in_vectors::<32>(input, output, |bytes| {
            let words = _mm512_cvtepu8_epi16(cast(bytes));
            let (index, has) = (_mm512_srli_epi16::<1>(words), |bit| {
                _mm512_test_epi16_mask(words, _mm512_set1_epi16(bit))
            });
            let (low, high) = (
                _mm512_permutex2var_epi16(a, index, b),
                _mm512_permutex2var_epi16(c, index, d),
            );
            let pairs = _mm512_mask_blend_epi16(has(128), low, high);
            cast(_mm512_cvtepi16_epi8(_mm512_mask_srli_epi16::<8>(
                pairs,
                has(1),
                pairs,
            )))
        })
    }

    /// A shuffle gives zero for a negative index. So while an index counts down by 16, it gathers
    /// all the rows of its half up to its own, and those are stored as differences.
    #[target_feature(enable = "avx2")]
    pub fn shuffle(table: &[u8; 256], input: Option<&[u8]>, output: &mut [u8]) -> usize {
        let rows = cast::<_, [__m128i; 16]>(*table).map(|row| _mm256_broadcastsi128_si256(row));
        let rows: [_; 16] = from_fn(|at| {
            if at % 8 == 0 {
                rows[at]
            } else {
                _mm256_xor_si256(rows[at], rows[at - 1])
            }
        });
        in_vectors::<32>(input, output, |bytes| {
            let mut index = _mm256_and_si256(cast(bytes), _mm256_set1_epi8(127));
            let (mut low, mut high) = (_mm256_setzero_si256(), _mm256_setzero_si256());
            for at in 0..8 {
                low = _mm256_xor_si256(low, _mm256_shuffle_epi8(rows[at], index));
                high = _mm256_xor_si256(high, _mm256_shuffle_epi8(rows[at + 8], index));
                index = _mm256_sub_epi8(index, _mm256_set1_epi8(16));
            }
            cast(_mm256_blendv_epi8(low, high, cast(bytes)))
        })
    }
}

#[cfg(target_arch = "aarch64")]
mod arm {
    use std::arch::aarch64::*;

    use bytemuck::cast;

    #[target_feature(enable = "neon")]
    pub fn look_up(table: &[u8; 256], input: Option<&[u8]>, output: &mut [u8]) -> usize {
        let quarters: [uint8x16x4_t; 4] = cast(*table);
        super::in_vectors::<16>(input, output, |bytes| {
            let (mut index, mut result) = (cast(bytes), vqtbl4q_u8(quarters[0], cast(bytes)));
            for &quarter in &quarters[1..] {
                index = vsubq_u8(index, vdupq_n_u8(64));
                result = vqtbx4q_u8(result, quarter, index);
            }
            cast(result)
        })
    }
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
