//! Pools, resizing, softmax and normalization.

use runecoral::ops::Options;

use super::linear::{Sliding, between};
use crate::case::{Case, Recipe};

pub const RECIPES: &[Recipe] = &[
    ("AVERAGE_POOL_2D", pool),
    ("L2_NORMALIZATION", |case| by_rows(case, Options::new())),
    ("L2_POOL_2D", pool),
    ("LOCAL_RESPONSE_NORMALIZATION", local_response),
    ("LOG_SOFTMAX", |case| by_rows(case, Options::new())),
    ("MAX_POOL_2D", pool),
    ("RESIZE_BILINEAR", resize),
    ("RESIZE_NEAREST_NEIGHBOR", resize),
    ("SOFTMAX", softmax),
];

fn pool(case: &mut Case) {
    let sliding = Sliding::new(case, "hw", 1);
    let [images, channels] = case.sizes(1..=3);
    let input = case.within(&between(images, &sliding.input, channels), [-1.5, 1.5]);
    let options = sliding
        .options
        .with("filter_height", sliding.kernel[0] as i32)
        .with("filter_width", sliding.kernel[1] as i32);
    case.finish(&[input], options);
}

fn by_rows(case: &mut Case, options: Options) {
    let shape = case.shape(1..=4);
    let input = case.within(&shape, [-2.0, 2.0]);
    case.finish(&[input], options);
}

fn softmax(case: &mut Case) {
    let beta = case.values(&[], [0.5, 2.0])[0];
    by_rows(case, Options::new().with("beta", beta));
}

fn local_response(case: &mut Case) {
    let mut options = Options::new().with("radius", case.size(0..=3) as i32);
    for name in ["bias", "alpha", "beta"] {
        options = options.with(name, case.values(&[], [0.4, 1.2])[0]);
    }
    let shape = [case.size(1..=2), 2, 2, case.size(1..=7)];
    let input = case.real(&shape);
    case.finish(&[input], options);
}

fn resize(case: &mut Case) {
    let shape = case.shape(4..=4);
    let size: [usize; 2] = case.sizes(1..=7);
    let inputs = [case.real(&shape), case.list(&size)];
    let sampling = case.size(0..=2);
    let options = Options::new()
        .with("align_corners", sampling == 1)
        .with("half_pixel_centers", sampling == 2);
    case.finish(&inputs, options);
}
