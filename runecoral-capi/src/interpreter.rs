//! `TfLiteInterpreter`

use std::{
    collections::{BTreeMap, btree_map::Entry},
    ffi::{CString, c_char, c_int},
    ptr::{self, NonNull},
};

use runecoral::{
    Backend, Model,
    interpreter::{self, Subgraph},
};

use crate::{
    boundary::{Reporter, Result, Status, array, c_string, delete, required},
    options::Options,
    tensor::Tensor,
};

pub struct Interpreter {
    inner: interpreter::Interpreter,
    /// Those that the program has asked for. It keeps their addresses, so they are not boxes.
    tensors: BTreeMap<usize, NonNull<Tensor>>,
    reporter: Reporter,
    fallback_reason: CString,
}

impl Interpreter {
    fn main(&self) -> Result<&Subgraph> {
        Ok(self.inner.subgraph(0)?)
    }

    fn tensor(&mut self, id: usize) -> Result<*mut Tensor> {
        let tensor = match self.tensors.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let tensor = Tensor::new(self.inner.subgraph(0)?, id, self.reporter)?;
                place.insert(Box::leak(Box::new(tensor)).into())
            }
        };
        Ok(tensor.as_ptr())
    }

    fn for_each_tensor(
        &mut self,
        work: fn(&mut Tensor, &mut Subgraph) -> Result<()>,
    ) -> Result<()> {
        let main = self.inner.subgraph_mut(0)?;
        // SAFETY: this owns the tensors, and the program uses none during a call on it.
        let mut tensors = self
            .tensors
            .values_mut()
            .map(|tensor| unsafe { tensor.as_mut() });
        tensors.try_for_each(|tensor| work(tensor, main))
    }
}

impl Drop for Interpreter {
    fn drop(&mut self) {
        for tensor in self.tensors.values() {
            // SAFETY: it is a box that `tensor` leaked, and ends with its interpreter.
            drop(unsafe { Box::from_raw(tensor.as_ptr()) });
        }
    }
}

fn call<T>(
    interpreter: Option<&mut Interpreter>,
    work: impl FnOnce(&mut Interpreter) -> Result<T>,
) -> Option<T> {
    let reporter = interpreter.as_ref().map(|own| own.reporter);
    let reporter = reporter.unwrap_or_default();
    reporter.attempt(|| work(required(interpreter, "the interpreter")?))
}

/// Calls `work` with what the program wrote to its tensors, and then shows it their new state.
fn change(
    interpreter: Option<&mut Interpreter>,
    work: impl FnOnce(&mut interpreter::Interpreter) -> Result<()>,
) -> Status {
    let outcome = call(interpreter, |interpreter| {
        let adopted = interpreter.for_each_tensor(Tensor::adopt_strings);
        let outcome = adopted.and_then(|()| work(&mut interpreter.inner));
        interpreter.for_each_tensor(|tensor, main| tensor.refresh(main))?;
        outcome
    });
    outcome.is_none().into()
}

fn nth(ids: &[usize], index: i32, role: &str) -> Result<usize> {
    let id = usize::try_from(index).ok().and_then(|index| ids.get(index));
    let count = ids.len();
    Ok(*id.ok_or_else(|| format!("there is no {role} {index}: the model has {count}"))?)
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterCreate(
    model: Option<&Model>,
    options: Option<&Options>,
) -> *mut Interpreter {
    let defaults = Options::default();
    let options = options.unwrap_or(&defaults);
    options.reporter.create(|| {
        let model = required(model, "the model")?;
        Ok(Interpreter {
            inner: interpreter::Interpreter::new(&options.builder()?, model)?,
            tensors: BTreeMap::new(),
            reporter: options.reporter,
            fallback_reason: CString::default(),
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TfLiteInterpreterDelete(interpreter: *mut Interpreter) {
    // SAFETY: it is null, or an interpreter that the caller gives up.
    unsafe { delete(interpreter) }
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterAllocateTensors(interpreter: Option<&mut Interpreter>) -> Status {
    change(interpreter, |inner| Ok(inner.allocate(0)?))
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterInvoke(interpreter: Option<&mut Interpreter>) -> Status {
    let was_allocated = |own: &Interpreter| own.main().is_ok_and(Subgraph::is_allocated);
    let was_allocated = interpreter.as_deref().is_some_and(was_allocated);
    change(interpreter, |inner| {
        // Another number of strings has resized their tensor.
        if was_allocated {
            inner.allocate(0)?;
        }
        Ok(inner.invoke(0)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterResetVariableTensors(
    interpreter: Option<&mut Interpreter>,
) -> Status {
    change(interpreter, |inner| Ok(inner.reset_variable_tensors()?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TfLiteInterpreterResizeInputTensor(
    interpreter: Option<&mut Interpreter>,
    index: i32,
    sizes: *const c_int,
    rank: i32,
) -> Status {
    change(interpreter, |inner| {
        let rank = usize::try_from(rank).or(Err("the number of dimensions is negative"))?;
        // SAFETY: `sizes` is null or has `rank` elements.
        let sizes = unsafe { array(sizes, rank, "the shape") }?;
        let shape: Option<Vec<_>> = sizes.iter().map(|&size| size.try_into().ok()).collect();
        let shape = shape.ok_or_else(|| format!("the shape {sizes:?} has a negative size"))?;
        let main = inner.subgraph_mut(0)?;
        Ok(main.resize_input(nth(main.inputs(), index, "input")?, &shape)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterGetInputTensorCount(interpreter: Option<&mut Interpreter>) -> i32 {
    call(interpreter, |own| Ok(own.main()?.inputs().len() as i32)).unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterGetOutputTensorCount(interpreter: Option<&mut Interpreter>) -> i32 {
    call(interpreter, |own| Ok(own.main()?.outputs().len() as i32)).unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterGetInputTensorIndex(
    interpreter: Option<&mut Interpreter>,
    index: i32,
) -> i32 {
    let id = call(interpreter, |own| nth(own.main()?.inputs(), index, "input"));
    id.map_or(-1, |id| id as i32)
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterGetOutputTensorIndex(
    interpreter: Option<&mut Interpreter>,
    index: i32,
) -> i32 {
    let id = call(interpreter, |own| {
        nth(own.main()?.outputs(), index, "output")
    });
    id.map_or(-1, |id| id as i32)
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterGetInputTensor(
    interpreter: Option<&mut Interpreter>,
    index: i32,
) -> *mut Tensor {
    let find = |own: &mut Interpreter| own.tensor(nth(own.main()?.inputs(), index, "input")?);
    call(interpreter, find).unwrap_or(ptr::null_mut())
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterGetOutputTensor(
    interpreter: Option<&mut Interpreter>,
    index: i32,
) -> *mut Tensor {
    let find = |own: &mut Interpreter| own.tensor(nth(own.main()?.outputs(), index, "output")?);
    call(interpreter, find).unwrap_or(ptr::null_mut())
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterGetTensor(
    interpreter: Option<&mut Interpreter>,
    id: c_int,
) -> *mut Tensor {
    let find = |own: &mut Interpreter| {
        own.tensor(usize::try_from(id).or(Err("a tensor's number is never negative"))?)
    };
    call(interpreter, find).unwrap_or(ptr::null_mut())
}

#[unsafe(no_mangle)]
extern "C" fn runecoral_backend(interpreter: Option<&mut Interpreter>) -> *const c_char {
    let name = call(interpreter, |own| {
        Ok(match own.inner.context().map_err(Clone::clone)?.backend() {
            Backend::EdgeTpu => c"edgetpu",
            Backend::TfLite => c"tflite",
            _ => c"cpu",
        })
    });
    name.map_or(ptr::null(), |name| name.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn runecoral_fallback_reason(interpreter: Option<&mut Interpreter>) -> *const c_char {
    let reason = call(interpreter, |own| {
        let context = own.inner.context().map_err(Clone::clone)?;
        let Some(reason) = context.fallback_reason() else {
            return Ok(ptr::null());
        };
        own.fallback_reason = c_string(reason);
        Ok(own.fallback_reason.as_ptr())
    });
    reason.unwrap_or(ptr::null())
}
