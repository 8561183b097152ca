//! Every file is written whole or not at all, and replaces only what the user named.

use std::{
    collections::BTreeMap,
    fs::{self, File, Permissions},
    io::{self, Read},
    os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, symlink},
    process::{Command, Stdio},
    thread,
};

use runecoral::{ElementType, GraphBuilder, Tensor, TensorSpec, ops::Options};
use runecoral_testing::fixtures;

use crate::support::{Finished, Scratch, command};

crate::tests!(
    a_failed_pack_onto_its_input_keeps_the_model,
    no_link_lets_pack_overwrite_the_twin,
    packing_in_place_leaves_the_models_other_names,
    a_symbolic_link_is_followed_and_the_mode_is_kept,
    a_model_goes_to_stdout_alone,
    a_fifo_stays_a_fifo,
    a_pipe_that_closes_early_is_a_failure,
    a_full_disk_fails_a_drawing,
    a_full_stdout_is_a_failure,
    a_failed_run_replaces_none_of_its_outputs,
    run_overwrites_no_input,
    two_outputs_are_never_one_file,
    a_made_up_name_replaces_nothing,
    a_drawing_overwrites_no_input,
    drawings_go_on_after_stdout_closes,
);

const PHOTO: &[u8] = include_bytes!("../../assets/digit.png");
const PACK: &str = "pack net_edgetpu.tflite net.tflite --output";
const RUN: &str = "run two.tflite --input x.npy --output-dir .";
const PNG: &[u8] = b"\x89PNG";

/// A folder with a compiled model, its twin, a photo, and a model with two outputs and its input.
struct Folder(Scratch);

impl Folder {
    fn new() -> Folder {
        let scratch = Scratch::new();
        // More than a pipe holds.
        let compiled = fixtures::compiled(&"x".repeat(100_000));
        scratch.write("net_edgetpu.tflite", compiled.bytes());
        scratch.write("net.tflite", fixtures::twin().bytes());
        scratch.write("a.jpg", PHOTO);

        let mut graph = GraphBuilder::new();
        let x = graph.input(TensorSpec::new("x", ElementType::Float32, &[1]));
        let many = graph.constant(&[1.0f32; 1000], &[1000]);
        for other in [x, many] {
            let sum = graph.apply("ADD", &[x, other], Options::new());
            graph.output(sum);
        }
        scratch.write("two.tflite", fixtures::finish(graph).bytes());
        let input = runecoral_npy::save(&Tensor::from_slice(&[2.0f32], &[1]));
        scratch.write("x.npy", input.unwrap());
        Folder(scratch)
    }

    fn command(&self, line: &str) -> Command {
        let mut command = command(&line.split(' ').collect::<Vec<_>>());
        command.current_dir(self.0.path(""));
        command
    }

    /// A write fails once its file has 512 bytes, as it would on a full disk.
    fn command_on_full_disk(&self, line: &str) -> Command {
        let mut shell = Command::new("sh");
        let script = format!("trap '' XFSZ; ulimit -f 1; exec \"$0\" {line}");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_runecoral")]);
        shell.current_dir(self.0.path(""));
        shell
    }

    #[track_caller]
    fn succeeds(&self, line: &str) -> Finished {
        let finished = Finished::of(self.command(line));
        assert_eq!(finished.status, 0, "{}", finished.stderr);
        finished
    }

    #[track_caller]
    fn fails_and_changes_nothing(&self, command: Command, phrase: &str) {
        let before = self.contents();
        let finished = Finished::of(command);
        assert!(self.contents() == before, "files changed");
        assert_eq!(finished.status, 1, "{}", finished.stderr);
        assert!(finished.stderr.contains(phrase), "{}", finished.stderr);
    }

    fn contents(&self) -> BTreeMap<String, Vec<u8>> {
        let entries = fs::read_dir(self.0.path("")).unwrap().map(Result::unwrap);
        let files = entries.filter(|entry| entry.file_type().unwrap().is_file());
        let names = files.map(|file| file.file_name().into_string().unwrap());
        names.map(|name| (name.clone(), self.read(&name))).collect()
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path(name)).unwrap()
    }

    fn hard_link(&self, original: &str, link: &str) {
        fs::hard_link(self.0.path(original), self.0.path(link)).unwrap();
    }

    fn symlink(&self, original: &str, link: &str) {
        symlink(original, self.0.path(link)).unwrap();
    }

    fn fifo(&self, name: &str) -> String {
        let path = self.0.path(name);
        let made = Command::new("mkfifo").arg(&path).status().unwrap();
        assert!(made.success());
        path
    }

    fn packed(&self) -> Vec<u8> {
        self.succeeds(&format!("{PACK} packed.tflite"));
        self.read("packed.tflite")
    }
}

fn a_failed_pack_onto_its_input_keeps_the_model() {
    let folder = Folder::new();
    for name in ["net_edgetpu.tflite", "new.tflite"] {
        let pack = folder.command_on_full_disk(&format!("{PACK} {name}"));
        folder.fails_and_changes_nothing(pack, &format!("cannot write {name}"));
    }
    for name in [".", "new/", "absent/new.tflite"] {
        let pack = folder.command(&format!("{PACK} {name}"));
        folder.fails_and_changes_nothing(pack, &format!("cannot write {name}"));
    }
}

fn no_link_lets_pack_overwrite_the_twin() {
    let folder = Folder::new();
    folder.hard_link("net.tflite", "hard");
    folder.symlink("hard", "soft");
    for name in ["hard", "soft", "./net.tflite"] {
        let pack = folder.command(&format!("{PACK} {name}"));
        folder.fails_and_changes_nothing(pack, "would overwrite the twin");
    }
}

fn packing_in_place_leaves_the_models_other_names() {
    let folder = Folder::new();
    let packed = folder.packed();
    let original = folder.read("net_edgetpu.tflite");
    folder.hard_link("net_edgetpu.tflite", "backup");
    folder.succeeds(&format!("{PACK} net_edgetpu.tflite"));
    assert!(folder.read("net_edgetpu.tflite") == packed);
    assert!(folder.read("backup") == original);
}

fn a_symbolic_link_is_followed_and_the_mode_is_kept() {
    let folder = Folder::new();
    let packed = folder.packed();
    let mode = |name| fs::metadata(folder.0.path(name)).unwrap().mode() & 0o7777;
    assert_eq!(mode("packed.tflite"), mode("net.tflite"));

    let old = folder.0.write("old", "an earlier model");
    fs::set_permissions(old, Permissions::from_mode(0o640)).unwrap();
    for (target, link) in [("old", "to-old"), ("absent", "to-absent")] {
        folder.symlink(target, link);
        folder.succeeds(&format!("{PACK} {link}"));
        assert!(fs::read_link(folder.0.path(link)).is_ok());
        assert!(folder.read(target) == packed);
    }
    assert_eq!(mode("old"), 0o640);
}

fn a_model_goes_to_stdout_alone() {
    let folder = Folder::new();
    let packed = folder.packed();
    let line = format!("{PACK} /dev/stdout");
    let piped = folder.command(&line).output().unwrap();
    assert!(piped.status.success() && piped.stdout == packed);
    assert!(piped.stderr.starts_with(b"wrote"));

    let log = folder.0.write("log", "earlier");
    let appended = File::options().append(true).open(log).unwrap();
    folder.command(&line).stdout(appended).output().unwrap();
    assert!(folder.read("log") == [b"earlier", &packed[..]].concat());

    let drawn = folder.command("classify --output /dev/stdout").output();
    assert!(drawn.unwrap().stdout.starts_with(PNG));
}

fn a_fifo_stays_a_fifo() {
    let folder = Folder::new();
    let fifo = folder.fifo("fifo");
    let reader = thread::spawn({
        let fifo = fifo.clone();
        || fs::read(fifo).unwrap()
    });
    folder.succeeds(&format!("{PACK} fifo"));
    assert!(fs::metadata(fifo).unwrap().file_type().is_fifo());
    assert!(reader.join().unwrap() == folder.packed());
}

fn a_pipe_that_closes_early_is_a_failure() {
    let folder = Folder::new();
    let fifo = folder.fifo("fifo");
    thread::spawn(|| File::open(fifo).unwrap().read_exact(&mut [0]).unwrap());
    let pack = folder.command(&format!("{PACK} fifo"));
    folder.fails_and_changes_nothing(pack, "cannot write fifo");
}

fn a_full_disk_fails_a_drawing() {
    let folder = Folder::new();
    for extension in ["bmp", "jpg", "png", "webp"] {
        let name = format!("full.{extension}");
        folder.symlink("/dev/full", &name);
        let classify = folder.command(&format!("classify --output {name}"));
        folder.fails_and_changes_nothing(classify, "No space left");
    }
    folder.0.write("old.bmp", "an earlier drawing");
    for line in [
        "classify --output old.bmp",
        "classify a.jpg a.jpg --output new.bmp",
    ] {
        folder.fails_and_changes_nothing(folder.command_on_full_disk(line), "cannot write");
    }
}

fn a_full_stdout_is_a_failure() {
    let folder = Folder::new();
    for line in [
        "--help",
        "--version",
        "classify",
        "ops",
        "inspect net.tflite",
    ] {
        let mut command = folder.command(line);
        command.stdout(File::create("/dev/full").unwrap());
        folder.fails_and_changes_nothing(command, "No space left");
    }
}

fn a_failed_run_replaces_none_of_its_outputs() {
    let folder = Folder::new();
    folder.0.write("output_0.npy", "an earlier result");
    let run = folder.command_on_full_disk(RUN);
    folder.fails_and_changes_nothing(run, "cannot write ./output_1.npy");

    folder.0.write("output_2.npy", "of another model");
    let warnings = folder.succeeds(RUN).stderr;
    assert!(folder.read("output_0.npy").ends_with(&4.0f32.to_ne_bytes()));
    assert!(warnings.contains("output_2.npy is not from this run"));
}

fn run_overwrites_no_input() {
    for input in ["x.npy", "two.tflite"] {
        let folder = Folder::new();
        folder.hard_link(input, "output_1.npy");
        let phrase = format!("would overwrite the input {input}");
        folder.fails_and_changes_nothing(folder.command(RUN), &phrase);
    }
}

fn two_outputs_are_never_one_file() {
    let folder = Folder::new();
    folder.symlink("output_0.npy", "output_1.npy");
    folder.fails_and_changes_nothing(folder.command(RUN), "are one file");
}

fn a_made_up_name_replaces_nothing() {
    let folder = Folder::new();
    fs::create_dir(folder.0.path("hol")).unwrap();
    for (line, taken, written) in [
        ("a.jpg --output hol", "hol/a.png", "hol/a-2.png"),
        ("a.jpg a.jpg --output b.png", "b-a.png", "b-a-2.png"),
    ] {
        folder.0.write(taken, "unrelated");
        let finished = folder.succeeds(&format!("classify --json {line}"));
        assert_eq!(folder.read(taken), b"unrelated");
        assert_eq!(finished.lines()[0]["output"], written);
        assert!(folder.read(written).starts_with(PNG));
    }
    assert!(folder.read("b-a-3.png").starts_with(PNG));
    folder.succeeds("classify a.jpg --output b-a.png");
    assert!(folder.read("b-a.png").starts_with(PNG));
}

fn a_drawing_overwrites_no_input() {
    let folder = Folder::new();
    folder.hard_link("a.jpg", "link.jpg");
    let classify = folder.command("classify a.jpg --output link.jpg");
    folder.fails_and_changes_nothing(classify, "would overwrite the photo a.jpg");

    folder.0.write("labels.txt", "3 three\n9 nine");
    folder.symlink("labels.txt", "link.png");
    let classify = folder.command("classify --labels labels.txt --output link.png");
    folder.fails_and_changes_nothing(classify, "would overwrite the input labels.txt");
}

fn drawings_go_on_after_stdout_closes() {
    let folder = Folder::new();
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    let mut classify = folder.command("classify a.jpg a.jpg --output drawn");
    let status = classify.stdout(writer).stderr(Stdio::null()).status();
    assert!(status.unwrap().success());
    assert!(folder.read("drawn/a-2.png").starts_with(PNG));
}
