//! Both implementations of the elementwise core against naive loops, on random strides and
//! broadcasts.

use itertools::Itertools;
use proptest::{collection::vec, prelude::*};
use runecoral::{
    Element,
    ops::elementwise::{Elementwise, Layout, Plain, Vectorized},
};

/// A view, which the naive loops index one element at a time.
#[derive(Debug, Clone)]
struct Strided {
    shape: Vec<usize>,
    strides: Vec<isize>,
    offset: usize,
    /// Small, so that sums and products are exact in any order.
    elements: Vec<i32>,
}

impl Strided {
    fn layout(&self) -> Layout {
        Layout::new(&self.shape, &self.strides, self.offset).unwrap()
    }

    fn at(&self, index: &[usize]) -> i32 {
        let distance = index
            .iter()
            .zip(&self.strides)
            .map(|(&along, stride)| along as isize * stride)
            .sum();
        self.elements[self.offset.checked_add_signed(distance).unwrap()]
    }
}

pub fn indices(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> + use<> {
    shape.iter().map(|&size| 0..size).multi_cartesian_product()
}

/// Mostly short axes, and some that outlast a vector.
fn size() -> impl Strategy<Value = usize> + Clone {
    prop_oneof![1 => Just(0), 20 => 1..5usize, 6 => 15..70usize]
}

fn shape() -> impl Strategy<Value = Vec<usize>> {
    vec(size(), 0..5).prop_filter("too large", |shape| shape.iter().product::<usize>() < 3000)
}

/// Each axis continues the next one, repeats, or has any small stride.
fn strided(shape: Vec<usize>) -> impl Strategy<Value = Strided> {
    let stride = prop_oneof![4 => Just(None), 2 => Just(Some(0)), 3 => (-5..6isize).prop_map(Some)];
    (vec(stride, shape.len()), 0..3usize, any::<u32>()).prop_map(
        move |(choices, mut offset, seed)| {
            let mut strides = vec![0; shape.len()];
            let mut continued = 1;
            let mut reach = 1;
            for axis in (0..shape.len()).rev() {
                strides[axis] = choices[axis].unwrap_or(continued);
                continued *= if strides[axis] == 0 {
                    1
                } else {
                    shape[axis] as isize
                };
                let span = shape[axis].saturating_sub(1) * strides[axis].unsigned_abs();
                *(if strides[axis] < 0 {
                    &mut offset
                } else {
                    &mut reach
                }) += span;
            }
            let elements = (0..(offset + reach) as u32)
                .map(|at| ((at ^ seed).wrapping_mul(0x9E37_79B9) >> 27) as i32 - 16);
            Strided {
                shape: shape.clone(),
                strides,
                offset,
                elements: elements.collect(),
            }
        },
    )
}

fn converted<T: Element>(values: &[i32]) -> Vec<T> {
    values.iter().map(|value| value.convert()).collect()
}

/// Runs `$body` with each implementation as `$loops`.
macro_rules! with_both {
    ($loops:ident => $body:block) => {{
        let $loops = Plain;
        $body
        let $loops = Vectorized::best();
        $body
    }};
}

/// Two views of one shape.
fn pair() -> impl Strategy<Value = (Strided, Strided)> {
    shape().prop_flat_map(|shape| (strided(shape.clone()), strided(shape)))
}

/// Two batches of matrices that can be multiplied.
fn factors() -> impl Strategy<Value = (Strided, Strided)> {
    let sizes = (vec(1..3usize, 0..3), 0..4usize, size(), size());
    sizes.prop_flat_map(|(batch, rows, depth, columns)| {
        let left = strided([&batch[..], &[rows, depth]].concat());
        let right = strided([&batch[..], &[depth, columns]].concat());
        (left, right)
    })
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn map_matches(input in shape().prop_flat_map(strided)) {
        let half = |value: i32| value as f32 / 2.0;
        let expected = indices(&input.shape).map(|index| half(input.at(&index))).collect_vec();
        with_both!(loops => {
            let mut output = vec![f32::NAN; expected.len()];
            loops.map(input.layout().view(&input.elements)?, &mut output, half)?;
            prop_assert_eq!(&output, &expected);
        });
    }

    #[test]
    fn zip_matches((left, right) in pair()) {
        let expected = indices(&left.shape)
            .map(|index| 100 * left.at(&index) - right.at(&index))
            .collect_vec();
        let layouts = [left.layout(), right.layout()];
        let bytes = converted::<i8>(&right.elements);
        let left = layouts[0].view(&left.elements)?;
        let right = layouts[1].view(&bytes)?;
        with_both!(loops => {
            let mut output = vec![i32::MIN; expected.len()];
            loops.zip(left, right, &mut output, |a, b| 100 * a - i32::from(b))?;
            prop_assert_eq!(&output, &expected);
        });
    }

    #[test]
    fn reduce_matches(input in shape().prop_flat_map(strided), mask in 0..16) {
        let is_reduced = |axis: &usize| mask >> axis & 1 == 1;
        let (axes, kept): (Vec<_>, Vec<_>) = (0..input.shape.len()).partition(is_reduced);
        let mut expected = vec![0i64; kept.iter().map(|&axis| input.shape[axis]).product()];
        for index in indices(&input.shape) {
            let place = kept.iter().fold(0, |place, &axis| place * input.shape[axis] + index[axis]);
            expected[place] += i64::from(input.at(&index));
        }
        let places = Layout::reducing(&input.shape, &axes)?;
        let layout = input.layout();
        with_both!(loops => {
            let mut output = vec![i64::MIN; expected.len()];
            loops.reduce(layout.view(&input.elements)?, &places, &mut output, 0, |a, b| a + b)?;
            prop_assert_eq!(&output, &expected);
        });
    }

    #[test]
    fn matmul_matches((left, right) in factors()) {
        let batch = left.shape.len() - 2;
        let shape = [&left.shape[..=batch], &right.shape[batch + 1..]].concat();
        let sums = indices(&shape).map(|index| {
            let in_row = |k| left.at(&[&index[..=batch], &[k]].concat());
            let in_column = |k| right.at(&[&index[..batch], &[k, index[batch + 1]]].concat());
            (0..right.shape[batch]).map(|k| in_row(k) * in_column(k)).sum()
        });
        let expected = sums.collect_vec();
        let layouts = [left.layout(), right.layout()];
        let reals = [&left, &right].map(|side| converted::<f32>(&side.elements));
        let left = layouts[0].view(&left.elements)?;
        let right = layouts[1].view(&right.elements)?;
        with_both!(loops => {
            let mut integers = vec![i32::MIN; expected.len()];
            let mut floats = vec![f32::NAN; expected.len()];
            loops.matmul(left, right, &mut integers)?;
            loops.matmul(layouts[0].view(&reals[0])?, layouts[1].view(&reals[1])?, &mut floats)?;
            prop_assert_eq!((&integers, floats), (&expected, converted::<f32>(&expected)));
        });
    }
}

#[test]
fn views_that_do_not_fit_are_errors() {
    let square = Layout::contiguous(&[2, 2]).unwrap();
    let row = Layout::contiguous(&[4]).unwrap();
    let matrix = square.view(&[0; 4]).unwrap();
    let vector = row.view(&[0; 4]).unwrap();
    assert!(square.view(&[0; 3]).is_err());
    assert!(Layout::new(&[2], &[-1], 0).is_err() && Layout::new(&[3], &[isize::MAX], 0).is_err());
    assert!(
        row.broadcast_to(&[2, 2]).is_err()
            && square.permuted(&[0, 0]).is_err()
            && row.sliced(0, 3, 2, 1).is_err()
    );
    assert!(Plain.map(matrix, &mut [0; 3], |value| value).is_err());
    assert!(
        Plain
            .zip(matrix, vector, &mut [0; 4], |a, b| a + b)
            .is_err()
    );
    assert!(Plain.matmul(matrix, vector, &mut [0; 4]).is_err());
}
