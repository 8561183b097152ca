//! Each kind of layer gives the answer that its sample works out by hand.

use runecoral::{Isa, Limits};
use runecoral_edgetpu::emulator::run_reference;
use runecoral_testing::chip::samples::{self, Sample, noise};

use crate::{infer, on_cpu};

fn check(name: &str, sample: &Sample) {
    let model = sample.program.model();
    let length = model.inputs().next().unwrap().byte_length();
    let ramp = (0..length).map(|at| at as u8).collect();
    let inputs = [noise(7, length), ramp, vec![255; length]];
    let options = sample.program.options().to_flexbuffer();
    let reference = run_reference(&options, &[&inputs[0]], &Limits::default());
    assert_eq!(reference, Ok(vec![(sample.answer)(&inputs[0])]), "{name}");
    for (index, isa) in Isa::available().enumerate() {
        let builder = on_cpu().isa(isa).threads(1 + index % 3);
        let mut context = builder.load(&model).unwrap();
        for input in &inputs {
            let expected = (sample.answer)(input);
            assert_eq!(infer(&mut context, input), expected, "{name} on {isa}");
        }
    }
}

#[test]
fn every_sample_gives_its_answer_on_every_instruction_set() {
    for (name, sample) in samples::ALL {
        check(name, &sample());
    }
}

#[test]
fn products_are_exact_around_the_edges_of_tiles_and_across_threads() {
    for (pixels, depth, channels) in [(1, 8, 24), (7, 40, 48), (2, 132, 120), (50, 32, 48)] {
        let name = format!("{pixels} × {depth} × {channels}");
        check(&name, &samples::dense(pixels, depth, channels));
    }
}

#[test]
fn a_depthwise_layer_does_not_multiply_by_its_zeros() {
    let (_, depthwise) = samples::ALL
        .iter()
        .find(|its| its.0 == "depthwise")
        .unwrap();
    let mut context = on_cpu().load(&depthwise().program.model()).unwrap();
    let (pixels, channels, taps) = (6, 40, 3);
    let profile = context.profile().unwrap();
    assert_eq!(profile[0].multiply_adds, pixels * channels * taps);
}
