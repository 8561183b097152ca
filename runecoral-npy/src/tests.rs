use runecoral::{ElementType, StringBuffer, Tensor};

use crate::{Array, save};

/// A file as `numpy.save` lays it out, for a dictionary that fits its usual 128 bytes.
fn file(dictionary: &str, data: &[u8]) -> Vec<u8> {
    let text = format!("{dictionary:117}\n");
    [b"\x93NUMPY\x01\x00\x76\x00", text.as_bytes(), data].concat()
}

fn row_major(descr: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let dictionary = format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}, }}");
    file(&dictionary, data)
}

#[test]
fn writes_what_numpy_writes() {
    let shapes: [(&[usize], _); 3] = [(&[], "()"), (&[1], "(1,)"), (&[1, 1], "(1, 1)")];
    for (shape, text) in shapes {
        let saved = save(&Tensor::from_slice(&[258i16], shape)).unwrap();
        assert_eq!(saved, row_major("'<i2'", text, &[2, 1]));
    }
    let strings = StringBuffer::new(["a", "bc"]);
    let saved = save(&strings.tensor(&[2])).unwrap();
    assert_eq!(saved, row_major("'|S2'", "(2,)", b"a\0bc"));
}

#[test]
fn reads_any_order_of_bytes_axes_and_keys() {
    let dictionary = r#"{"shape":[2,3],"fortran_order":True,"descr":">i2"}"#;
    let data = [1i16, 4, 2, 5, 3, 6].map(i16::to_be_bytes).concat();
    let array = Array::parse(&file(dictionary, &data)).unwrap();
    assert_eq!(array.shape, [2, 3]);
    assert_eq!(array.tensor().element_type, ElementType::Int16);
    let expected = [1i16, 2, 3, 4, 5, 6].map(i16::to_ne_bytes).concat();
    assert_eq!(array.tensor().buffer, expected);
}

#[test]
fn reads_later_versions_and_unicode() {
    let text = b"{'descr': '>U2', 'fortran_order': False, 'shape': (1,)}\n";
    let length = (text.len() as u32).to_le_bytes();
    for version in [2, 3] {
        let start = [&b"\x93NUMPY"[..], &[version, 0], &length, text].concat();
        let array = Array::parse(&[&start[..], b"\0\0\0\xe9\0\0\0\0"].concat()).unwrap();
        let tensor = array.tensor();
        assert!(tensor.strings().unwrap().iter().eq(["é".as_bytes()]));
    }
}

#[test]
fn names_what_is_wrong() {
    let huge = "(4294967295, 4294967295, 4294967295)";
    let cases = [
        (b"PK\x03\x04".to_vec(), ".npz archive"),
        (b"1,2".to_vec(), "signature"),
        (b"\x93NUMPY\x04\x00\0\0\0\0".to_vec(), "version 4.0"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff".to_vec(), "cut short"),
        (file("{'descr': '<f4'}", &[]), "expected 'fortran_order'"),
        (row_major("'|O'", "(1,)", &[]), "pickled"),
        (row_major("[('a', '<f4')]", "(1,)", &[]), "records"),
        (row_major("'<M8[ns]'", "()", &[0; 8]), "type <M8[ns]"),
        (row_major("'<f16'", "()", &[0; 16]), "type <f16"),
        (row_major("'>c1'", "()", &[0]), "type >c1"),
        (row_major("'|S0'", "(1,)", &[]), "type |S0"),
        (row_major("'<f4'", "(-1,)", &[]), "a dimension's size"),
        (row_major("'<f4'", huge, &[]), "cannot have the shape"),
        (row_major("'<f4'", "(2,)", &[0; 7]), "needs 8 bytes"),
    ];
    for (file, words) in cases {
        let message = Array::parse(&file).err().unwrap().to_string();
        assert!(message.contains(words), "{message:?} lacks {words:?}");
    }
}

#[test]
fn a_cut_file_is_refused_and_a_changed_byte_does_not_panic() {
    let sound = row_major("'>c8'", "(1, 2)", &[0; 16]);
    for at in 0..sound.len() {
        assert!(Array::parse(&sound[..at]).is_err());
        let mut changed = sound.clone();
        for byte in 0..=u8::MAX {
            changed[at] = byte;
            if let Ok(array) = Array::parse(&changed) {
                save(&array.tensor()).unwrap();
            }
        }
    }
}
