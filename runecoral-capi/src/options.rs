//! `TfLiteInterpreterOptions`

use std::{
    ffi::{c_char, c_int, c_void},
    num::NonZero,
    thread,
};

use runecoral::{ContextBuilder, InferenceContext, interpreter::EdgeTpuOptions};

use crate::{
    boundary::{ReportFunction, Reporter, Result, delete, required, string},
    delegate::{self, Delegate},
};

#[derive(Debug, Default)]
pub struct Options {
    pub reporter: Reporter,
    threads: usize,
    edge_tpu: EdgeTpuOptions,
    /// The first thing that was asked for and cannot be done. A setter has no way to fail.
    refusal: Option<String>,
}

impl Options {
    pub fn builder(&self) -> Result<ContextBuilder> {
        if let Some(refusal) = &self.refusal {
            return Err(refusal.as_str().into());
        }
        // Threads beyond the cores would only wait for each other.
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let builder = InferenceContext::builder().threads(self.threads.clamp(1, cores));
        Ok(self.edge_tpu.apply(builder))
    }
}

fn change(options: Option<&mut Options>, change: impl FnOnce(&mut Options) -> Result<()>) {
    Reporter::default().attempt(|| {
        let options = required(options, "the interpreter's options")?;
        if let Err(error) = change(options) {
            options.refusal.get_or_insert(error.to_string());
        }
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterOptionsCreate() -> *mut Options {
    Reporter::default().create(|| Ok(Options::default()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TfLiteInterpreterOptionsDelete(options: *mut Options) {
    // SAFETY: they are null, or options that the caller gives up.
    unsafe { delete(options) }
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterOptionsSetNumThreads(options: Option<&mut Options>, count: i32) {
    change(options, |options| {
        options.threads = count.try_into().unwrap_or(1);
        Ok(())
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TfLiteInterpreterOptionsSetErrorReporter(
    options: Option<&mut Options>,
    reporter: Option<ReportFunction>,
    user_data: *mut c_void,
) {
    change(options, |options| {
        // SAFETY: the reporter takes `user_data` for as long as an interpreter of these options
        // lives.
        options.reporter = unsafe { Reporter::new(reporter, user_data) };
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterOptionsAddDelegate(
    options: Option<&mut Options>,
    delegate: *const c_void,
) {
    change(options, |options| {
        match delegate::find(delegate)? {
            Delegate::EdgeTpu(wanted) => options.edge_tpu = wanted,
            Delegate::Xnnpack { threads } => options.threads = options.threads.max(threads),
        }
        Ok(())
    });
}

/// TensorFlow Lite too ignores this anywhere but on Android.
#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterOptionsSetUseNNAPI(options: Option<&mut Options>, _enable: bool) {
    change(options, |_| Ok(()));
}

/// The CPU always stands by.
#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterOptionsSetEnableDelegateFallback(
    options: Option<&mut Options>,
    _enable: bool,
) {
    change(options, |_| Ok(()));
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterOptionsAddBuiltinOp(
    options: Option<&mut Options>,
    code: c_int,
    _registration: *const c_void,
    _min_version: i32,
    _max_version: i32,
) {
    change(options, |_| {
        Err(cannot_register(&format!("built-in operator {code}")))
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TfLiteInterpreterOptionsAddCustomOp(
    options: Option<&mut Options>,
    name: *const c_char,
    _registration: *const c_void,
    _min_version: i32,
    _max_version: i32,
) {
    change(options, |_| {
        // SAFETY: `name` is null or a C string.
        let name = unsafe { string(name, "the operator's name") }?;
        Err(cannot_register(&format!("the operator {name:?}")))
    });
}

fn cannot_register(operator: &str) -> Box<dyn std::error::Error> {
    format!("cannot register {operator}: runecoral runs no operator that is written in C").into()
}
