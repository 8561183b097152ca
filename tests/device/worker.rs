//! Starting a worker process from any application, and leaving that application alone.

use std::{
    env, fs, io,
    mem::MaybeUninit,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{self, Command, Stdio},
    thread,
};

use runecoral::Backend::{Cpu, EdgeTpu};
use runecoral_testing::{fixtures::*, paths::repository};

use crate::{harness::Test, support::*};

const APPLICATION: &str = include_str!("hosts/application.c");

pub fn tests() -> Vec<Test> {
    let mut tests = vec![
        test!(by_default_libedgetpu_is_in_a_process_apart),
        test!(a_worker_starts_after_the_executable_was_replaced),
        test!(a_stray_variable_makes_no_worker).env("RUNECORAL_WORKER", "0:0"),
        test!(
            an_application_may_handle_signals_its_own_way,
            UNPLUG_AFTER = 1
        ),
        test!(without_a_worker_the_cpu_answers_and_says_why),
        test!(no_process_starts_until_libedgetpu_is_installed)
            .env("RUNECORAL_LIBEDGETPU", "lib/libedgetpu.so.1"),
        test!(one_process_does_all_the_looking, PRESENT_FILE = "plugged"),
        test!(a_hung_worker_dies_with_its_parent, HANG_AFTER = 0),
    ];
    let in_library = |name, flags: &'static [&str], steps: &'static [&str]| {
        let run = move || check_application(application(flags, steps));
        library_test(name, run)
    };
    let linked = &["-Wl,--no-as-needed", "./plugin.so"];
    tests.extend([
        in_library("position_independent", &["-fPIE", "-pie"], &[]),
        in_library("fixed_address", &["-no-pie"], &[]),
        in_library("deleted", &[], &["delete"]),
        in_library("replaced", &[], &["delete", "replace"]),
        in_library("linked_and_deleted", linked, &["delete"]),
        in_library("daemon", &[], &["daemon"]),
        library_test("needing_the_application", needing_the_application),
    ]);
    tests
}

/// Runs this test again in another process. There it returns `None`.
fn again(executable: impl AsRef<Path>) -> Option<Command> {
    let mut command = Command::new(executable.as_ref());
    command.env("IS_SECOND_RUN", "1");
    env::var_os("IS_SECOND_RUN").is_none().then_some(command)
}

fn last_worker() -> u32 {
    pid_of(logged("awake").last().unwrap())
}

fn by_default_libedgetpu_is_in_a_process_apart() {
    // SAFETY: the name is a C string. Unlike Rust's files, this one is inherited.
    assert!(unsafe { libc::creat(c"private".as_ptr(), 0o600) } >= 0);
    let load = || builder().load(&packed("")).unwrap();
    let mut context = thread::spawn(load).join().unwrap();
    assert_eq!(answered_by(&mut context, 0), EdgeTpu);

    let worker = last_worker();
    let own_memory = fs::read_to_string("/proc/self/maps").unwrap();
    assert!(!own_memory.contains("libedgetpu.so"));
    assert!(own_memory.contains("memfd:runecoral-tensors"));
    for entry in fs::read_dir(format!("/proc/{worker}/fd")).unwrap() {
        let file = entry.unwrap().path().read_link().unwrap_or_default();
        assert!(!file.ends_with("private"));
    }
    // SAFETY: this only asks.
    let group = unsafe { libc::getpgid(worker.cast_signed()) };
    assert_eq!(group, worker.cast_signed(), "Ctrl-C would reach it");
}

fn link_or_copy(source: &Path, target: &str) {
    if fs::hard_link(source, target).is_err() {
        fs::copy(source, target).unwrap();
    }
}

fn a_worker_starts_after_the_executable_was_replaced() {
    if let Some(mut command) = again("./application") {
        link_or_copy(&env::current_exe().unwrap(), "application");
        assert!(command.env("PATH", "").status().unwrap().success());
        return assert_eq!(logged("inference").len(), 1);
    }
    fs::remove_file("application").unwrap();
    symlink("/bin/false", "application").unwrap();
    let mut context = builder().load(&packed("")).unwrap();
    assert_eq!(answered_by(&mut context, 0), EdgeTpu);
    assert_ne!(last_worker(), process::id());
}

/// The token of a real worker, with another socket or none.
fn a_stray_variable_makes_no_worker() {
    let Some(mut command) = again(env::current_exe().unwrap()) else {
        return fs::write("main ran", "").unwrap();
    };
    let _context = builder().load(&packed("")).unwrap();
    let variables = fs::read_to_string(format!("/proc/{}/environ", last_worker())).unwrap();
    let token = variables
        .split('\0')
        .find_map(|variable| variable.strip_prefix("RUNECORAL_WORKER="));
    command.env("RUNECORAL_WORKER", token.unwrap());
    let (socket, _) = std::os::unix::net::UnixStream::pair().unwrap();
    for stdin in [Stdio::null(), std::os::fd::OwnedFd::from(socket).into()] {
        assert!(command.stdin(stdin).status().unwrap().success());
        fs::remove_file("main ran").unwrap();
    }
}

fn an_application_may_handle_signals_its_own_way() {
    // SAFETY: neither setting runs any code.
    unsafe {
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        libc::signal(libc::SIGCHLD, libc::SIG_IGN);
    }
    let mut context = builder().load(&packed("")).unwrap();
    assert_eq!(answered_by(&mut context, 0), EdgeTpu);
    assert_eq!(answered_by(&mut context, 1), Cpu);
    eventually(|| answered_by(&mut context, 2) == EdgeTpu);

    // The next request is written to a socket that nobody reads.
    let worker = last_worker();
    signal(worker, libc::SIGKILL);
    eventually(|| !is_running(worker));
    assert_eq!(answered_by(&mut context, 3), Cpu);
}

fn without_a_worker_the_cpu_answers_and_says_why() {
    let no_more_files = libc::rlimit {
        rlim_cur: 3,
        rlim_max: 3,
    };
    // SAFETY: the limit is only read.
    unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &no_more_files) };
    let mut context = builder().load(&packed("")).unwrap();
    assert_eq!(answered_by(&mut context, 0), Cpu);
    let phrases = ["Too many open files", "--no-isolate", ".isolate(false)"];
    assert_error(Err::<(), _>(context.fallback_reason().unwrap()), &phrases);
    assert_error(builder().isolate(true).load(&packed("")), &phrases);
}

fn await_failed_attempts(count: usize) {
    let attempts = || printed().matches("still unusable").count();
    eventually(|| attempts() >= count);
}

/// Grows with each child that has ended.
fn page_faults_of_children() -> libc::c_long {
    let mut usage = MaybeUninit::zeroed();
    // SAFETY: the structure has only integers, and the call fills it.
    unsafe {
        libc::getrusage(libc::RUSAGE_CHILDREN, usage.as_mut_ptr());
        usage.assume_init().ru_minflt
    }
}

fn no_process_starts_until_libedgetpu_is_installed() {
    // The test runner's search path has a folder that a build may be writing to.
    if let Some(mut command) = again(env::current_exe().unwrap()) {
        let status = command.env_remove("LD_LIBRARY_PATH").status();
        return assert!(status.unwrap().success());
    }
    let mut context = builder().load(&packed("")).unwrap();
    assert!(context.fallback_reason().unwrap().contains("is not at"));
    let before = page_faults_of_children();
    await_failed_attempts(3);
    assert_eq!(page_faults_of_children(), before);

    symlink(stand_in().parent().unwrap(), "lib").unwrap();
    eventually(|| answered_by(&mut context, 0) == EdgeTpu);
}

fn one_process_does_all_the_looking() {
    let mut context = builder().load(&packed("")).unwrap();
    let _other = builder().load(&packed("")).unwrap();
    await_failed_attempts(6);
    assert_eq!(page_faults_of_children(), 0);
    plug_in();
    eventually(|| answered_by(&mut context, 0) == EdgeTpu);
}

fn a_hung_worker_dies_with_its_parent() {
    let Some(mut command) = again(env::current_exe().unwrap()) else {
        let builder = builder().timeout(FOR_EVER);
        return builder.load(&compiled("")).unwrap().invoke().unwrap();
    };
    let mut parent = command.spawn().unwrap();
    eventually(|| !logged("hung").is_empty());
    let worker = last_worker();
    assert!(worker != parent.id() && is_running(worker));
    parent.kill().and_then(|()| parent.wait()).unwrap();
    eventually(|| !is_running(worker));
}

/// Cargo builds the library as an example, so `cargo test --test device` alone does not.
fn plugin() -> Result<PathBuf, String> {
    let executable = env::current_exe().unwrap();
    let apart_from_build_folder = repository("target/debug");
    let in_examples = |folder: &Path| folder.join("examples/libtest_plugin.so");
    let file = executable
        .ancestors()
        .chain([&*apart_from_build_folder])
        .map(in_examples)
        .find(|file| file.exists());
    file.ok_or("run `cargo build --example test_plugin` first".to_owned())
}

fn library_test(variant: &str, function: impl Fn() + Send + 'static) -> Test {
    Test::new(module_path!(), "from_a_shared_library", function)
        .variant(variant)
        .library("PLUGIN", plugin())
}

fn application(flags: &[&str], steps: &[&str]) -> Command {
    link_or_copy(Path::new(&env::var_os("PLUGIN").unwrap()), "plugin.so");
    let flags = [flags, &["-rdynamic", "-ldl"]].concat();
    fs::copy(compile("application", APPLICATION, &flags), "application").unwrap();
    let mut command = Command::new("./application");
    command.args(steps).env("PATH", "");
    command
}

fn check_application(mut application: Command) {
    fs::write("model.tflite", packed("").bytes()).unwrap();
    fs::write("frame", frame(1)).unwrap();
    let mut child = application.stderr(Stdio::piped()).spawn().unwrap();
    let complaints = io::read_to_string(child.stderr.take().unwrap()).unwrap();
    assert_eq!(complaints, "");
    assert!(child.wait().unwrap().success());
    assert_eq!(fs::read("answer").unwrap(), device_answer(&frame(1)));
    assert_ne!(last_worker(), child.id());
    assert_eq!(fs::read_to_string("mains").unwrap(), "main\n");
}

/// As with a Python module, the worker loads only where the application's symbols are.
fn needing_the_application() {
    let source = "extern int application_symbol; int *needed = &application_symbol;";
    let mut application = application(&[], &["delete", "replace"]);
    application.env("LD_PRELOAD", shared_library("needy.so", source, &[]));
    check_application(application);
}
