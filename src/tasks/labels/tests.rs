//! Label files as people save them.

use super::*;

/// The names for a model of `classes` classes, joined by `|`.
fn names(text: &str, classes: usize) -> String {
    let labels = Labels::parse(text).unwrap();
    let (labels, _) = labels.fitted(Some(classes), FirstClass::Either).unwrap();
    (0..labels.len())
        .map(|index| labels.get(index).unwrap_or("-"))
        .join("|")
}

#[test]
fn files_as_people_save_them_agree() {
    for text in [
        "cat\nteddy bear\n7 up",
        "\u{feff}cat\r\nteddy bear\r\n7 up\r\n\r\n \r\n",
        "cat \rteddy bear\r7 up\r",
        "0 cat\n1 teddy bear\n2 7 up\n",
        "\u{feff}0  cat\r\n1  teddy bear\r\n\r\n2  7 up\r\n",
        "0:cat\n1: teddy bear\n2 : 7 up",
        "2\t7 up\n0\tcat\n1\tteddy bear",
        "0,cat\n1,teddy bear\n2,7 up",
        "\"0\",\"cat\"\n1,\"teddy bear\"\n,\n2,7 up",
        "0;cat;\n1;teddy bear;\n2;7 up;",
    ] {
        assert_eq!(names(text, 3), "cat|teddy bear|7 up", "{text:?}");
        assert_eq!(Labels::parse(text), Labels::parse("cat\nteddy bear\n7 up"));
    }
}

#[test]
fn gaps_and_placeholders_keep_their_place() {
    assert_eq!(names("0 cat\n3 dog", 4), "cat|-|-|dog");
    assert_eq!(
        names("0 cat\n1 dog\n2 cow\n6 hen", 4),
        "cat|dog|cow|-|-|-|hen"
    );
    assert_eq!(names("0 cat\n1\n2 dog", 3), "cat|-|dog");
    assert_eq!(names("???\ncat\nn/a\n\ndog", 5), "???|cat|n/a|-|dog");
}

#[test]
fn only_a_spreadsheets_quotes_are_removed() {
    assert_eq!(names("0 \"cat\"", 1), "\"cat\"");
    assert_eq!(
        names("0,\"7\"\" nail, steel\"\n1,\"a\" or \"b\"", 2),
        "7\" nail, steel|\"a\" or \"b\""
    );
}

#[test]
fn leading_digits_stay_in_names() {
    assert_eq!(names("3\n1\n2", 3), "3|1|2");
    assert_eq!(names("4x4\n2cv", 2), "4x4|2cv");
    assert_eq!(
        names("10 euro\n20 euro\n50 euro", 3),
        "10 euro|20 euro|50 euro"
    );
    assert_eq!(
        names("1 euro\n2 euro\n5 euro\nother", 4),
        "1 euro|2 euro|5 euro|other"
    );
    assert_eq!(names("1 euro\n1 pound", 2), "1 euro|1 pound");
    assert_eq!(
        names("30 limit\n50 limit\n70 limit\nstop", 4),
        "30 limit|50 limit|70 limit|stop"
    );
}

#[test]
fn doubtful_files_are_refused_with_the_cause() {
    for (text, cause) in [
        (
            "id name\n0 cat\n1 dog\n2 cow",
            "line 1, \"id name\", has no id",
        ),
        ("0 cat\n1 dog\n2 cow\n2 hen", "the id 2"),
        ("0 cat\n? dog\n2 cow\n3 hen\n4 fox\n5 owl", "line 2"),
        (" \n", "no labels"),
        ("c\0a\0t\0", "not UTF-8"),
    ] {
        let message = Labels::parse(text).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn every_format_gives_the_same_names() {
    for text in [
        "item {\n  id: 1\n  name: 'cat'\n}\nitem { name: \"/m/1\", id: 2, display_name: \"no\" \
         }\n# Last\nitem: { id: 3 name: 'caf\\303\\251' keypoints { id: 9 label: 'x' } }",
        "path: ../data\nnc: 3\nnames: ['cat', no, \"café\"]",
        "names:\n- cat\n- no\n- café\nnc: 3",
        "task: detect\nimgsz:\n- 640\nnames:\n  2: café\n  0: cat\n  1: no",
        "- cat\n- no\n- café",
        r#"["cat", "no", "caf\u00e9"]"#,
        "[\n  \"cat\",\n  \"no\",\n  \"café\"\n]",
        r#"{"1": "no", "0": "cat", "2": "café"}"#,
        "{\n \"no\": 1,\n \"cat\": 0,\n \"café\": 2\n}",
        r#"{"0": ["n01", "cat"], "1": ["n02", "no"], "2": ["n03", "café"]}"#,
        r#"{"categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "no"}, {"id": 3, "name": "café"}]}"#,
        r#"["cat\u0000", "no", "café"]"#,
        "{0: 'cat', 1: 'no', 2: 'café'}",
        "id,name\n0,cat\n1,no\n2,café",
        "index,mid,display_name\n0,/m/1,cat\n1,/m/2,\"no\"\n2,/m/3,café",
        "Classes\n\nLabel;Count;ID\ncafé;7;2\ncat;12;0\n;;\nno;9;1",
        "cat,0\nno,1\ncafé,2",
        "???\ncat\nno\ncafé",
        "__background__\ncat\nno\ncafé",
        "1 cat\n2 no\n3 café",
        "1. cat\n2. no\n3. café",
        "0 - cat\n1 - no\n2 - café",
        "0=cat\n1=no\n2=café",
        "no:1\ncat:0\ncafé:2",
        "\"cat\",\n\"no\",\n\"café\"",
        "cat,\nno,\ncafé,",
        "'cat', 'no', 'café'",
        "Nr;Tier\n1;cat\n2;no\n3;café",
        "name,r,g,b\ncat,0,0,0\nno,128,0,0\ncafé,64,64,0",
        "label,count\ncat,1\nno,40\ncafé,7",
        r#"{"idx_to_class": {"0": "cat", "1": "no", "2": "café"}}"#,
        "cat, no, café",
        "```yaml\nnames:\u{a0}\n\t0: cat\n\t1: no\n\t2: café\n```",
        "// Classes\n{\"0\": \" cat\", \"1\": \"no\", \"2\": \"café\", \"3\": null, \"note\": \
         \"x\"}",
        "sep=;\nMy classes;\n0;cat\n1;no\n2;café",
        "0.0,cat\n1E+00,no\n２,café",
        "0,cat\0\n1,no\n2,café",
    ] {
        assert_eq!(names(text, 3), "cat|no|café", "{text}");
        let from_windows = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
        assert_eq!(names(&from_windows, 3), "cat|no|café", "{text}");
    }
}

#[test]
fn a_label_map_keeps_its_gaps() {
    let text = "item { id: 1 name: 'cat' } item { id: 3 name: 'dog' }";
    assert_eq!(names(text, 3), "cat|-|dog");
    assert_eq!(names(text, 4), "background|cat|-|dog");
}

#[test]
fn structured_text_is_never_taken_for_names() {
    for (text, cause) in [
        ("item {\n id: 1\n name: 'cat'\n", "ends inside an item"),
        ("item { name: 'cat' }", "no id"),
        ("[\n\"cat\",\n\"dog\"", "not valid JSON"),
        ("{\"size\": 224, \"epochs\": 10}", "no list of names"),
        ("nc: 2\ntrain: images", "no list of names"),
        ("id,a,b\n0,cat,Katze\n1,dog,Hund", "which column"),
        ("id,name\n0,\n1,", "no ids and names"),
        (",cat\n1,dog\n2,cow", "has no id"),
        ("<labels>\n<name>cat</name>\n</labels>", "is no name"),
        ("CLASSES = [\n'cat',\n]", "is no name"),
    ] {
        let message = Labels::parse(text).unwrap_err().to_string();
        assert!(message.contains(cause), "{text}: {message}");
    }
}

#[test]
fn a_damaged_first_id_is_no_header() {
    for text in [
        "O,cat\n1,dog\n2,cow",
        "#REF!;cat\n2;dog\n3;cow",
        "cat,x\ndog,1\ncow,2",
    ] {
        let fitted = Labels::parse(text)
            .unwrap()
            .fitted(Some(3), FirstClass::Either);
        let message = fitted.unwrap_err().to_string();
        assert!(
            message.contains("cat") && message.contains("has no id"),
            "{message}"
        );
    }
}

#[test]
fn ids_alone_are_no_names() {
    for (text, file) in [
        ("0\n1\n2", "a.csv"),
        ("1\n2\n3", "a.csv"),
        ("id\n0\n1\n5", "a.txt"),
    ] {
        let message = Labels::from_text(text, file).unwrap_err().to_string();
        assert!(message.contains("ids but no names"), "{message}");
    }
    let digits = Labels::from_text(&(0..10).join("\n"), "a.csv").unwrap();
    assert_eq!(digits.get(9), Some("9"));
    assert_eq!(names("0\n1\n2", 3), "0|1|2");
    assert_eq!(names("name\n1\n2\n3", 3), "1|2|3");
}
