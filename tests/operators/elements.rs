//! Element types, and the `Element` trait.

use runecoral::{
    Complex, Distribution, Element, ElementType, GraphBuilder, Precision, StringBuffer, Tensor,
    TensorMut, TensorSpec, bf16, f16, ops::Options,
};

use crate::load;

/// What a conversion should give, said without the code under test.
trait Expected: Element {
    fn from_integer(whole: i128) -> Self;
    fn from_parts(real: f64, imaginary: f64) -> Self;
    /// Its value, as an integer if the type is one, and as its two parts.
    fn exact(self) -> (Option<i128>, f64, f64);
}

macro_rules! expected {
    (integers $($type:ty),*) => {$(
        expected!(
            $type,
            |whole: i128| whole.try_into().unwrap_or(if whole < 0 { Self::MIN } else { Self::MAX }),
            |real, _| real as Self,
            |own| (Some(own as i128), 0.0, 0.0)
        );
    )*};
    ($type:ty, $from_integer:expr, $from_parts:expr, $exact:expr) => {
        impl Expected for $type {
            fn from_integer(whole: i128) -> Self {
                $from_integer(whole)
            }
            fn from_parts(real: f64, imaginary: f64) -> Self {
                $from_parts(real, imaginary)
            }
            fn exact(self) -> (Option<i128>, f64, f64) {
                $exact(self)
            }
        }
    };
}

expected!(integers u8, u16, u32, u64, i8, i16, i32, i64);
expected!(
    f16,
    |n| f16::from_f64(n as f64),
    |re, _| f16::from_f64(re),
    |x: f16| (None, x.into(), 0.0)
);
expected!(
    bf16,
    |n| bf16::from_f64(n as f64),
    |re, _| bf16::from_f64(re),
    |x: bf16| (None, x.into(), 0.0)
);
expected!(f32, |n| n as f32, |re, _| re as f32, |x: f32| (
    None,
    x.into(),
    0.0
));
expected!(f64, |n| n as f64, |re, _| re, |x| (None, x, 0.0));
expected!(
    Complex<f32>,
    |n| Self::from(n as f32),
    |re, im| Self::new(re as f32, im as f32),
    |z: Self| (None, z.re.into(), z.im.into())
);
expected!(
    Complex<f64>,
    |n| Self::from(n as f64),
    Self::new,
    |z: Self| (None, z.re, z.im)
);

macro_rules! for_each_element {
    ($function:ident $(, $first:ty)?) => {
        for_each_element!(
            @ $function [$($first)?]
            u8 u16 u32 u64 i8 i16 i32 i64 f16 bf16 f32 f64 Complex<f32> Complex<f64>
        )
    };
    (@ $function:ident [] $($type:ty)*) => {{ $($function::<$type>();)* }};
    (@ $function:ident [$first:ty] $($type:ty)*) => {{ $($function::<$first, $type>();)* }};
}

/// The limits of every type and their neighbours, fractions, infinities and NaN, as far as `T`
/// holds them.
fn awkward<T: Expected>() -> Vec<T> {
    let powers = [0, 7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64].map(|exponent| 1i128 << exponent);
    let integers = powers
        .into_iter()
        .flat_map(|n| [n - 1, n, n + 1, 1 - n, -n, -n - 1])
        .map(T::from_integer);
    let reals = [
        -0.0,
        0.5,
        -0.99,
        2.5,
        255.9,
        -128.9,
        65520.0,
        1e-40,
        1e39,
        f64::MIN,
        f64::INFINITY,
        f64::NAN,
    ];
    integers
        .chain(reals.map(|real| T::from_parts(real, -1.5)))
        .collect()
}

#[test]
fn every_pair_converts() {
    fn pair<A: Expected, B: Expected>() {
        for value in awkward::<A>() {
            let expected = match value.exact() {
                (Some(whole), ..) => B::from_integer(whole),
                (None, real, imaginary) => B::from_parts(real, imaginary),
            };
            // As text, NaN equals itself and the two zeros differ.
            let got = value.convert::<B>();
            let types = (A::ELEMENT_TYPE, B::ELEMENT_TYPE);
            assert_eq!(
                format!("{got:?}"),
                format!("{expected:?}"),
                "{value:?} as {types:?}"
            );
        }
    }
    fn from<A: Expected>() {
        for_each_element!(pair, A);
    }
    for_each_element!(from);
}

#[test]
fn values_out_of_range_saturate() {
    assert_eq!(
        [300.7f32, -1.0, f32::NAN, 7.9].map(Element::convert::<u8>),
        [255, 0, 0, 7]
    );
    assert_eq!(
        (u64::MAX.convert::<i64>(), i64::MIN.convert::<u16>()),
        (i64::MAX, 0)
    );
    assert_eq!(70_000.convert::<f16>(), f16::INFINITY);
}

#[test]
fn constants_and_functions_hold_for_every_type() {
    fn check<T: Expected>() {
        let real = |value: T| value.convert::<f64>();
        assert_eq!(
            [T::ZERO, T::ONE, T::ZERO.exponential(), T::ONE.logarithm()].map(real),
            [0.0, 1.0, 1.0, 0.0]
        );
        let is_float = T::PRECISION != Precision::Integer;
        assert_eq!(
            T::POSITIVE_INFINITY.map(real),
            is_float.then_some(f64::INFINITY)
        );
        assert_eq!(
            T::NEGATIVE_INFINITY.map(real),
            is_float.then_some(f64::NEG_INFINITY)
        );
        assert_eq!(
            T::NOT_A_NUMBER.map(|value| real(value).is_nan()),
            is_float.then_some(true)
        );
        let error = match T::PRECISION {
            Precision::Integer => 0.1,
            Precision::Half => 1e-2,
            Precision::Single => 1e-6,
            _ => 1e-14,
        };
        assert!((real(T::from_integer(3).exponential()) / 3f64.exp() - 1.0).abs() < error);
        assert!((real(T::from_integer(21).logarithm()) / 21f64.ln() - 1.0).abs() < error);
        for value in awkward::<T>() {
            // None of these may panic.
            value
                .exponential()
                .plus(value.logarithm())
                .minus(value)
                .times(value);
        }
    }
    for_each_element!(check);
    assert_eq!(
        Complex::new(-1.0f64, 0.0).logarithm(),
        Complex::new(0.0, std::f64::consts::PI)
    );
}

#[test]
fn random_fills_follow_their_distribution_and_seed() {
    fn check<T: Expected>() {
        let draw = |distribution, seed| {
            let mut values = vec![T::ZERO; 4000];
            T::fill_random(&mut values, distribution, seed);
            values
                .into_iter()
                .map(Element::convert)
                .collect::<Vec<f64>>()
        };
        let uniform_mean = if T::PRECISION == Precision::Integer {
            14.5
        } else {
            15.0
        };
        for (distribution, mean, deviation, range) in [
            (
                Distribution::Uniform {
                    low: 10.0,
                    high: 20.0,
                },
                uniform_mean,
                2.88,
                10.0..=20.0,
            ),
            (
                Distribution::Normal {
                    mean: 50.0,
                    deviation: 8.0,
                },
                50.0,
                8.0,
                5.0..=95.0,
            ),
            (
                Distribution::Bernoulli { probability: 0.2 },
                0.2,
                0.4,
                0.0..=1.0,
            ),
        ] {
            let values = draw(distribution, 1);
            assert!(values == draw(distribution, 1) && values != draw(distribution, 2));
            assert!(values.iter().all(|value| range.contains(value)));
            let moment = |power| {
                values
                    .iter()
                    .map(|value| ((value - mean) / deviation).powi(power))
                    .sum::<f64>()
                    / 4000.0
            };
            assert!(
                moment(1).abs() < 0.06 && (moment(2) - 1.0).abs() < 0.1,
                "{distribution:?} of {}",
                T::ELEMENT_TYPE
            );
        }
    }
    for_each_element!(check);
}

#[test]
fn every_type_is_an_input_and_an_output() {
    use ElementType::*;
    let reversing = |element_type| {
        let mut graph = GraphBuilder::new();
        let inputs = [
            graph.input(TensorSpec::new("x", element_type, &[2])),
            graph.constant(&[0], &[1]),
        ];
        let reversed = graph.apply("REVERSE_V2", &inputs, Options::new());
        graph.output(reversed);
        load(graph)
    };
    let integers = [
        Int2, Int4, Int8, Int16, Int32, Int64, UInt4, UInt8, UInt16, UInt32, UInt64,
    ];
    let others = [
        Bool, Float16, BFloat16, Float32, Float64, Complex64, Complex128, Resource,
    ];
    for element_type in integers.into_iter().chain(others) {
        let [first, second] = [0, 1].map(|byte| vec![byte; element_type.size()]);
        let mut result = vec![9; 2 * element_type.size()];
        let input = Tensor {
            element_type,
            buffer: &[&first[..], &second].concat(),
            shape: vec![2].into(),
        };
        let output = TensorMut {
            element_type,
            buffer: &mut result,
            shape: vec![2].into(),
        };
        reversing(element_type)
            .infer(&[input], &mut [output])
            .unwrap();
        assert_eq!(result, [second, first].concat(), "{element_type}");
    }

    let mut context = reversing(String);
    for [first, second] in [["a", "récif"], ["", "a much longer string than before"]] {
        context
            .run(&[StringBuffer::new([first, second]).tensor(&[2])])
            .unwrap();
        assert!(
            context
                .output(0)
                .unwrap()
                .strings()
                .unwrap()
                .iter()
                .eq([second, first].map(str::as_bytes))
        );
    }
}

#[cfg(feature = "ndarray")]
#[test]
fn ndarray_views_convert_both_ways_without_copying() {
    use ndarray::{ArrayViewD, ArrayViewMutD, array};
    use runecoral::TensorError;

    let mut matrix = array![[1.0f32, 2.0, 3.0], [4.0, 5.0, 6.0]];
    let tensor = Tensor::try_from(matrix.view()).unwrap();
    assert_eq!(
        (tensor.buffer.as_ptr().cast(), &*tensor.shape),
        (matrix.as_ptr(), &[2, 3][..])
    );
    let view = ArrayViewD::<f32>::try_from(tensor.clone()).unwrap();
    assert_eq!((view.as_ptr(), view[[1, 0]]), (matrix.as_ptr(), 4.0));
    assert!(matches!(
        ArrayViewD::<i32>::try_from(tensor),
        Err(TensorError::WrongType { .. })
    ));
    assert_eq!(
        Tensor::try_from(matrix.t()),
        Err(TensorError::NotContiguous)
    );

    ArrayViewMutD::<f32>::try_from(TensorMut::try_from(matrix.view_mut()).unwrap()).unwrap()
        [[0, 2]] = 9.0;
    assert_eq!(matrix[[0, 2]], 9.0);
}
