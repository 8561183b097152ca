//! What is not understood is an error at load that names it.

use std::time::Duration;

use runecoral::{Error, Limits};
use runecoral_testing::{
    chip::{
        assembler::{Assembler, diagonal},
        instruction::*,
        samples::{self, RESULTS, begin, word_by_word},
    },
    heap,
};

use crate::on_cpu;

/// A program that copies 16 bytes, with `change` just before it does.
fn copying(change: impl FnOnce(&mut Assembler)) -> Assembler {
    let mut program = begin(16, 16);
    program.load_rows(&diagonal(&[1; 4], 0), 1, 0);
    change(&mut program);
    program.push(word_by_word(4));
    program.send("y", 0..16, 1, RESULTS);
    program
}

fn with(instruction: Instruction) -> Assembler {
    copying(|program| program.push(instruction))
}

#[track_caller]
fn assert_refused(program: Assembler, phrase: &str) {
    let error = on_cpu().load(&program.model()).unwrap_err();
    let message = error.to_string();
    assert!(matches!(error, Error::NoTwin { .. }), "{message}");
    assert!(message.contains(phrase), "{message}");
    assert!(message.contains("twin, the uncompiled model, would do"));
}

#[test]
fn unknown_opcodes_and_fields_are_named() {
    on_cpu().load(&copying(|_| ()).model()).unwrap();
    assert_refused(with(Instruction::new(0x30)), "opcode 0x30 at word");
    assert_refused(with(word_by_word(4).flag(1848)), "bits 1848:1");
    assert_refused(with(Instruction::scalar(0x1F, 1, 1, 1)), "operation 0x1f");
    assert_refused(with(Instruction::on(SPLINE, 1).flag(1566)), "spline mode 1");
}

#[test]
fn no_output_comes_from_unwritten_memory() {
    let mut program = begin(16, 16);
    program.send("y", 0..16, 1, 8);
    assert_refused(
        program,
        "byte 8 of its output y comes from memory that was never",
    );

    let mut without_weights = begin(16, 16);
    without_weights.push(word_by_word(4));
    without_weights.send("y", 0..16, 1, RESULTS);
    assert_refused(without_weights, "never written");
}

#[test]
fn every_queue_is_drained() {
    let unread = copying(|program| program.feed("x", 0..16, 2));
    assert_refused(unread, "unread on the ring");
    let unreceived = Instruction::on(EAST, 1).dma(60, 0, &[(1, 2)]);
    assert_refused(with(unreceived), "unread on the mesh");
    let unsent = copying(|program| program.open_output("y", 0..8));
    assert_refused(unsent, "unfinished");
}

#[test]
fn every_wait_is_satisfied() {
    const FROM_NORTH: usize = 3;
    let starved = Instruction::on(CONSUMER, 2).dma(60, 0, &[(1, 1)]);
    assert_refused(with(starved), "waits for packets from the ring");
    let watcher = word_by_word(4).watching(1578, 3, FROM_NORTH);
    assert_refused(with(watcher), "a counter that nothing advances");
}

#[test]
fn addresses_stay_inside_the_chip() {
    let outside = word_by_word(4).outputs((1 << 18) - 8, &[(4, 4)]);
    assert_refused(with(outside), "memory that the chip does not have");
    let off_the_grid = Instruction::on(WEST, 1).dma(60, 0, &[(1, 2)]);
    assert_refused(with(off_the_grid), "off the grid");
}

#[test]
fn control_flow_may_not_depend_on_the_input() {
    const EQUAL: usize = 0x09;
    let program = copying(|program| {
        program.produce(1, 0, 8);
        program.push(Instruction::new(OUTFEED).walk(12, 15, 0, &[(1, 2)]));
        program.push(Instruction::new(SCALAR).with(12, 2, 1).with(14, 5, 3));
        program.push(Instruction::scalar(EQUAL, 0, 3, 0));
    });
    assert_refused(program, "depends on data");
}

#[test]
fn a_one_sided_spline_that_is_not_tanh_is_not_guessed_at() {
    assert_refused(samples::tanh(100.0).program, "one-sided spline");
}

#[test]
fn limits_stop_endless_and_huge_programs() {
    const WEIGHTS_READ: usize = 1;
    let load = |program: Assembler, change: fn(&mut Limits)| {
        let mut limits = Limits::default();
        change(&mut limits);
        let outcome = on_cpu().limits(limits).load(&program.model());
        outcome.unwrap_err().to_string()
    };
    let endless = || with(Instruction::new(BRANCH));
    let message = load(endless(), |limits| limits.loop_iterations = 1000);
    assert!(message.contains("Limits::loop_iterations"), "{message}");
    let message = load(endless(), |limits| {
        limits.loop_iterations = usize::MAX;
        limits.planning_time = Duration::from_millis(50);
    });
    assert!(message.contains("Limits::planning_time"), "{message}");
    let huge = Instruction::tensor(MULTIPLY_ADD, 1, &[2000, 2000]);
    let far = Instruction::on(EAST, 0xFFFF)
        .dma(265, 0xFFF0, &[(1, 2)])
        .flag(727);
    let queue = Instruction::on(CONSUMER, 1).dma(60, 0, &[(0, 2000), (0, 2000)]);
    let long = word_by_word(4).inputs(0, &[(0, 2000), (0, 2000)]);
    for greedy in [huge, far, long, queue.watching(339, 2, WEIGHTS_READ)] {
        let (message, usage) =
            heap::measure(|| load(with(greedy), |limits| limits.tensor_bytes = 8 << 20));
        assert!(usage.peak < 16 << 20, "{}", usage.peak);
        assert!(message.contains("Limits::tensor_bytes"), "{message}");
    }
}
