//! What the command does with a twin from another training.

use runecoral::ElementType;
use runecoral_testing::{
    chip::samples::halving,
    fixtures::{bytes, reverser},
    pairs::{compiled_from, trained},
};

use crate::support::{Scratch, assert_fails, json, runecoral};

crate::tests!(
    inspect_shows_which_twin_would_answer,
    a_stale_twin_is_packed_or_named_only_with_the_override,
    inspect_says_whether_the_program_can_run,
);

fn inspect_shows_which_twin_would_answer() {
    let scratch = Scratch::new();
    let model = scratch.write("net_edgetpu.tflite", compiled_from(1).bytes());
    assert!(
        runecoral(&["inspect", &model])
            .stdout
            .contains("twin          none")
    );

    let stale = scratch.write("net.tflite", trained(2).bytes());
    let finished = runecoral(&["inspect", &model]);
    assert!(
        finished
            .stdout
            .contains(&format!("mismatch, set aside: {stale}"))
    );
    assert!(
        finished
            .stderr
            .contains("warning: a twin disagrees and is set aside")
    );

    let fresh = scratch.write("fresh.tflite", trained(1).bytes());
    let twin = &json(&["inspect", &model, "--twin", &fresh])["twins"][0];
    assert_eq!(twin["source"], "given");
    assert_eq!(twin["path"], fresh);
    assert_eq!(twin["verdict"], "match");
    assert_eq!(twin["answers"], true);
}

fn a_stale_twin_is_packed_or_named_only_with_the_override() {
    let scratch = Scratch::new();
    let model = scratch.write("compiled.tflite", compiled_from(1).bytes());
    let stale = scratch.write("stale.tflite", trained(2).bytes());
    let packed = scratch.path("packed.tflite");
    let pack = ["pack", &model, &stale, "--output", &packed];
    let bench = ["bench", &model, "--twin", &stale, "--runs", "1"];
    for command in [&pack[..], &bench] {
        assert_fails(command, 1, &["weight tensors differ", "--trust-twin"]);
        json(&[command, &["--trust-twin"]].concat());
    }
    let description = json(&["inspect", &packed]);
    assert_eq!(description["backend"], "cpu");
    assert_eq!(description["twins"][0]["verdict"], "mismatch");
    assert_eq!(description["twins"][0]["answers"], true);
}

fn inspect_says_whether_the_program_can_run() {
    let scratch = Scratch::new();
    let program = halving(ElementType::UInt8, "x", "y", 8).model();
    let model = scratch.write("net_edgetpu.tflite", program.bytes());
    let text = runecoral(&["inspect", &model]).stdout;
    assert!(text.contains("program       can run on the CPU"), "{text}");
    assert!(text.contains("through its own Edge TPU program"), "{text}");

    let twin = reverser(bytes("x", &[1, 8]), bytes("y", &[1, 8]));
    scratch.write("net.tflite", twin.bytes());
    assert_eq!(json(&["inspect", &model])["fallback"], "twin");
    assert_eq!(
        json(&["inspect", &model, "--no-twin"])["fallback"],
        "program"
    );

    let unknown = scratch.write("unknown_edgetpu.tflite", compiled_from(1).bytes());
    let program = &json(&["inspect", &unknown])["program"];
    assert_eq!(program["runs_on_cpu"], false);
    assert!(program["reason"].is_string());
}
