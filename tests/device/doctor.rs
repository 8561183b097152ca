//! Each problem that the doctor knows, on a made-up system in the folder `root`.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
    process,
};

use runecoral::{
    AccelerationBackend, Backend,
    doctor::{self, ProblemKind, ProblemKind::*},
};
use runecoral_testing::fixtures::*;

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
    files.iter().for_each(|(name, text)| {
        fs::write(Path::new(folder).join(name), format!("{text}\n")).unwrap()
    });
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
    assert_eq!(report.is_healthy(), matches!(kind, NoFirmwareYet | SlowUsb));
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
    let (ours, other) = (process::id(), process::id() + 2);
    hold(ours, 0);
    hold(ours + 1, ours);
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
        "sudo apt install gasket-dkms",
    );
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
