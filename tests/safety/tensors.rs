//! The public fields of tensors can hold anything.

use std::panic::{AssertUnwindSafe, catch_unwind};

use proptest::prelude::*;
use runecoral::{InferenceContext, Tensor, TensorMut};

use super::*;

fn negation() -> InferenceContext {
    InferenceContext::builder()
        .load_bytes(&bytes_of([chain("NEG", 1, &[2], &Options::new())]))
        .unwrap()
}

#[test]
fn misaligned_buffers_are_copied_but_never_viewed() {
    let mut from = [0u32; 3];
    let mut to = [0u32; 3];
    let [from, to] =
        [&mut from, &mut to].map(|words| &mut bytemuck::cast_slice_mut::<u32, u8>(words)[1..9]);
    from.copy_from_slice(bytemuck::cast_slice(&[1.0f32, -2.0]));
    let input = Tensor {
        element_type: ElementType::Float32,
        buffer: from,
        shape: vec![2].into(),
    };
    let mut outputs = [TensorMut {
        element_type: ElementType::Float32,
        buffer: to,
        shape: vec![2].into(),
    }];
    assert!(input.as_slice::<f32>().is_err() && outputs[0].as_mut_slice::<f32>().is_err());
    negation().infer(&[input], &mut outputs).unwrap();
    assert_eq!(outputs[0].as_tensor().to_vec::<f32>().unwrap(), [-1.0, 2.0]);
}

const TYPES: &[ElementType] = &[
    ElementType::Float32,
    ElementType::String,
    ElementType::Int8,
    ElementType::NoType,
];
const SIZES: &[i32] = &[i32::MIN, -2, -1, 0, 1, 2, 65536, i32::MAX];

proptest! {
    #[test]
    fn fields_that_disagree_are_refused(
        element_type in prop::sample::select(TYPES),
        shape in prop::collection::vec(prop::sample::select(SIZES), 0..4),
        buffer in prop::collection::vec(0..3u8, 0..13),
    ) {
        let tensor = Tensor { element_type, buffer: &buffer, shape: shape.clone().into() };
        let count = shape
            .iter()
            .try_fold(1i128, |count, &size| (size >= 0).then_some(count * i128::from(size)));
        let is_filled = count.map(|count| 4 * count) == Some(buffer.len() as i128);
        let is_sound = element_type == ElementType::Float32 && is_filled;
        let mut context = negation();
        let mut room = buffer.clone();
        let accepted = catch_unwind(AssertUnwindSafe(|| {
            let _ = tensor.strings().map(|strings| strings.iter().count());
            let output = TensorMut { element_type, buffer: &mut room, shape: shape.clone().into() };
            let sound = Tensor::from_slice(&[0.0f32; 2], &[2]);
            let written = context.infer(&[sound], &mut [output]);
            let set = context.set_input(0, &tensor);
            written.is_ok()
                || set.is_ok()
                || tensor.to_vec::<f32>().is_ok()
                || context.run(std::slice::from_ref(&tensor)).is_ok()
        }));
        prop_assert!(accepted.is_ok_and(|accepted| is_sound || !accepted));
    }
}
