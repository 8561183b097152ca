//! Edge TPU devices and compiled nodes, through libedgetpu alone.
//!
//! libedgetpu aborts or blocks its process when a USB device misbehaves; only another process can
//! survive that.

use std::ffi::{CStr, CString, c_int};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::{process, slice};

use crate::error::{Error, checked, succeeded};
use crate::fork::ProcessId;
use crate::{ffi, raw};

/// The devices that are open in this process, or were in its parent when it forked.
static OPEN_DEVICES: AtomicUsize = AtomicUsize::new(0);
/// The process that opened them.
static OPENER: AtomicU32 = AtomicU32::new(0);

/// libedgetpu's threads and locks do not survive a fork.
fn inherited() -> Error {
    Error::new("libedgetpu cannot run in a process that was forked while it had a device open")
}

/// How a device is attached.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bus {
    /// An M.2 or PCIe card, or the Dev Board's own chip.
    Pci,
    /// A USB Accelerator.
    Usb,
}

/// The speed of a device's clock.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[repr(u8)]
pub enum Clock {
    /// Whatever the installed build of libedgetpu prefers.
    #[default]
    Default = raw::RuneCoralClock__Default as u8,
    /// 62.5 MHz.
    Low = raw::RuneCoralClock__Low as u8,
    /// 125 MHz.
    Medium = raw::RuneCoralClock__Medium as u8,
    /// 250 MHz.
    High = raw::RuneCoralClock__High as u8,
    /// 500 MHz.
    Max = raw::RuneCoralClock__Max as u8,
}

/// libedgetpu's description of itself, such as `BuildLabel(…), RuntimeVersion(14)`.
pub fn version() -> Result<String, Error> {
    // SAFETY: the answer is null or a C string that libedgetpu never frees.
    checked(|error| unsafe {
        let version = raw::runecoral_edgetpu_version(error);
        (!version.is_null()).then(|| CStr::from_ptr(version).to_string_lossy().into_owned())
    })
}

/// The bus and path of each attached device, in libedgetpu's order.
pub fn list() -> Result<Vec<(Bus, String)>, Error> {
    let mut devices = ptr::null_mut();
    let mut count = 0;
    // SAFETY: all three arguments are writable.
    succeeded(|error| unsafe { raw::runecoral_edgetpu_list(&mut devices, &mut count, error) })?;
    let mut listed = Vec::new();
    for index in 0..count {
        // SAFETY: the list has `count` entries until it is freed below.
        let device = unsafe { &*devices.add(index) };
        // SAFETY: each entry's path is a C string that lives as long as the list.
        let path = unsafe { CStr::from_ptr(device.path) };
        let bus = match device.bus {
            raw::RuneCoralBus__Pci => Bus::Pci,
            _ => Bus::Usb,
        };
        listed.push((bus, path.to_string_lossy().into_owned()));
    }
    // SAFETY: this is null or the list that we were given, and nothing points into it any more.
    unsafe { raw::runecoral_edgetpu_free_list(devices) };
    Ok(listed)
}

/// Checks that a compiled node's custom options are well formed. This needs neither libedgetpu nor
/// a device.
pub fn check_program(program: &[u8]) -> Result<(), Error> {
    // SAFETY: the pointer and the length are those of one slice, and C reads only within it.
    succeeded(|error| unsafe {
        raw::runecoral_edgetpu_check_program(program.as_ptr().cast(), program.len(), error)
    })
}

/// An open device, closed on drop.
#[derive(Debug)]
pub struct Device {
    handle: NonNull<raw::RuneCoralDevice>,
    opener: ProcessId,
}

// SAFETY: libedgetpu ties a device to no thread, so any may use and close it.
unsafe impl Send for Device {}
// SAFETY: the handle is never changed, and libedgetpu locks the device around each use.
unsafe impl Sync for Device {}

impl Device {
    /// Opens the device that [`list`] has at `path`. If it is open already it is shared, and keeps
    /// its clock speed.
    pub fn open(path: &str, clock: Clock) -> Result<Self, Error> {
        if OPEN_DEVICES.load(SeqCst) > 0 && OPENER.load(SeqCst) != process::id() {
            return Err(inherited());
        }
        let path = CString::new(path)
            .map_err(|_| Error::new("a device's path cannot hold a zero byte"))?;
        // SAFETY: the path is a C string that outlives the call, and C keeps no pointer to it.
        let handle = checked(|error| unsafe {
            NonNull::new(raw::runecoral_edgetpu_open(
                path.as_ptr(),
                clock as _,
                error,
            ))
        })?;
        OPENER.store(process::id(), SeqCst);
        OPEN_DEVICES.fetch_add(1, SeqCst);
        Ok(Self {
            handle,
            opener: ProcessId::current(),
        })
    }

    /// Fails in a forked child, which may neither use nor close its parent's device.
    pub(crate) fn check_process(&self) -> Result<(), Error> {
        if self.opener.is_current() {
            Ok(())
        } else {
            Err(inherited())
        }
    }

    pub(crate) fn as_ptr(&self) -> *mut raw::RuneCoralDevice {
        self.handle.as_ptr()
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if self.check_process().is_err() {
            return;
        }
        OPEN_DEVICES.fetch_sub(1, SeqCst);
        // SAFETY: the handle is open and ours. Every kernel and interpreter holds its device, so
        // none is left.
        unsafe { raw::runecoral_edgetpu_close(self.as_ptr()) }
    }
}

/// An input or output of a compiled node.
#[derive(Debug, Clone, PartialEq)]
pub struct Operand {
    /// The type of its elements.
    pub element_type: ffi::RuneCoralElementType,
    /// Its dimensions. Scaling the first of every operand makes a batch.
    pub shape: Vec<c_int>,
    /// Its quantization step.
    pub scale: f32,
    /// The quantized value of zero.
    pub zero_point: c_int,
}

/// libedgetpu's kernel for one compiled node, loaded on a device, with memory of its own for each
/// operand.
#[derive(Debug)]
pub struct DelegateKernel {
    handle: NonNull<raw::RuneCoralKernel>,
    device: Arc<Device>,
}

// SAFETY: a kernel is tied to no thread, and `&mut self` keeps its uses apart.
unsafe impl Send for DelegateKernel {}

impl DelegateKernel {
    /// Loads the node whose custom options are `program`. The first `input_count` operands are its
    /// inputs.
    pub fn new(
        device: Arc<Device>,
        program: &[u8],
        operands: &[Operand],
        input_count: usize,
    ) -> Result<Self, Error> {
        device.check_process()?;
        let describe = |operand: &Operand| raw::RuneCoralOperand {
            type_: operand.element_type,
            shape: operand.shape.as_ptr(),
            rank: operand.shape.len(),
            scale: operand.scale,
            zero_point: operand.zero_point,
        };
        let operands: Vec<_> = operands.iter().map(describe).collect();
        // SAFETY: the program, the operands and their shapes each come with the length of their
        // slice, and C copies them. It refuses an `input_count` that leaves no output, and types
        // and shapes that it cannot allocate; libedgetpu refuses those that differ from the
        // program's. `device` keeps the device open for as long as the kernel.
        let handle = checked(|error| unsafe {
            NonNull::new(raw::runecoral_edgetpu_prepare(
                device.as_ptr(),
                program.as_ptr().cast(),
                program.len(),
                operands.as_ptr(),
                operands.len(),
                input_count,
                error,
            ))
        })?;
        Ok(Self { handle, device })
    }

    /// The memory of an operand. It is empty if there is no such operand.
    pub fn buffer(&mut self, operand: usize) -> &mut [u8] {
        let mut size = 0;
        // SAFETY: the kernel is alive, and C answers null for an operand that it lacks. Otherwise
        // `data` has `size` initialised bytes, which only `invoke` and `drop` touch, and the borrow
        // of `self` keeps both away.
        unsafe {
            let data = raw::runecoral_edgetpu_buffer(self.handle.as_ptr(), operand, &mut size);
            if data.is_null() {
                &mut []
            } else {
                slice::from_raw_parts_mut(data.cast(), size)
            }
        }
    }

    /// Runs the node. Afterwards a state input holds the next state, and the other inputs must be
    /// filled again.
    pub fn invoke(&mut self) -> Result<(), Error> {
        self.device.check_process()?;
        // SAFETY: the kernel is alive and nothing borrows its buffers.
        succeeded(|error| unsafe { raw::runecoral_edgetpu_invoke(self.handle.as_ptr(), error) })
    }
}

impl Drop for DelegateKernel {
    fn drop(&mut self) {
        if self.device.check_process().is_err() {
            return;
        }
        // SAFETY: we own the kernel, and its device is dropped after it.
        unsafe { raw::runecoral_edgetpu_free_kernel(self.handle.as_ptr()) }
    }
}
