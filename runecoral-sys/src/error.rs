//! The C runtime's messages, in both directions.

use std::ffi::c_char;

use crate::raw::RuneCoralError;

/// Why a call to the C runtime failed. Control characters from a model file or a library are
/// already blanked.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    pub(crate) fn new(message: &str) -> Self {
        Self(message.trim_end().replace(char::is_control, " "))
    }
}

impl From<&RuneCoralError> for Error {
    fn from(error: &RuneCoralError) -> Self {
        let bytes: Vec<u8> = error
            .message
            .iter()
            .map(|c| c.to_ne_bytes()[0])
            .take_while(|&byte| byte != 0)
            .collect();
        Self::new(&String::from_utf8_lossy(&bytes))
    }
}

impl From<&str> for RuneCoralError {
    fn from(message: &str) -> Self {
        let mut error = Self::default();
        let room = error.message.len() - 1;
        for (slot, byte) in error.message[..room].iter_mut().zip(message.bytes()) {
            *slot = c_char::from_ne_bytes([byte]);
        }
        error
    }
}

/// Makes a call that takes an error. `None` means that it failed and set that error.
pub(crate) fn checked<T>(call: impl FnOnce(&mut RuneCoralError) -> Option<T>) -> Result<T, Error> {
    let mut error = RuneCoralError::default();
    call(&mut error).ok_or_else(|| Error::from(&error))
}

/// Makes a call that takes an error, and returns false when it has set it.
pub(crate) fn succeeded(call: impl FnOnce(&mut RuneCoralError) -> bool) -> Result<(), Error> {
    checked(|error| call(error).then_some(()))
}
