//! Learning from embeddings that the caller computes.

use itertools::Itertools;
use runecoral::{
    Model,
    tasks::{Classifier, Scores, Settings, decode_photo},
    training::{Imprinter, SoftmaxRegression},
};
use runecoral_testing::learning::*;

use crate::support::*;

const COLOURS: [[u8; 3]; 3] = [BLUE, GREEN, RED];

/// The real numbers of the model's output for a photo.
fn output(model: &Model, colour: [u8; 3], seed: u64) -> Vec<f32> {
    let settings = Settings::new()
        .scores(Scores::Logits)
        .mean([128.0; 3])
        .std([128.0; 3]);
    let mut runner = Classifier::new(builder().load(model).unwrap(), settings).unwrap();
    runner
        .classify(&decode_photo(&photo(seed, &|_, _| colour)).unwrap())
        .unwrap();
    let info = runner.context().output_info(0).unwrap();
    info.reals(runner.context().output(0).unwrap().buffer)
}

fn answers(model: &Model) -> [usize; 3] {
    COLOURS.map(|colour| {
        output(model, colour, 99)
            .into_iter()
            .position_max_by(f32::total_cmp)
            .unwrap()
    })
}

#[test]
fn imprinting_goes_on_from_its_own_file() {
    for numbers in [Numbers::UInt8, Numbers::Int8, Numbers::Float] {
        let mut imprinter = Imprinter::new(&network(numbers, End::Cosines)).unwrap();
        assert_eq!(
            [imprinter.classes(), imprinter.embedding_length()],
            [OLD_CLASSES, WIDTH]
        );
        imprinter.clear();
        assert_fails(imprinter.to_model(), &["not trained"]);
        let extractor = imprinter.extractor().unwrap();
        for seed in 0..4 {
            imprinter.add(&output(&extractor, BLUE, seed), 0).unwrap();
        }
        let saved = imprinter.to_model().unwrap();
        let length: f32 = saved
            .description()
            .trim()
            .strip_prefix("0 ")
            .unwrap()
            .parse()
            .unwrap();
        assert!((length - 4.0).abs() < 0.1, "{length}");

        let mut imprinter = Imprinter::new(&saved).unwrap();
        for (class, colour) in COLOURS.into_iter().enumerate() {
            imprinter
                .add(&output(&extractor, colour, 5), class)
                .unwrap();
        }
        let saved = imprinter.to_model().unwrap();
        assert_eq!(answers(&saved), [0, 1, 2], "{numbers:?}");
        let operators = saved
            .operators()
            .filter(|&name| name != "DEQUANTIZE")
            .collect_vec();
        assert!(operators.ends_with(&["L2_NORMALIZATION", "CONV_2D", "MUL", "RESHAPE", "SOFTMAX"]));
    }
}

#[test]
fn imprinting_refuses_what_does_not_fit() {
    assert_fails(
        Imprinter::new(&network(Numbers::UInt8, End::ConvSoftmax)),
        &["L2_NORMALIZATION"],
    );
    let mut imprinter = Imprinter::new(&network(Numbers::UInt8, End::Cosines)).unwrap();
    assert_fails(imprinter.add(&[0.1; WIDTH], 0), &["base model"]);
    assert_fails(
        imprinter.add(&[0.1; WIDTH], OLD_CLASSES + 1),
        &["too large"],
    );
    assert_fails(
        imprinter.add(&[0.1; 3], OLD_CLASSES),
        &["32 numbers, not 3"],
    );
    assert_fails(
        imprinter.add(&[f32::NAN; WIDTH], OLD_CLASSES),
        &["not finite"],
    );
    assert_eq!(imprinter.classes(), OLD_CLASSES);
}

#[test]
fn a_regression_learns_and_is_appended() {
    for numbers in [Numbers::UInt8, Numbers::Int8, Numbers::Float] {
        let extractor = network(numbers, End::Pooled);
        let embeddings = COLOURS.map(|colour| output(&extractor, colour, 1)).concat();
        let mut layer = SoftmaxRegression::new(WIDTH, 3, 0.0, 1).unwrap();
        let losses = (0..30)
            .map(|_| layer.descend(&embeddings, &[0, 1, 2], 0.2).unwrap())
            .collect_vec();
        assert!((losses[0] - 3f32.ln()).abs() < 1e-6);
        assert!(losses.is_sorted_by(|a, b| a > b), "{losses:?}");
        assert_eq!(layer.accuracy(&embeddings, &[0, 1, 1]), Ok(2.0 / 3.0));
        assert_eq!(answers(&layer.append_to(&extractor).unwrap()), [0, 1, 2]);
    }
}

#[test]
fn a_regression_refuses_what_does_not_fit() {
    assert_fails(SoftmaxRegression::new(0, 3, 0.1, 0), &["weights"]);
    assert_fails(SoftmaxRegression::new(usize::MAX, 3, 0.1, 0), &["weights"]);
    let mut layer = SoftmaxRegression::new(2, 3, 0.1, 0).unwrap();
    assert_fails(layer.descend(&[], &[], 0.1), &["no examples"]);
    assert_fails(layer.descend(&[1.0; 3], &[0], 0.1), &["3 numbers"]);
    assert_fails(layer.accuracy(&[1.0; 2], &[3]), &["3 classes"]);
    assert_fails(layer.descend(&[f32::NAN; 2], &[0], 0.1), &["not finite"]);
    assert_fails(layer.append_to(&extractor()), &["takes 2 numbers"]);
}
