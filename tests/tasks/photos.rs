//! Photos as cameras and phones save them.

use std::io::Cursor;

use runecoral::tasks::{
    decode_photo,
    image::{ImageFormat, Rgb, RgbImage},
};

use crate::support::assert_says;

const END: &[u8] = b"\xff\xd9";

fn baseline() -> Vec<u8> {
    let noise = |x: u32, y: u32| Rgb([x * 5, x * y, y * 7].map(|value| value as u8));
    let mut bytes = Cursor::new(Vec::new());
    RgbImage::from_fn(64, 48, noise)
        .write_to(&mut bytes, ImageFormat::Jpeg)
        .unwrap();
    bytes.into_inner()
}

fn jpegs() -> [Vec<u8>; 2] {
    let progressive = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/runecoral-cli/tests/data/progressive.jpg"
    );
    [baseline(), std::fs::read(progressive).unwrap()]
}

#[test]
fn a_jpeg_needs_no_end_marker() {
    for whole in jpegs() {
        let expected = decode_photo(&whole).unwrap();
        for missing in [1, 2] {
            assert_eq!(
                decode_photo(&whole[..whole.len() - missing]).unwrap(),
                expected
            );
        }
    }
}

#[test]
fn a_jpeg_that_lacks_data_is_refused_with_or_without_the_marker() {
    for whole in jpegs() {
        let scan = whole
            .windows(2)
            .position(|pair| pair == b"\xff\xda")
            .unwrap();
        for percent in [20, 50, 90] {
            let part = &whole[..scan + (whole.len() - scan) * percent / 100];
            assert_says(decode_photo(part), &["cut short"]);
            assert_says(decode_photo(&[part, END].concat()), &["cut short"]);
        }
    }
}

#[test]
fn zeros_do_not_stand_in_for_data() {
    let whole = baseline();
    let padded = |length: usize| decode_photo(&[&whole[..length], &[0; 20_000]].concat());
    assert_eq!(padded(whole.len() - END.len()), decode_photo(&whole));
    assert_says(padded(whole.len() / 2), &["cut short"]);

    let ended =
        |length: usize, zeros| decode_photo(&[&whole[..length], &vec![0; zeros], END].concat());
    assert_eq!(ended(whole.len() - END.len(), 300), decode_photo(&whole));
    for zeros in [200, whole.len() / 2, 20_000] {
        assert_says(ended(whole.len() / 2, zeros), &["cut short"]);
    }
    let mut holed = whole.clone();
    holed[whole.len() / 2..][..512].fill(0);
    assert_says(decode_photo(&holed), &["part of its data is missing"]);
}

#[test]
fn a_plain_area_may_be_coded_as_zeros() {
    // 512×512 in grey. As optimised tables have it, each block after the first is two zero bits.
    let table = |id| [&[0xff, 0xc4, 0, 21, id, 1, 1][..], &[0; 15], &[7]].concat();
    let head = [
        &b"\xff\xd8\xff\xdb\0\x43\0"[..],
        &[1; 64],
        b"\xff\xc0\0\x0b\x08\x02\0\x02\0\x01\x01\x11\0",
        &table(0x00),
        &table(0x10),
        b"\xff\xda\0\x08\x01\x01\0\0\x3f\0\xbf\x80",
    ]
    .concat();
    for end in [END, &[]] {
        let with = |zeros| decode_photo(&[&head, &vec![0; zeros], end].concat());
        assert_eq!(with(1023).unwrap()[(511, 511)], Rgb([144; 3]));
        assert_says(with(512), &["cut short"]);
    }
}

#[test]
fn the_orientation_may_be_a_short_or_a_long() {
    let whole = baseline();
    let entries: [&[u8]; 4] = [
        b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0",
        b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x04\0\0\0\x01\0\0\0\x06",
        b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0",
        b"II*\0\x08\0\0\0\x01\0\x12\x01\x04\0\x01\0\0\0\x06\0\0\0",
    ];
    let expected = runecoral::tasks::image::imageops::rotate90(&decode_photo(&whole).unwrap());
    for tiff in entries {
        let file = [
            &whole[..2],
            b"\xff\xe1\0\x22Exif\0\0",
            tiff,
            &[0; 4],
            &whole[2..],
        ]
        .concat();
        assert_eq!(decode_photo(&file).unwrap(), expected);
    }
}

#[test]
fn other_formats_are_named() {
    assert_says(
        decode_photo(b"\0\0\0\x18ftypheic\0\0\0\0"),
        &["HEIC", "convert"],
    );
    assert_says(decode_photo(b"II*\0\x08\0\0\0"), &["TIFF", "convert"]);
}

#[test]
fn a_gap_between_restart_markers_is_noticed() {
    let encode = |width| {
        let mut bytes = Cursor::new(Vec::new());
        RgbImage::from_pixel(width, 8, Rgb([200, 30, 90]))
            .write_to(&mut bytes, ImageFormat::Jpeg)
            .unwrap();
        let mut head = bytes.into_inner();
        let scan = head
            .windows(2)
            .position(|pair| pair == b"\xff\xda")
            .unwrap();
        let mut data = head.split_off(scan + 14);
        data.truncate(data.len() - END.len());
        head.splice(scan..scan, *b"\xff\xdd\0\x04\0\x01");
        (head, data)
    };
    // Each block of a plain picture codes alike after a restart.
    let (head, _) = encode(32);
    let (_, block) = encode(8);
    let file = |restarts: &[u8]| {
        let later = restarts
            .iter()
            .map(|&marker| [&[0xff, marker], &block[..]].concat());
        [&head, &block, &later.collect::<Vec<_>>().concat(), END].concat()
    };
    let whole = decode_photo(&file(&[0xd0, 0xd1, 0xd2])).unwrap();
    assert_eq!(whole[(31, 0)], whole[(0, 0)]);
    assert_says(
        decode_photo(&file(&[0xd0, 0xd2])),
        &["part of its data is missing"],
    );
}
