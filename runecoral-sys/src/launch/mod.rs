//! Starting a worker process from any application, with no help from its `main`.
//!
//! The new process loads the same file that this code came from. A constructor in that file finds a
//! token in the environment that names the socket on its standard input, serves that socket, and
//! exits. In any other process it returns at once.

mod image;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod other_unix;
mod route;

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::{env, hint, io};

#[cfg(target_os = "linux")]
use linux as system;
#[cfg(not(target_os = "linux"))]
use other_unix as system;
pub use route::{Launched, Route, StartupOutput};

/// A function that the loader calls before `main`, or before `dlopen` returns.
pub type Constructor = extern "C" fn();

/// Defines the [`Constructor`] `$name`, which calls `$serve` with its socket in a worker process.
#[macro_export]
macro_rules! worker_constructor {
    ($name:ident, $serve:path) => {
        #[used]
        #[cfg_attr(
            target_vendor = "apple",
            unsafe(link_section = "__DATA,__mod_init_func")
        )]
        // The first priority that is not the system's, so the application's constructors never run.
        #[cfg_attr(
            not(target_vendor = "apple"),
            unsafe(link_section = ".init_array.00101")
        )]
        pub(crate) static $name: $crate::launch::Constructor = {
            extern "C" fn construct() {
                $crate::launch::construct($serve);
            }
            construct
        };
    };
}

/// The body of [`worker_constructor`].
#[doc(hidden)]
pub fn construct(serve: fn(UnixStream)) {
    if !is_worker() {
        return system::remember_own_file();
    }
    // Anyone can start a set-uid program with a token and a socket. It must not load their library.
    let is_refused = system::is_privileged();
    if !is_refused {
        leave_application();
        // SAFETY: standard input is the socket, and nothing else of this process runs again.
        serve(unsafe { UnixStream::from_raw_fd(libc::STDIN_FILENO) });
    }
    // SAFETY: this only ends the process, without the application's exit handlers.
    unsafe { libc::_exit(is_refused.into()) }
}

fn is_worker() -> bool {
    let Ok(given) = env::var(route::TOKEN_VARIABLE) else {
        return false;
    };
    route::token(io::stdin().as_fd()) == Some(given)
}

/// Lets go of all that the process inherited but its standard streams.
fn leave_application() {
    for descriptor in system::open_descriptors() {
        if descriptor > libc::STDERR_FILENO {
            // SAFETY: whoever owned it never runs again.
            unsafe { libc::close(descriptor) };
        }
    }
    // A closed pipe, a terminal that is another group's and a limit on files are all just errors.
    for signal in [libc::SIGPIPE, libc::SIGTTOU, libc::SIGXFSZ] {
        // SAFETY: ignoring a signal runs no code.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
    system::name_this_process();
}

/// The ways to start a worker, to be tried in order. There is at least one.
///
/// Naming the `constructor` makes a linker take it from a static library.
pub fn routes(constructor: &'static Constructor) -> io::Result<Vec<Route>> {
    hint::black_box(constructor);
    let privileged = || io::Error::other("this program runs with set-uid or set-gid privileges");
    if route::has_borrowed_ids() {
        return Err(privileged());
    }
    let routes = system::routes()?;
    if routes.is_empty() {
        return Err(privileged());
    }
    Ok(routes)
}

/// Makes `dlclose` leave this code in memory, as it must once a background thread may be in it.
pub fn keep_loaded() {
    if let Some(library) = system::own_library() {
        // SAFETY: the name is a C string. This loads nothing, and its handle is never closed.
        unsafe { libc::dlopen(library.name.as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD) };
    }
}

/// A copy of this process's standard error, if that is open.
pub fn copy_of_stderr() -> Option<OwnedFd> {
    io::stderr().as_fd().try_clone_to_owned().ok()
}

/// Makes `stream` this process's standard error.
pub fn redirect_stderr(stream: BorrowedFd<'_>) {
    // SAFETY: descriptor 2 stays open, and belongs to no object.
    unsafe { libc::dup2(stream.as_raw_fd(), libc::STDERR_FILENO) };
}
