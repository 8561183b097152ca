//! The part of `edgetpu_c.h` that lists devices.

use std::{
    ffi::{CString, c_char, c_int},
    ptr,
    sync::OnceLock,
};

use runecoral::{
    device::{self, Bus},
    interpreter,
};

use crate::boundary::{Reporter, c_string, required};

#[repr(C)]
struct Device {
    bus: c_int,
    /// Null after the last device.
    path: *mut c_char,
}

#[unsafe(no_mangle)]
extern "C" fn edgetpu_list_devices(count: Option<&mut usize>) -> *mut Device {
    let list = Reporter::default().attempt(|| {
        let count = required(count, "the count of devices")?;
        *count = 0;
        let devices = device::list()?;
        if devices.is_empty() {
            return Ok(ptr::null_mut());
        }
        *count = devices.len();
        let devices = devices.iter().map(|device| Device {
            bus: (device.bus == Bus::Usb).into(),
            path: c_string(&device.path).into_raw(),
        });
        let end = Device {
            bus: 0,
            path: ptr::null_mut(),
        };
        Ok(Box::into_raw(devices.chain([end]).collect::<Box<[_]>>()).cast())
    });
    list.unwrap_or(ptr::null_mut())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn edgetpu_free_devices(devices: *mut Device) {
    if devices.is_null() {
        return;
    }
    // SAFETY: this is a box from `edgetpu_list_devices`, whose last entry alone has no path.
    unsafe {
        let mut count = 0;
        while let path = (*devices.add(count)).path
            && !path.is_null()
        {
            drop(CString::from_raw(path));
            count += 1;
        }
        drop(Box::from_raw(ptr::slice_from_raw_parts_mut(
            devices,
            count + 1,
        )));
    }
}

/// `RUST_LOG` sets how much is logged.
#[unsafe(no_mangle)]
extern "C" fn edgetpu_verbosity(_level: c_int) {}

#[unsafe(no_mangle)]
extern "C" fn edgetpu_version() -> *const c_char {
    static VERSION: OnceLock<CString> = OnceLock::new();
    let describe = || {
        let version = Reporter::default().attempt(|| Ok(interpreter::edgetpu_version().ok()));
        let version = version.flatten();
        c_string(
            version
                .as_deref()
                .unwrap_or("runecoral, without libedgetpu"),
        )
    };
    VERSION.get_or_init(describe).as_ptr()
}
