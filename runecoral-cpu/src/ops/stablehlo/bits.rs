//! Random bits from a state that is an input and an output: a key, then a counter.

use runecoral_model::tensor::{
    ElementType::{Int32, Int64, UInt32, UInt64},
    random::Philox,
};

use crate::{
    error::OpResult,
    operator::{Kernel, Node},
};

/// The Threefry 2×32-20 generator of Salmon and others.
fn threefry(key: u64, counter: u64) -> [u32; 2] {
    const ROTATIONS: [[u32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let halves = |word: u64| [word as u32, (word >> 32) as u32];
    let [low, high] = halves(key);
    let [mut a, mut b] = halves(counter);
    let keys = [low, high, low ^ high ^ 0x1BD1_1BDA];
    for round in 0..=5 {
        a = a.wrapping_add(keys[round % 3]);
        b = b
            .wrapping_add(keys[(round + 1) % 3])
            .wrapping_add(round as u32);
        for &rotation in ROTATIONS[round % 2].iter().filter(|_| round < 5) {
            a = a.wrapping_add(b);
            b = b.rotate_left(rotation) ^ a;
        }
    }
    [a, b]
}

pub(super) fn generate(node: &mut Node) -> OpResult<Kernel> {
    let is_philox = match node.option("algorithm")? {
        0 | 1 => true,
        2 => false,
        other => return Err(unsupported!("the algorithm {other}")),
    };
    let state = node.input(0)?.of_type(UInt64)?;
    ensure!(
        state.shape() == [2] || (is_philox && state.shape() == [3]),
        "{state} is not a state of its algorithm"
    );
    ensure!(node.output_count() == 2, "it should have two outputs");
    node.output(0)?.of_type(UInt64)?;
    node.output(1)?.of_types(&[Int32, UInt32, Int64, UInt64])?;
    node.set_output_shape(0, state.shape())?;
    Ok(Kernel::new(move |run| {
        let state = run.inputs.get::<u64>(0)?;
        // Only the low half of Philox's counter counts. A short state has the key for the high
        // half.
        let key = state[0];
        let mut counter = state[1];
        let high = u128::from(*state.get(2).unwrap_or(&state[0])) << 64;
        let block_len = if is_philox { 16 } else { 8 };
        for block in run.outputs.bytes(1)?.chunks_mut(block_len) {
            let words = if is_philox {
                Philox {
                    key,
                    counter: high | u128::from(counter),
                }
                .block()
            } else {
                bytemuck::cast([threefry(key, counter), [0; 2]])
            };
            block.copy_from_slice(&bytemuck::bytes_of(&words)[..block.len()]);
            counter = counter.wrapping_add(1);
        }
        let next = run.outputs.get::<u64>(0)?;
        next.copy_from_slice(state);
        next[1] = counter;
        Ok(())
    }))
}
