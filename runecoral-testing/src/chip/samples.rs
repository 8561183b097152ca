//! A small program for each kind of layer, with its answer worked out without the emulator.

use runecoral::ElementType;

use super::{
    assembler::{Assembler, NEXT_STATE, STATE, diagonal, row},
    instruction::{
        CONSUMER, EAST, Instruction, LOOP, MAXIMUM, MULTIPLY_ADD, OUTFEED, RESIZE, SCALAR, SPLINE,
        SUM, TO_WIDE, WEST,
    },
};
use crate::fixtures::device_bytes;

/// Where the samples keep their results, in narrow memory.
pub const RESULTS: usize = 8192;
/// The limit that the compiler puts on the input of a TANH.
pub const TANH_LIMIT: f32 = 6.8748;
const INPUT_ZERO: u8 = 120;
const WEIGHT_ZERO: u8 = 131;
const OUTPUT_ZERO: u8 = 100;

pub type Answer = dyn Fn(&[u8]) -> Vec<u8>;

/// A program from the input `x` to the output `y`.
pub struct Sample {
    pub program: Assembler,
    pub answer: Box<Answer>,
}

/// A name, and how to make the sample.
pub type Entry = (&'static str, fn() -> Sample);

pub const ALL: [Entry; 10] = [
    ("dense", || dense(6, 20, 72)),
    ("streamed", streamed),
    ("depthwise", depthwise),
    ("add", add),
    ("multiply", multiply),
    ("maximum", || pool(MAXIMUM)),
    ("average", || pool(SUM)),
    ("resize", resize),
    ("tanh", || tanh(128.0)),
    ("reciprocal", reciprocal),
];

pub fn noise(seed: u8, length: usize) -> Vec<u8> {
    device_bytes(&[&[seed]], length)
}

fn centred(value: u8, zero: u8) -> i32 {
    i32::from(value) - i32::from(zero)
}

fn requantize(sum: i32, scale: f32) -> u8 {
    ((sum as f32 * scale).round_ties_even() + f32::from(OUTPUT_ZERO)) as u8
}

/// Has tile 0 take all of `x` at address 0.
pub fn begin(input: usize, output: usize) -> Assembler {
    let mut program = Assembler::new(ElementType::UInt8);
    program.input("x", input);
    program.output("y", output);
    program.receive("x", 0..input, 1, 0);
    program
}

/// Sends all of `y` from tile 0.
fn end(
    mut program: Assembler,
    length: usize,
    answer: impl Fn(&[u8]) -> Vec<u8> + 'static,
) -> Sample {
    program.send("y", 0..length, 1, RESULTS);
    let answer = Box::new(answer);
    Sample { program, answer }
}

/// Multiplies so many words at address 0 by the weights in row 0.
pub fn word_by_word(words: usize) -> Instruction {
    Instruction::tensor(MULTIPLY_ADD, 1, &[1, words])
        .inputs(0, &[(4, words)])
        .weights(0, &[(0, words)])
        .outputs(RESULTS, &[(4, words)])
}

/// Four tiles each multiply so many `pixels` by one matrix, in groups of 24 channels.
pub fn dense(pixels: usize, depth: usize, channels: usize) -> Sample {
    const TILES: usize = 0b11_0011;
    const GROUP: usize = 24;
    let weights = noise(1, channels * depth);
    let biases: Vec<i32> = (0..channels as i32).map(|at| 900 - 31 * at).collect();
    let scales: Vec<f32> = (0..channels).map(|at| 0.5 + at as f32 / 64.0).collect();
    let mut rows = Vec::new();
    for group in weights.chunks(GROUP * depth) {
        for word in (0..depth).step_by(4) {
            let columns = group.chunks(depth).flat_map(|its| &its[word..word + 4]);
            rows.extend(row(&columns.copied().collect::<Vec<_>>()));
        }
    }
    let mut program = Assembler::new(ElementType::UInt8);
    program.input("x", 4 * pixels * depth);
    program.output("y", 4 * pixels * channels);
    let tiles = [1, 2, 16, 32].into_iter().enumerate();
    let share = |index: usize, width: usize| index * pixels * width..(index + 1) * pixels * width;
    for (index, tile) in tiles.clone() {
        program.receive("x", share(index, depth), tile, 0);
    }
    program.load_rows(&rows, TILES, 0);
    program.load_scaling(&scales, &biases, GROUP, TILES);
    let words = depth / 4;
    let groups = channels / GROUP;
    let product = Instruction::tensor(MULTIPLY_ADD, TILES, &[words, pixels, groups])
        .inputs(0, &[(4, words), (depth, pixels), (0, groups)])
        .weights(0, &[(4, words), (0, pixels), (depth, groups)])
        .outputs(
            RESULTS,
            &[(4, GROUP / 4), (channels, pixels), (GROUP, groups)],
        )
        .groups(2, GROUP)
        .zero_points(INPUT_ZERO, WEIGHT_ZERO, OUTPUT_ZERO)
        .scale(1.0 / 512.0);
    program.push(product.flag(2093).flag(2094));
    for (index, tile) in tiles {
        program.send("y", share(index, channels), tile, RESULTS);
    }
    let answer = Box::new(move |x: &[u8]| {
        let mut y = Vec::new();
        for pixel in x.chunks(depth) {
            for (channel, weights) in weights.chunks(depth).enumerate() {
                let pairs = pixel.iter().zip(weights);
                let terms = pairs.map(|(&x, &w)| centred(x, INPUT_ZERO) * centred(w, WEIGHT_ZERO));
                let sum = terms.sum::<i32>() + biases[channel];
                y.push(requantize(sum, scales[channel] / 512.0));
            }
        }
        y
    });
    Sample { program, answer }
}

/// Four sets of weights pass through one row, whose writer and reader watch each other.
fn streamed() -> Sample {
    const WEIGHTS_READ: usize = 1;
    const RING_A: usize = 14;
    let weights = noise(2, 16);
    let rows: Vec<u8> = weights.chunks(4).flat_map(|its| diagonal(its, 0)).collect();
    let mut program = begin(16, 16);
    program.push(Instruction::barrier());
    let product = word_by_word(4).zero_points(0, 0, OUTPUT_ZERO);
    program.push(product.scale(1.0 / 512.0).watching(1578, 3, RING_A));
    let consumer = Instruction::on(CONSUMER, 1).dma(60, 0, &[(0, 4)]);
    program.push(consumer.watching(339, 2, WEIGHTS_READ));
    program.feed_parameters(&rows, 1);
    end(program, 16, move |x| {
        let product = |(&x, &w)| requantize(centred(x, 0) * centred(w, 0), 1.0 / 512.0);
        x.iter().zip(&weights).map(product).collect()
    })
}

/// Three taps along a row that two tiles share. Borders and padding come over the mesh.
fn depthwise() -> Sample {
    const CHANNELS: usize = 40;
    const PIXELS: usize = 3;
    const HALF: usize = PIXELS * CHANNELS;
    const GROUPS: usize = CHANNELS / 4;
    let weights = noise(3, 3 * CHANNELS);
    let mut program = Assembler::new(ElementType::UInt8);
    program.input("x", 2 * HALF);
    program.output("y", 2 * HALF);
    program.receive("x", 0..HALF, 1, CHANNELS);
    program.receive("x", HALF..2 * HALF, 2, CHANNELS);
    let pixel = [(1, GROUPS)];
    let send = |way, tile, at: usize| Instruction::on(way, tile).dma(60, at * GROUPS, &pixel);
    let take = |way, tile, at: usize| Instruction::on(way, tile).dma(265, at * GROUPS, &pixel);
    let padding = usize::from(INPUT_ZERO) * 0x0101_0101;
    program.push(take(EAST, 2, 0));
    program.push(send(EAST, 1, PIXELS));
    program.push(send(WEST, 2, 1));
    program.push(take(WEST, 1, PIXELS + 1));
    program.push(take(EAST, 1, 0).flag(727).with(728, 32, padding));
    program.push(take(WEST, 2, PIXELS + 1).flag(727).with(728, 32, padding));
    let rows = weights.chunks(4).flat_map(|its| diagonal(its, WEIGHT_ZERO));
    program.load_rows(&rows.collect::<Vec<_>>(), 3, 0);
    let product = Instruction::tensor(MULTIPLY_ADD, 3, &[3, PIXELS, GROUPS])
        .inputs(0, &[(CHANNELS, 3), (CHANNELS, PIXELS), (4, GROUPS)])
        .weights(0, &[(CHANNELS, 3), (0, PIXELS), (4, GROUPS)])
        .outputs(RESULTS, &[(CHANNELS, PIXELS), (4, GROUPS)])
        .groups(2, 4)
        .zero_points(INPUT_ZERO, WEIGHT_ZERO, OUTPUT_ZERO);
    program.push(product.scale(1.0 / 128.0));
    program.send("y", 0..HALF, 1, RESULTS);
    program.send("y", HALF..2 * HALF, 2, RESULTS);
    let answer = Box::new(move |x: &[u8]| {
        let padded = [&[INPUT_ZERO; CHANNELS], x, &[INPUT_ZERO; CHANNELS]].concat();
        let term = |at: usize, tap: usize| {
            let weight = weights[tap * CHANNELS + at % CHANNELS];
            centred(padded[at + tap * CHANNELS], INPUT_ZERO) * centred(weight, WEIGHT_ZERO)
        };
        let value = |at| requantize((0..3).map(|tap| term(at, tap)).sum(), 1.0 / 128.0);
        (0..x.len()).map(value).collect()
    });
    Sample { program, answer }
}

/// `3a + 5b` of the words at address 0 and the ones after them.
fn weighted_sum(program: &mut Assembler, words: usize) -> Instruction {
    program.load_rows(&[diagonal(&[3; 4], 0), diagonal(&[5; 4], 0)].concat(), 1, 0);
    Instruction::tensor(MULTIPLY_ADD, 1, &[2, words])
        .inputs(0, &[(4 * words, 2), (4, words)])
        .weights(0, &[(4, 2), (0, words)])
        .outputs(RESULTS, &[(4, words)])
}

/// Of the two halves of the input. Its scale makes many exact halves.
fn add() -> Sample {
    let mut program = begin(160, 80);
    let sum = weighted_sum(&mut program, 20).zero_points(INPUT_ZERO, 0, OUTPUT_ZERO);
    program.push(sum.scale(0.25).limits(-50.0, 70.0));
    end(program, 80, |x| {
        let sum = |at: usize| 3 * centred(x[at], INPUT_ZERO) + 5 * centred(x[80 + at], INPUT_ZERO);
        let value = |at| requantize(sum(at), 0.25).clamp(50, 170);
        (0..80).map(value).collect()
    })
}

/// Of the two halves of the input. Each product gets a word, and a copy then packs them.
fn multiply() -> Sample {
    let mut program = begin(48, 24);
    let second = Instruction::on(TO_WIDE, 1).dma(60, 6, &[(1, 6)]);
    program.push(second.dma(335, 8, &[(1, 6)]));
    let product = Instruction::tensor(MULTIPLY_ADD, 1, &[1, 24])
        .inputs(0, &[(1, 24)])
        .weights(8, &[(1, 24)])
        .outputs(1024, &[(4, 24)])
        .zero_points(INPUT_ZERO, WEIGHT_ZERO, OUTPUT_ZERO);
    program.push(product.one_multiplier().scale(1.0 / 100.0));
    program.load_rows(&diagonal(&[1; 4], 0), 1, 0);
    let pack = Instruction::tensor(MULTIPLY_ADD, 1, &[4, 6])
        .inputs(1024, &[(4, 24)])
        .weights(0, &[(1, 4), (0, 6)])
        .outputs(RESULTS, &[(4, 6)]);
    program.push(pack.one_multiplier());
    end(program, 24, |x| {
        let product = |at: usize| centred(x[at], INPUT_ZERO) * centred(x[24 + at], WEIGHT_ZERO);
        (0..24).map(|at| requantize(product(at), 0.01)).collect()
    })
}

/// The largest, or the average, of every four pixels of 40 channels.
fn pool(opcode: usize) -> Sample {
    let mut program = begin(480, 120);
    let spread = Instruction::on(TO_WIDE, 1).dma(60, 0, &[(10, 4), (1, 10), (40, 3)]);
    program.push(spread.dma(335, 0, &[(1, 3)]).flag(799).with(801, 3, 2));
    let pool = Instruction::tensor(opcode, 1, &[4, 3])
        .weights(0, &[(1, 12)])
        .outputs(RESULTS, &[(4, 30)])
        .groups(7, 40);
    let scale = if opcode == SUM { 0.25 } else { 1.0 };
    program.push(pool.one_multiplier().scale(scale));
    end(program, 120, move |x| {
        let value = |at: usize| {
            let window = (0..4).map(|tap| u32::from(x[at / 40 * 160 + 40 * tap + at % 40]));
            match opcode {
                SUM => (window.sum::<u32>() as f32 / 4.0).round_ties_even() as u8,
                _ => window.max().unwrap() as u8,
            }
        };
        (0..120).map(value).collect()
    })
}

/// From 2 by 2 pixels of four channels, bilinearly, to 4 by 4 that are a quarter pixel apart.
fn resize() -> Sample {
    let mut program = begin(16, 64);
    let mut resize = Instruction::tensor(RESIZE, 1, &[2, 2, 4, 4])
        .flag(1927)
        .inputs(0, &[(4, 2), (8, 2), (0, 16)])
        .outputs(RESULTS, &[(4, 16)])
        .limits(0.0, 0.0)
        .scale(1.0 / 16384.0);
    for axis in 0..2 {
        resize = resize.with(1981 + 32 * axis, 3, 2 + axis);
        resize = resize.with(1992 + 32 * axis, 21, 32);
        resize = resize.with(2045 + 32 * axis, 16, 4 << axis);
    }
    program.push(resize);
    end(program, 64, |x| {
        let mix = |a: f32, b: f32, quarters: usize| a + (b - a) * quarters as f32 / 4.0;
        let value = |at: usize| {
            let corner = |index: usize| f32::from(x[4 * index + at % 4]);
            let top = mix(corner(0), corner(1), at / 4 % 4);
            let bottom = mix(corner(2), corner(3), at / 4 % 4);
            mix(top, bottom, at / 16).round_ties_even() as u8
        };
        (0..64).map(value).collect()
    })
}

/// A spline of the positive half of `height × tanh(x)`, from its Taylor series in each piece.
pub fn tanh_spline(height: f64) -> Instruction {
    const ENDS: [f64; 9] = [0.0, 0.3, 0.6, 1.0, 1.5, 2.2, 3.2, 4.8, 6.9];
    let mut spline = Instruction::on(SPLINE, 1);
    for (piece, ends) in ENDS.windows(2).enumerate() {
        let centre = ends[0].midpoint(ends[1]);
        let t = centre.tanh();
        let slope = 1.0 - t * t;
        let third = slope * (t * t - 1.0 / 3.0);
        let fourth = slope * t * (2.0 / 3.0 - t * t);
        let mut powers = [0.0; 5];
        for term in [fourth, third, -t * slope, slope, t] {
            // Multiplies by x − centre, and adds the term.
            let lower = [term, powers[0], powers[1], powers[2], powers[3]];
            powers = std::array::from_fn(|power| lower[power] - centre * powers[power]);
        }
        for (power, coefficient) in powers.into_iter().enumerate() {
            spline = spline.real(62 + 32 * (5 * piece + power), (height * coefficient) as f32);
        }
    }
    for (index, &end) in ENDS[1..8].iter().enumerate() {
        spline = spline.real(62 + 32 * (40 + index), end as f32);
    }
    spline
}

/// In the compiler's form, where only the limits tell that the operation applies the spline.
pub fn tanh(height: f64) -> Sample {
    let mut program = begin(256, 256);
    program.load_rows(&diagonal(&[1; 4], 0), 1, 0);
    program.push(tanh_spline(height));
    let tanh = word_by_word(64).zero_points(128, 0, 128).scale(0.0625);
    program.push(tanh.limits(-TANH_LIMIT, TANH_LIMIT));
    end(program, 256, move |x| {
        let value = |&x| (height * (f64::from(centred(x, 128)) / 16.0).tanh()).round() + 128.0;
        x.iter().map(|x| value(x) as u8).collect()
    })
}

/// A loop of the scalar core divides a million by the low byte of each word, plus one.
fn reciprocal() -> Sample {
    const TO_REAL: usize = 0x10;
    const TO_INTEGER: usize = 0x11;
    let mut program = begin(32, 32);
    program.produce(1, 0, 32);
    program.push(Instruction::new(OUTFEED).walk(12, 15, 0, &[(1, 8)]));
    program.open_output("y", 0..32);
    let unary = |operation| Instruction::scalar(operation, 3, 0, 3).with(59, 1, 0);
    let load_next = Instruction::new(SCALAR).with(12, 2, 3).with(19, 5, 2);
    let reciprocal = Instruction::new(SCALAR).with(102, 3, 2).with(105, 5, 3);
    let body = [
        load_next.with(14, 5, 3),
        Instruction::scalar(0x03, 3, 3, 0xFF),
        Instruction::scalar(0x01, 3, 3, 1),
        unary(TO_REAL),
        reciprocal.with(110, 5, 3),
        Instruction::scalar(0x14, 3, 3, 0).real(70, 1e6),
        unary(TO_INTEGER),
        Instruction::store(8, 0, 3),
    ];
    program.push(Instruction::on(LOOP, 8).with(28, 16, body.len()));
    for instruction in body {
        program.push(instruction);
    }
    let answer = Box::new(|x: &[u8]| {
        let value = |word: &[u8]| ((f32::from(word[0]) + 1.0).recip() * 1e6).round_ties_even();
        let words = x.chunks(4).map(|word| value(word) as u32);
        words.flat_map(u32::to_le_bytes).collect()
    });
    Sample { program, answer }
}

/// Each call sets its eight bytes of state to `(3x + 5 × state) / 8`, and returns them.
pub fn with_state() -> Assembler {
    let mut program = begin(8, 8);
    program.input(STATE, 8);
    program.output(NEXT_STATE, 8);
    program.receive(STATE, 0..8, 1, 8);
    let sum = weighted_sum(&mut program, 2);
    program.push(sum.scale(0.125));
    program.send("y", 0..8, 1, RESULTS);
    program.send(NEXT_STATE, 0..8, 1, RESULTS);
    program
}

/// Halves so many values, which the chip sees as unsigned, from `from` to `to`.
pub fn halving(element_type: ElementType, from: &str, to: &str, length: usize) -> Assembler {
    let mut program = Assembler::new(element_type);
    program.input(from, length);
    program.output(to, length);
    program.receive(from, 0..length, 1, 0);
    program.load_rows(&diagonal(&[1; 4], 0), 1, 0);
    program.push(word_by_word(length / 4).scale(0.5));
    program.send(to, 0..length, 1, RESULTS);
    program
}
