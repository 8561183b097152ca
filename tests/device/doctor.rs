//! Each problem that the doctor knows, on a made-up system in the folder `root`.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
    process,
};

use runecoral::{
    AccelerationBackend, Backend, ContextBuilder, ElementType, GraphBuilder, Model, TensorSpec,
    doctor::{self, ProblemKind, ProblemKind::*, Report, Severity},
    ops::Options,
};
use runecoral_testing::{fixtures::*, paths::shared};

use crate::{harness::Test, support::*};

const STICK: &str = "root/sys/bus/usb/devices/2-1";
const NODE: &str = "root/dev/bus/usb/002/005";
const CARD: &str = "root/sys/bus/pci/devices/0000:03:00.0";

pub fn tests() -> Vec<Test> {
    let own_library = |test: Test| test.env("RUNECORAL_LIBEDGETPU", "./libedgetpu.so.1");
    let tests = [
        test!(a_working_stick_has_no_problem),
        own_library(test!(no_libedgetpu)),
        own_library(test!(libedgetpu_for_another_architecture)),
        own_library(test!(libedgetpu_with_a_missing_dependency)),
        own_library(test!(a_file_that_is_not_libedgetpu)),
        test!(no_device, DEVICES = 0),
        test!(a_device_that_libedgetpu_does_not_list, DEVICES = 0),
        test!(a_stick_before_its_first_use),
        test!(a_usb_2_link),
        test!(a_container_without_the_device_node),
        test!(no_permission_on_the_device_node),
        test!(a_device_that_another_process_holds),
        test!(a_card_without_its_drivers, DEVICES = 0),
        test!(a_hot_card),
        own_library(test!(a_libedgetpu_before_release_16)),
        test!(a_stick_that_a_hidden_process_holds),
        test!(a_stick_that_another_process_is_opening),
        test!(a_card_that_a_hidden_process_holds),
        test!(a_container_with_half_of_a_dual_card),
        test!(each_selected_device_is_opened, DEVICES = 3),
        test!(a_device_that_does_not_open, DENY_OPEN = 1),
        test!(the_answer_is_compared_with_the_cpus),
        test!(a_device_that_fails_the_model, UNPLUG_AFTER = 2),
        test!(
            cold_sticks_keep_their_numbers,
            DEVICES = 2,
            COLD = 1,
            FIRMWARE_DIR = "."
        )
        .on_release("16"),
    ];
    let tests = tests.map(|test| {
        test.env("RUNECORAL_LIBTFLITE", "")
            .env("RUNECORAL_LIBTFLITE_GPU", "")
    });
    tests
        .into_iter()
        .chain([test!(a_named_tensorflow_lite_that_is_missing)])
        .collect()
}

fn write(folder: &str, files: &[(&str, &str)]) {
    fs::create_dir_all(folder).unwrap();
    for (name, text) in files {
        fs::write(Path::new(folder).join(name), format!("{text}\n")).unwrap();
    }
}

fn stick(changes: &[(&str, &str)]) {
    write(
        "root/sys/bus/usb/devices/1-1",
        &[
            ("idVendor", "046d"),
            ("idProduct", "c077"),
            ("speed", "1.5"),
        ],
    );
    write(
        STICK,
        &[
            ("idVendor", "18d1"),
            ("idProduct", "9302"),
            ("speed", "5000"),
            ("busnum", "2"),
            ("devnum", "5"),
        ],
    );
    write(STICK, changes);
    write("root/dev/bus/usb/002", &[("005", "")]);
}

/// Checks that the doctor finds this problem and no other.
#[track_caller]
fn assert_finds(kind: ProblemKind, in_summary: &str, in_fix: &str) {
    let report = doctor::examine();
    let [problem] = &report.problems[..] else {
        panic!("{report}")
    };
    assert!(
        problem.kind == kind
            && problem.summary.contains(in_summary)
            && problem.fix.contains(in_fix),
        "{report}"
    );
    assert!(report.to_string().contains(&problem.fix));
    assert_eq!(
        report.is_healthy(),
        matches!(kind, NoFirmwareYet | SlowUsb | OldLibrary)
    );
}

#[track_caller]
fn assert_open_is_not_tried(phrase: &str) {
    assert_error(
        builder().backend(Backend::EdgeTpu).load(&compiled("")),
        &[phrase, "to fix it"],
    );
    assert!(
        builder()
            .load(&packed(""))
            .unwrap()
            .fallback_reason()
            .unwrap()
            .contains(phrase)
    );
    assert_eq!(
        AccelerationBackend::currently_available(),
        AccelerationBackend::NONE
    );
    assert!(logged("device=").is_empty());
}

fn a_working_stick_has_no_problem() {
    stick(&[]);
    let _open = builder().load(&compiled("")).unwrap();
    let report = doctor::examine();
    assert!(
        report.is_healthy() && report.problems.is_empty(),
        "{report}"
    );
    let (library, kernels) = (
        stand_in().display().to_string(),
        format!("CPU kernels: {}", report.isa.as_ref().unwrap()),
    );
    for phrase in [
        &*library,
        "RuntimeVersion(14)",
        "usb /sys/bus/usb/devices/2-1, 5000 Mbit/s",
        &kernels,
    ] {
        assert!(report.to_string().contains(phrase), "{report}");
    }
    assert_eq!(report.devices.len(), 1);
}

fn no_libedgetpu() {
    stick(&[]);
    assert_finds(
        NoLibrary,
        "libedgetpu is not at ./libedgetpu.so.1",
        "unset RUNECORAL_LIBEDGETPU",
    );
}

fn libedgetpu_for_another_architecture() {
    stick(&[]);
    let (mut library, machine_at) = (fs::read(stand_in()).unwrap(), 18);
    let (machine, name) = if cfg!(target_arch = "aarch64") {
        (62, "x86_64")
    } else {
        (183, "aarch64")
    };
    library[machine_at] = machine;
    fs::write("libedgetpu.so.1", library).unwrap();
    assert_finds(
        WrongArchitecture,
        &format!("is built for {name}"),
        std::env::consts::ARCH,
    );
}

fn libedgetpu_with_a_missing_dependency() {
    stick(&[]);
    let dependency = shared_library(
        "libusb-absent.so",
        "int answer(void) { return 0; }",
        &["-Wl,-soname,libusb-absent.so"],
    );
    let source = "int answer(void); int edgetpu_create_delegate(void) { return answer(); }";
    fs::copy(
        shared_library("libedgetpu.so.1", source, &[dependency.to_str().unwrap()]),
        "libedgetpu.so.1",
    )
    .unwrap();
    assert_finds(
        MissingDependency,
        "needs libusb-absent.so",
        "sudo apt install libusb-1.0-0",
    );
}

fn a_file_that_is_not_libedgetpu() {
    stick(&[]);
    fs::write("libedgetpu.so.1", "<html>").unwrap();
    assert_finds(BrokenLibrary, "does not load", "unset RUNECORAL_LIBEDGETPU");
    fs::copy(
        shared_library("other.so", "int other;", &[]),
        "libedgetpu.so.1",
    )
    .unwrap();
    assert_finds(
        BrokenLibrary,
        "it has no edgetpu_create_delegate",
        "unset RUNECORAL_LIBEDGETPU",
    );
}

fn a_named_tensorflow_lite_that_is_missing() {
    let report = doctor::examine();
    assert!(
        report.is_healthy() && report.problems[0].kind == BrokenOptionalLibrary,
        "{report}"
    );
    assert!(report.problems[0].fix.contains("unset RUNECORAL_LIBTFLITE"));
}

fn no_device() {
    assert_finds(NoDevice, "no Edge TPU is attached", "lsusb");
}

fn a_device_that_libedgetpu_does_not_list() {
    stick(&[]);
    assert_finds(NotListed, "/sys/bus/usb/devices/2-1", "udevadm");
}

fn a_stick_before_its_first_use() {
    stick(&[("idVendor", "1a6e"), ("idProduct", "089a")]);
    assert_finds(NoFirmwareYet, "18d1:9302", "/dev/bus/usb");
    assert_eq!(
        builder().load(&compiled("")).unwrap().backend(),
        Backend::EdgeTpu
    );
}

fn a_usb_2_link() {
    stick(&[("speed", "480")]);
    assert_finds(SlowUsb, "480 Mbit/s", "USB 3 port");
}

fn a_container_without_the_device_node() {
    stick(&[]);
    fs::remove_file(NODE).unwrap();
    assert_finds(
        NoDeviceNode,
        "there is no /dev/bus/usb/002/005",
        "docker run -v /dev/bus/usb",
    );
    assert_open_is_not_tried("there is no /dev/bus/usb/002/005");
}

fn no_permission_on_the_device_node() {
    stick(&[]);
    fs::set_permissions(NODE, fs::Permissions::from_mode(0o444)).unwrap();
    // Root may open anything, so this thread gives that up, once the library is loaded.
    #[cfg(target_os = "linux")]
    if rustix::process::getuid().is_root() {
        runecoral::device::list().unwrap();
        fs::set_permissions(".", fs::Permissions::from_mode(0o777)).unwrap();
        rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(65534)).unwrap();
    }
    assert_finds(
        NoPermission,
        "/dev/bus/usb/002/005",
        "sudo usermod -aG plugdev $USER",
    );
    assert_open_is_not_tried("no permission");
}

fn a_device_that_another_process_holds() {
    stick(&[]);
    let command_line = {
        let _context = builder().isolate(true).load(&compiled("")).unwrap();
        let worker = pid_of(&logged("pid=")[0]);
        fs::read(format!("/proc/{worker}/cmdline")).unwrap()
    };
    fs::remove_file("log").unwrap();
    let hold = |pid: u32, parent: u32| {
        write(
            &format!("root/proc/{pid}/fd"),
            &[
                ("../comm", "frigate"),
                ("../status", &format!("PPid:\t{parent}")),
            ],
        );
        symlink("/dev/bus/usb/002/005", format!("root/proc/{pid}/fd/7")).unwrap();
    };
    let ours = process::id();
    let other = ours + 2;
    hold(ours, 0);
    hold(ours + 1, ours);
    assert_finds(DeviceBusy, "frigate", &format!("kill {}", ours + 1));
    fs::write(format!("root/proc/{}/cmdline", ours + 1), command_line).unwrap();
    assert!(doctor::examine().problems.is_empty());
    hold(other, 0);
    assert_finds(
        DeviceBusy,
        &format!("frigate (pid {other})"),
        &format!("kill {other}"),
    );
    assert_open_is_not_tried("held by another process");
}

fn a_card_without_its_drivers() {
    write(
        "root/sys/bus/pci/devices/0000:00:02.0",
        &[("vendor", "0x8086"), ("device", "0x089a")],
    );
    write(CARD, &[("vendor", "0x1ac1"), ("device", "0x089a")]);
    assert_finds(
        NoDriver,
        "0000:03:00.0 lacks the gasket and apex drivers",
        "jnicolson/gasket-builder",
    );
    assert!(!doctor::examine().to_string().contains("dtoverlay"));
    write(
        "root/sys/firmware/devicetree/base",
        &[("model", "Raspberry Pi 5 Model B Rev 1.0")],
    );
    for overlay in ["=pciex1-compat-pi5,no-mip", "=pcie-32bit-dma-pi5"] {
        assert_finds(NoDriver, "lacks", overlay);
    }
    write("root/sys/module/apex", &[]);
    assert_finds(NoDriver, "was not taken", "dmesg");
    symlink("../../drivers/vfio-pci", format!("{CARD}/driver")).unwrap();
    assert_finds(NoDriver, "vfio-pci", "/sys/bus/pci/drivers/vfio-pci/unbind");
}

fn a_hot_card() {
    write(CARD, &[("vendor", "0x1ac1"), ("device", "0x089a")]);
    symlink("../../drivers/apex", format!("{CARD}/driver")).unwrap();
    write("root/dev", &[("apex_0", "")]);
    for (temperature, is_hot) in [("52300", false), ("91050", true)] {
        write(
            "root/sys/class/apex/apex_0",
            &[("temp", temperature), ("trip_point0_temp", "84800")],
        );
        let report = doctor::examine();
        assert_eq!(
            report.devices[0].temperature,
            Some(temperature.parse::<f32>().unwrap() / 1000.0)
        );
        // The stand-in lists only USB devices.
        let kinds: Vec<_> = report
            .problems
            .iter()
            .map(|problem| problem.kind)
            .filter(|&kind| kind != NotListed)
            .collect();
        assert_eq!(kinds, if is_hot { &[TooHot][..] } else { &[] }, "{report}");
    }
}

fn a_libedgetpu_before_release_16() {
    stick(&[]);
    let mut library = fs::read(stand_in()).unwrap();
    let version = b"RuntimeVersion(14)";
    let mut windows = library.windows(version.len());
    let at = windows.position(|bytes| bytes == version).unwrap();
    library[at..][..version.len()].copy_from_slice(b"RuntimeVersion(13)");
    fs::write("libedgetpu.so.1", library).unwrap();
    assert_finds(OldLibrary, "has runtime 13", "release 16");
}

fn a_stick_that_a_hidden_process_holds() {
    stick(&[]);
    write(&format!("{STICK}:1.0"), &[]);
    symlink("../../drivers/usbfs", format!("{STICK}:1.0/driver")).unwrap();
    assert_finds(DeviceBusy, "another user or container", "fuser");
    assert_open_is_not_tried("held by another process");
    assert_eq!(tried(builder(), None).problems.len(), 1);
    assert!(logged("device=").is_empty());

    let descriptors = format!("root/proc/{}/fd", process::id());
    write(&descriptors, &[]);
    symlink("/dev/bus/usb/002/005", format!("{descriptors}/7")).unwrap();
    assert!(doctor::examine().problems.is_empty());
}

fn a_stick_that_another_process_is_opening() {
    stick(&[]);
    write(&format!("{STICK}/port"), &[]);
    let port = fs::File::open(format!("{STICK}/port")).unwrap();
    port.lock().unwrap();
    let on_device = builder().backend(Backend::EdgeTpu);
    assert_error(on_device.load(&compiled("")), &["being opened by another"]);
    assert!(logged("device=").is_empty());

    port.unlock().unwrap();
    let _context = on_device.load(&compiled("")).unwrap();
    port.try_lock().unwrap();
}

/// The problems besides that the stand-in lists no card.
fn card_problems() -> Vec<(ProblemKind, Severity)> {
    let problems = doctor::examine().problems.into_iter();
    let others = problems.filter(|problem| problem.kind != NotListed);
    others
        .map(|problem| (problem.kind, problem.severity()))
        .collect()
}

fn a_card_that_a_hidden_process_holds() {
    write("root/dev", &[("apex_0", "")]);
    let owned = |is_owned, owner: u32| {
        let files = [
            ("is_device_owned", is_owned),
            ("device_owner", &*owner.to_string()),
        ];
        write("root/sys/class/apex/apex_0", &files);
        card_problems()
    };
    assert_eq!(owned("0", 0), []);
    assert_eq!(owned("1", process::id()), []);
    assert_eq!(
        owned("1", process::id() + 1),
        [(DeviceBusy, Severity::Error)]
    );

    // The driver gives the host's number, which a container does not know for its own.
    let descriptors = format!("root/proc/{}/fd", process::id());
    write(&descriptors, &[]);
    symlink("/dev/apex_0", format!("{descriptors}/7")).unwrap();
    assert_eq!(card_problems(), []);
}

fn a_container_with_half_of_a_dual_card() {
    write("root/sys/class/apex/apex_0", &[]);
    write("root/sys/class/apex/apex_1", &[]);
    stick(&[]);
    fs::remove_file(NODE).unwrap();
    assert_eq!(card_problems(), [(NoDeviceNode, Severity::Error); 3]);
    write("root/dev", &[("apex_1", "")]);
    assert_eq!(card_problems(), [(NoDeviceNode, Severity::Note); 2]);
}

fn tried(builder: ContextBuilder, model: Option<&Model>) -> Report {
    let mut report = doctor::examine();
    doctor::try_devices(&mut report, &builder.isolate(true), model).unwrap();
    report
}

#[track_caller]
fn assert_trial_finds(report: &Report, kind: ProblemKind, phrase: &str) {
    let [problem] = &report.problems[..] else {
        panic!("{report}")
    };
    assert!(
        problem.kind == kind && problem.summary.contains(phrase),
        "{report}"
    );
    assert!(!report.is_healthy());
}

fn each_selected_device_is_opened() {
    let opened = |builder| {
        let report = tried(builder, None);
        assert!(report.is_healthy(), "{report}");
        Vec::from_iter(report.devices.iter().map(|found| found.trial.is_some()))
    };
    assert_eq!(opened(builder()), [true; 3]);
    assert_eq!(
        opened(builder().device("usb:1".parse().unwrap())),
        [false, true, false]
    );
}

fn a_device_that_does_not_open() {
    assert_trial_finds(&tried(builder(), None), DoesNotOpen, "2-1 does not open");
}

fn the_answer_is_compared_with_the_cpus() {
    // The doctor gives zeros to an input of wide integers, so the stand-in's answer is known.
    let input = TensorSpec::new("x", ElementType::Int32, &[1, 2]);
    let model = node("", std::slice::from_ref(&input), &[bytes("y", &SHAPE)]);
    let with_twin_that_gives = |answer: Vec<u8>| {
        let mut graph = GraphBuilder::new();
        graph.input(input.clone());
        let constant = graph.constant_as(bytes("answer", &SHAPE), &answer);
        let shape = graph.constant(&[1, 12], &[2]);
        let y = graph.tensor(bytes("y", &SHAPE));
        graph.operator("RESHAPE", &[constant, shape], &[y], Options::new());
        graph.output(y);
        tried(builder().twin(finish(graph)), Some(&model))
    };
    let answer = device_bytes(&[&[0; 8]], 12);
    let report = with_twin_that_gives(answer.iter().map(|code| code ^ 1).collect());
    assert!(report.to_string().contains("0.0% away"), "{report}");
    assert!(report.is_healthy());
    let report = with_twin_that_gives(answer.iter().map(|code| code ^ 0x80).collect());
    assert_trial_finds(&report, WrongAnswer, "away from the CPU's");

    let refused = doctor::try_devices(&mut doctor::examine(), &builder(), Some(&twin()));
    assert_error(refused, &["not compiled"]);
}

fn a_device_that_fails_the_model() {
    assert_trial_finds(
        &tried(builder(), Some(&packed(""))),
        DoesNotRun,
        "unplugged",
    );
}

/// libedgetpu lists the sticks without firmware first.
fn cold_sticks_keep_their_numbers() {
    let model = shared("coral/mobilenet_v1_0.25_128_quant_edgetpu.tflite");
    for (selector, port) in [("usb:0", "2-1"), ("usb:1", "2-2")] {
        let builder = builder().backend(Backend::EdgeTpu);
        let context = builder.device(selector.parse().unwrap()).load_file(&model);
        assert!(context.unwrap().device().unwrap().path.ends_with(port));
    }
    assert_eq!(logged("firmware").len(), 2);
}
