//! Grad-CAM.

use runecoral::{
    ElementType, GraphBuilder, TensorSpec,
    ops::Options,
    tasks::{
        Classifier, Explainer, Fit, Labels, Settings, decode_photo,
        image::{Rgb, RgbImage},
    },
};
use runecoral_testing::{fixtures, learning::*};

use crate::support::*;

#[test]
fn each_class_is_hot_where_its_colour_is() {
    let folder = colours(4);
    let paint = |x, y| match (x < SIDE / 2, y < SIDE / 2) {
        (false, true) => RED,
        (true, false) => BLUE,
        _ => GREEN,
    };
    let photo = decode_photo(&photo(1, &paint)).unwrap();
    for numbers in [
        Numbers::UInt8,
        Numbers::Int8,
        Numbers::Float,
        Numbers::Float16,
    ] {
        let model = retraining()
            .run(&network(numbers, End::Pooled), &folder)
            .unwrap()
            .model;
        let mut explainer = Explainer::new(&classifier(&model), &builder()).unwrap();
        let [blue, red] = [0, 2].map(|class| explainer.explain(&photo, class).unwrap());
        assert_eq!([red.width, red.height], [4, 4]);
        assert!(red.at(12, 2) > 2.0 * red.at(2, 12), "{numbers:?}: {red:?}");
        assert!(
            blue.at(2, 12) > 2.0 * blue.at(12, 2),
            "{numbers:?}: {blue:?}"
        );
        assert_fails(explainer.explain(&photo, 3), &["no class 3"]);
    }
}

#[test]
fn every_kind_of_head_is_explained() {
    let photo = decode_photo(&photo(1, &|_, _| RED)).unwrap();
    for end in [
        End::DenseLogits,
        End::TwoDense,
        End::ConvSoftmax,
        End::PooledConv,
    ] {
        let mut classifier = classifier(&network_for(2, Numbers::Int8, end));
        let class = classifier.classify(&photo).unwrap()[0].index;
        let heat = Explainer::new(&classifier, &builder())
            .unwrap()
            .explain(&photo, class)
            .unwrap();
        assert_eq!(heat.cells.len(), 16, "{end:?}");
        assert!(heat.cells.contains(&1.0), "{end:?}");
    }
}

#[test]
fn one_sigmoid_speaks_for_its_class_and_against_the_other_within_the_crop() {
    let mut graph = GraphBuilder::new();
    let picture = graph.input(TensorSpec::new(
        "picture",
        ElementType::Float32,
        &[1, 4, 4, 3],
    ));
    let features = graph.apply("RELU", &[picture], Options::new());
    let axes = graph.constant(&[1, 2], &[2]);
    let mean = graph.tensor(TensorSpec::new("mean", ElementType::Float32, &[1, 3]));
    graph.operator("MEAN", &[features, axes], &[mean], Options::new());
    let red_less_blue = graph.constant(&[1.0f32, 0.0, -1.0], &[1, 3]);
    let logit = graph.tensor(TensorSpec::new("logit", ElementType::Float32, &[1, 1]));
    graph.operator(
        "FULLY_CONNECTED",
        &[mean, red_less_blue],
        &[logit],
        Options::new(),
    );
    let score = graph.apply("LOGISTIC", &[logit], Options::new());
    graph.output(score);
    let settings = Settings::new()
        .mean([0.0; 3])
        .std([255.0; 3])
        .fit(Fit::Crop);
    let settings = settings.labels(Labels::parse("blue\nred").unwrap());
    let classifier =
        Classifier::new(builder().load(&fixtures::finish(graph)).unwrap(), settings).unwrap();

    let columns = [
        [255, 0, 0],
        [200, 0, 0],
        [100, 0, 0],
        [0, 0, 0],
        [0, 0, 50],
        [255, 0, 0],
    ];
    let photo = RgbImage::from_fn(6, 4, |x, _| Rgb(columns[x as usize]));
    let mut explainer = Explainer::new(&classifier, &builder()).unwrap();
    for (class, expected) in [
        [0.0, 0.0, 0.0, 0.0, 1.0, 0.0],
        [0.0, 1.0, 0.5, 0.0, 0.0, 0.0],
    ]
    .iter()
    .enumerate()
    {
        let heat = explainer.explain(&photo, class).unwrap();
        for (x, expected) in expected.iter().enumerate() {
            assert!((heat.at(x, 2) - expected).abs() < 1e-5, "{heat:?}");
        }
    }
}
