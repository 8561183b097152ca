//! Memory grows in step with a model, and not at all with its use.

use runecoral::{InferenceContext, Model};
use runecoral_testing::{
    corpus,
    sums::{Outputs, sums},
};

use super::*;

fn load(bytes: &[u8]) -> InferenceContext {
    InferenceContext::builder().load_bytes(bytes).unwrap()
}

#[test]
fn memory_is_linear_in_the_number_of_operators() {
    load(&sums(1, Outputs::Last));
    for outputs in [Outputs::Last, Outputs::All] {
        let [small, large] = [1000, 10_000]
            .map(|count| sums(count, outputs))
            .map(|bytes| heap::measure(|| load(&bytes)).1);
        assert!(
            large.peak < 13 * small.peak && large.allocations < 11 * small.allocations,
            "{small:?}, {large:?}"
        );
    }
}

#[test]
fn operators_with_state_and_subgraphs_allocate_nothing_after_their_first_run() {
    let families = [
        "LSTM/",
        "RNN/",
        "SVDF/",
        "/IF/",
        "WHILE/",
        "VAR",
        "CALL_ONCE",
        "HASHTABLE",
        "STABLEHLO",
        "Mfcc",
        "Audio",
        "RFFT",
        "LSH",
    ];
    let cases = corpus::find("", &corpus::operator_cases().unwrap()).unwrap();
    let is_static = |name: &str| {
        !["growing", "runtime"]
            .iter()
            .any(|word| name.contains(word))
    };
    let cases = cases
        .iter()
        .filter(|(name, _)| is_static(name) && families.iter().any(|family| name.contains(family)));
    assert!(cases.clone().count() > 200);
    for (name, folder) in cases {
        let mut context = InferenceContext::builder()
            .load_file(folder.join("model.tflite"))
            .unwrap();
        // Inputs of zeros suit all but a sample rate.
        if context.invoke().is_ok() {
            assert_eq!(
                heap::measure(|| context.invoke().unwrap()).1.allocations,
                0,
                "{name}"
            );
        } else {
            assert!(name.contains("Mfcc"), "{name}");
        }
    }
}

#[test]
fn loading_resizing_and_resetting_leave_nothing_behind() {
    let model = Model::from_bytes(&countdown()).unwrap();
    let cycles = |count| {
        for _ in 0..count {
            let mut context = InferenceContext::builder().load(&model).unwrap();
            context
                .resize_inputs(&[&[1, 1]])
                .and_then(|()| context.invoke())
                .and_then(|()| context.reset_state())
                .unwrap();
        }
    };
    cycles(10);
    assert_eq!(heap::measure(|| cycles(200)).1.held, 0);
}
