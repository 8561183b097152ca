//! Frames as cameras give them.

use runecoral::{
    ElementType, TensorSpec,
    tasks::{
        Area, ColourMatrix, ColourRange, Detector, Frame, PixelFormat, Plane, Preprocessor,
        Reading, Rotation, Segmentation, Segmenter, Settings, Task,
        image::{Rgb, RgbImage, imageops},
    },
};
use runecoral_testing::heap::assert_reuses_buffers;

use crate::support::{assert_says, give, giving, model, read, wide_frame};

const WIDTH: usize = 48;
const HEIGHT: usize = 32;

/// Smooth, so that halving its colours' resolution loses little.
fn original() -> RgbImage {
    let colour =
        |x: u32, y: u32| Rgb([40 + 3 * x, 200 - 4 * y, 60 + x + 2 * y].map(|value| value as u8));
    RgbImage::from_fn(WIDTH as u32, HEIGHT as u32, colour)
}

fn yuv(pixel: Rgb<u8>, range: ColourRange, matrix: ColourMatrix) -> [u8; 3] {
    let [red, green, blue] = pixel.0.map(f32::from);
    let [of_red, of_blue] = if matrix == ColourMatrix::Bt709 {
        [0.2126, 0.0722]
    } else {
        [0.299, 0.114]
    };
    let y = of_red * red + (1.0 - of_red - of_blue) * green + of_blue * blue;
    let u = (blue - y) / (2.0 - 2.0 * of_blue);
    let v = (red - y) / (2.0 - 2.0 * of_red);
    let [black, luma, chroma] = match range {
        ColourRange::Full => [0.0, 1.0, 1.0],
        ColourRange::Limited => [16.0, 219.0 / 255.0, 224.0 / 255.0],
    };
    [black + luma * y, 128.0 + chroma * u, 128.0 + chroma * v].map(|value| value.round() as u8)
}

/// The original in one buffer with padded rows, and the first plane's stride.
fn encode(format: PixelFormat, range: ColourRange, matrix: ColourMatrix) -> (Vec<u8>, usize) {
    let image = original();
    let mut bytes = Vec::new();
    // Letters name the bytes of a sample that covers `step` pixels. `y` is the second pixel's.
    let mut plane = |letters: &str, step: [usize; 2], padding: usize| {
        for y in (0..HEIGHT as u32).step_by(step[1]) {
            for x in (0..WIDTH as u32).step_by(step[0]) {
                bytes.extend(letters.chars().map(|letter| {
                    match ("RGB".find(letter), "YUV".find(letter)) {
                        (Some(channel), _) => image[(x, y)][channel],
                        (_, Some(channel)) => yuv(image[(x, y)], range, matrix)[channel],
                        _ if letter == 'y' => yuv(image[(x + 1, y)], range, matrix)[0],
                        _ => 7,
                    }
                }));
            }
            bytes.extend(vec![0; padding]);
        }
        letters.len() * WIDTH / step[0] + padding
    };
    let planes: &[(&str, [usize; 2], usize)] = match format {
        PixelFormat::Rgb => &[("RGB", [1, 1], 8)],
        PixelFormat::Bgr => &[("BGR", [1, 1], 8)],
        PixelFormat::Rgba => &[("RGBA", [1, 1], 8)],
        PixelFormat::Bgra => &[("BGRA", [1, 1], 8)],
        PixelFormat::Nv12 => &[("Y", [1, 1], 8), ("UV", [2, 2], 8)],
        PixelFormat::Nv21 => &[("Y", [1, 1], 8), ("VU", [2, 2], 8)],
        PixelFormat::I420 => &[("Y", [1, 1], 8), ("U", [2, 2], 4), ("V", [2, 2], 4)],
        PixelFormat::I422 => &[("Y", [1, 1], 8), ("U", [2, 1], 4), ("V", [2, 1], 4)],
        PixelFormat::I444 => &[("Y", [1, 1], 8), ("U", [1, 1], 8), ("V", [1, 1], 8)],
        PixelFormat::Yuyv => &[("YUyV", [2, 1], 8)],
        _ => &[("UYVy", [2, 1], 8)],
    };
    let strides: Vec<_> = planes
        .iter()
        .map(|&(letters, step, padding)| plane(letters, step, padding))
        .collect();
    (bytes, strides[0])
}

fn preprocessor() -> Preprocessor {
    let input = TensorSpec::new("picture", ElementType::UInt8, &[1, 10, 12, 3]);
    let classifier = read(model(input, |graph| give(graph, &[1.0f32, 0.0], &[1, 2])));
    Reading::new(Task::Classify, &classifier, &Settings::new())
        .unwrap()
        .preprocessor()
}

fn input_for<'a>(frame: impl Into<Frame<'a>>) -> [u8; 360] {
    let frame = frame.into();
    let mut preprocessor = preprocessor();
    let mut input = [0; 360];
    assert_reuses_buffers(|| _ = preprocessor.run(frame, &mut input).unwrap());
    input
}

fn difference(a: &[u8], b: &[u8]) -> u8 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| a.abs_diff(*b)).max().unwrap()
}

#[test]
fn every_format_gives_the_input_of_its_rgb_original() {
    use PixelFormat::*;
    let expected = input_for(&original());
    for format in [Rgb, Bgr, Rgba, Bgra] {
        let (bytes, stride) = encode(format, ColourRange::Full, ColourMatrix::Bt601);
        assert_eq!(
            input_for(Frame::from_bytes(format, &bytes, WIDTH, HEIGHT, stride)),
            expected
        );
    }
    for format in [Nv12, Nv21, I420, I422, I444, Yuyv, Uyvy] {
        for (range, matrix) in [
            (ColourRange::Limited, ColourMatrix::Bt709),
            (ColourRange::Full, ColourMatrix::Bt601),
        ] {
            let (bytes, stride) = encode(format, range, matrix);
            let frame = Frame::from_bytes(format, &bytes, WIDTH, HEIGHT, stride)
                .range(range)
                .matrix(matrix);
            // Each U and V is its first pixel's, half a pixel from where it counts.
            assert!(
                difference(&input_for(frame), &expected) <= 5,
                "{format:?} {range:?}"
            );
        }
    }
}

#[test]
fn grey_has_either_range() {
    let grey = |byte: &'static [u8]| Frame::from_bytes(PixelFormat::Grey, byte, 1, 1, 1);
    assert_eq!(input_for(grey(&[235])), [235; 360]);
    assert_eq!(
        input_for(grey(&[235]).range(ColourRange::Limited)),
        [255; 360]
    );
    assert_eq!(input_for(grey(&[16]).range(ColourRange::Limited)), [0; 360]);
}

#[test]
fn a_crop_is_taken_from_the_upright_frame() {
    let image = original();
    let (bytes, stride) = encode(PixelFormat::Nv12, ColourRange::Limited, ColourMatrix::Bt601);
    let nv12 = Frame::from_bytes(PixelFormat::Nv12, &bytes, WIDTH, HEIGHT, stride);
    let area = Area {
        left: 4,
        top: 8,
        width: 26,
        height: 20,
    };
    for (rotation, upright) in [
        (Rotation::None, image.clone()),
        (Rotation::Clockwise90, imageops::rotate90(&image)),
        (Rotation::Clockwise180, imageops::rotate180(&image)),
        (Rotation::Clockwise270, imageops::rotate270(&image)),
    ] {
        let turned = Frame::from(&image).rotation(rotation);
        assert_eq!(turned.to_rgb().unwrap(), upright);
        let expected = input_for(&imageops::crop_imm(&upright, 4, 8, 26, 20).to_image());
        assert!(
            difference(&input_for(turned.crop(area)), &expected) <= 1,
            "{rotation:?}"
        );
        assert!(
            difference(&input_for(nv12.rotation(rotation).crop(area)), &expected) <= 5,
            "{rotation:?}"
        );
    }
}

#[test]
fn a_crop_can_move_to_every_edge_of_an_odd_frame_without_allocating() {
    let planes = [(&[90; 35][..], 7), (&[128; 12], 4), (&[128; 12], 4)];
    let planes = planes.map(|(bytes, stride)| Plane { bytes, stride });
    let frame = Frame::from_planes(PixelFormat::I420, &planes, 7, 5).range(ColourRange::Full);
    let mut preprocessor = preprocessor();
    let mut input = [0; 360];
    assert_reuses_buffers(|| {
        for (left, top) in [(0, 0), (1, 1), (3, 2), (4, 3)] {
            let area = Area {
                left,
                top,
                width: 3,
                height: 2,
            };
            preprocessor.run(frame.crop(area), &mut input).unwrap();
            assert_eq!(input, [90; 360]);
        }
    });
}

#[test]
fn results_are_in_pixels_of_the_whole_upright_frame() {
    let area = Area {
        left: 10,
        top: 40,
        width: 40,
        height: 40,
    };
    let frame = wide_frame().rotation(Rotation::Clockwise90).crop(area);
    let rows = [[0.25f32, 0.5, 1.0, 0.75, 0.9, 0.0], [0.0; 6]];
    let mut detector =
        Detector::new(giving(rows.as_flattened(), &[1, 2, 6]), Settings::new()).unwrap();
    let found = detector.detect(frame).unwrap()[0].bounds;
    assert_eq!(
        [found.left, found.top, found.right, found.bottom],
        [20.0, 60.0, 50.0, 70.0]
    );

    let mut segmenter =
        Segmenter::new(giving(&[0i64, 1, 1, 1], &[1, 2, 2]), Settings::new()).unwrap();
    let found = segmenter.segment(frame).unwrap();
    let classes = [(5, 45), (15, 45), (45, 45)].map(|(x, y)| found.mask[y * found.width + x]);
    assert_eq!(classes, [Segmentation::NO_CLASS, 0, 1]);
    assert_eq!(
        (found.width, found.height, found.regions[0].share),
        (64, 128, 0.75)
    );
}

#[test]
fn frames_that_do_not_fit_their_bytes_are_refused() {
    let nv12 = |bytes| Frame::from_bytes(PixelFormat::Nv12, bytes, 4, 4, 4);
    let outside = Area {
        left: usize::MAX,
        top: 0,
        width: 2,
        height: 2,
    };
    for (frame, cause) in [
        (nv12(&[0; 23]), "second plane"),
        (nv12(&[0; 24]).crop(outside), "reaches outside"),
        (
            Frame::from_planes(PixelFormat::I420, &[], 4, 4),
            "3 planes, not 0",
        ),
        (
            Frame::from_bytes(PixelFormat::Yuyv, &[0; 24], 3, 2, 6),
            "a row takes 8 bytes",
        ),
    ] {
        assert_says(preprocessor().run(frame, &mut [0; 360]), &[cause]);
    }
    assert_says(
        preprocessor().run(wide_frame(), &mut [0; 9]),
        &["360 bytes, not 9"],
    );
}
