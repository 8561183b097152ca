//! `TfLiteTensor`. Programs read its fields as well as calling its functions, so it has them all.

use std::{
    ffi::{CString, c_char, c_int, c_void},
    ptr, slice,
};

use runecoral::{
    ElementType, TensorInfo,
    interpreter::{Buffer, Subgraph},
};

use crate::boundary::{Reporter, Result, Status, array, c_string, required};

/// `kTfLiteArenaRw`: the memory is not the program's to free.
const IN_ARENA: c_int = 2;
const NO_BUFFER_HANDLE: c_int = -1;

/// A `TfLiteIntArray`. It comes from `malloc`, since Go's binding frees and replaces one.
#[repr(transparent)]
struct IntArray(*mut c_int);

impl IntArray {
    fn new(values: &[c_int]) -> Result<IntArray> {
        // SAFETY: the block has room for the count and the values, and is written only if it
        // exists.
        unsafe {
            let block = libc::calloc(values.len() + 1, size_of::<c_int>()).cast::<c_int>();
            if block.is_null() {
                return Err("out of memory".into());
            }
            block.write(values.len() as c_int);
            ptr::copy_nonoverlapping(values.as_ptr(), block.add(1), values.len());
            Ok(IntArray(block))
        }
    }

    fn values(&self) -> &[c_int] {
        if self.0.is_null() {
            return &[];
        }
        // SAFETY: a count, and then so many values, whoever made it.
        unsafe { slice::from_raw_parts(self.0.add(1), self.0.read().try_into().unwrap_or(0)) }
    }
}

impl Drop for IntArray {
    fn drop(&mut self) {
        // SAFETY: it is null or from `malloc`, and this is its only owner.
        unsafe { libc::free(self.0.cast()) }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct QuantizationParams {
    scale: f32,
    zero_point: i32,
}

/// Only the quantization of a whole tensor is given, in `Tensor::params`.
#[repr(C)]
#[derive(Default)]
struct NoQuantization {
    kind: c_int,
    params: usize,
}

#[repr(C)]
pub struct Tensor {
    element_type: c_int,
    data: *mut u8,
    dims: IntArray,
    params: QuantizationParams,
    allocation_type: c_int,
    bytes: usize,
    allocation: usize,
    name: *const c_char,
    delegate: usize,
    buffer_handle: c_int,
    data_is_stale: bool,
    is_variable: bool,
    quantization: NoQuantization,
    sparsity: usize,
    dims_signature: IntArray,

    // C knows of nothing from here on.
    id: usize,
    reporter: Reporter,
    /// What `data` points into, unless the program has given strings that are not adopted yet.
    buffer: Option<Buffer>,
    given_strings: Vec<u8>,
    owned_name: CString,
}

impl Tensor {
    pub fn new(graph: &Subgraph, id: usize, reporter: Reporter) -> Result<Tensor> {
        let info = graph.tensor(id)?;
        let owned_name = c_string(&info.name());
        let params = info.quantization().map(|found| QuantizationParams {
            scale: found.scale,
            zero_point: found.zero_point,
        });
        let mut tensor = Tensor {
            element_type: info.element_type() as c_int,
            data: ptr::null_mut(),
            dims: IntArray::new(&[])?,
            params: params.unwrap_or_default(),
            allocation_type: IN_ARENA,
            bytes: 0,
            allocation: 0,
            name: owned_name.as_ptr(),
            delegate: 0,
            buffer_handle: NO_BUFFER_HANDLE,
            data_is_stale: false,
            is_variable: false,
            quantization: NoQuantization::default(),
            sparsity: 0,
            dims_signature: IntArray::new(&graph.shape_signature(id)?)?,
            id,
            reporter,
            buffer: None,
            given_strings: Vec::new(),
            owned_name,
        };
        tensor.refresh(graph)?;
        Ok(tensor)
    }

    /// Shows the present shape and memory.
    pub fn refresh(&mut self, graph: &Subgraph) -> Result<()> {
        let info = graph.tensor(self.id)?;
        let shape = info.descriptor().shape;
        if self.dims.values() != &*shape {
            self.dims = IntArray::new(&shape)?;
        }
        if self.buffer.is_none() || !graph.is_constant(self.id) {
            self.buffer = graph.buffer(self.id).ok();
        }
        let memory = self.buffer.as_ref().map(Buffer::as_raw);
        self.data = memory.map_or(ptr::null_mut(), <*mut [u8]>::cast);
        self.bytes = memory.map_or(info.byte_length(), <*mut [u8]>::len);
        Ok(())
    }

    fn holds_strings(&self) -> bool {
        self.element_type == ElementType::String as c_int
    }

    /// Takes in strings that the program has pointed `data` at.
    pub fn adopt_strings(&mut self, graph: &mut Subgraph) -> Result<()> {
        let own = self.buffer.as_ref().filter(|_| self.holds_strings());
        let is_own = own.is_some_and(|own| own.as_raw().cast() == self.data);
        if !self.holds_strings() || self.data.is_null() || is_own {
            return Ok(());
        }
        // SAFETY: whoever set `data` set `bytes` to its length.
        let packed = unsafe { array(self.data, self.bytes, "the strings") }?;
        let count = packed.first_chunk().ok_or("the strings have no count")?;
        let count = usize::try_from(i32::from_le_bytes(*count))?;
        if graph.tensor(self.id)?.element_count() != count {
            graph.resize_input(self.id, &[count])?;
        }
        let info = TensorInfo::clone(graph.tensor(self.id)?);
        Ok(graph.set_tensor(self.id, &info.view(packed))?)
    }

    fn memory(&self, size: usize) -> Result<*mut u8> {
        let name = &self.owned_name;
        if self.data.is_null() {
            return Err(format!("the tensor {name:?} has no memory: allocate it first").into());
        }
        if size != self.bytes {
            let bytes = self.bytes;
            return Err(format!("the tensor {name:?} has {bytes} bytes, not {size}").into());
        }
        Ok(self.data)
    }
}

fn read<T>(tensor: Option<&Tensor>, field: impl FnOnce(&Tensor) -> T) -> Option<T> {
    Reporter::default().attempt(|| required(tensor, "the tensor").map(field))
}

fn reporter_of(tensor: Option<&Tensor>) -> Reporter {
    tensor.map(|tensor| tensor.reporter).unwrap_or_default()
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteTensorType(tensor: Option<&Tensor>) -> c_int {
    read(tensor, |tensor| tensor.element_type).unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteTensorNumDims(tensor: Option<&Tensor>) -> i32 {
    read(tensor, |tensor| tensor.dims.values().len() as i32).unwrap_or(-1)
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteTensorDim(tensor: Option<&Tensor>, axis: i32) -> i32 {
    let size = reporter_of(tensor).attempt(|| {
        let sizes = required(tensor, "the tensor")?.dims.values();
        let size = usize::try_from(axis).ok().and_then(|axis| sizes.get(axis));
        Ok(*size.ok_or_else(|| format!("the shape {sizes:?} has no axis {axis}"))?)
    });
    size.unwrap_or(-1)
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteTensorByteSize(tensor: Option<&Tensor>) -> usize {
    read(tensor, |tensor| tensor.bytes).unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteTensorData(tensor: Option<&Tensor>) -> *mut c_void {
    read(tensor, |tensor| tensor.data.cast()).unwrap_or(ptr::null_mut())
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteTensorName(tensor: Option<&Tensor>) -> *const c_char {
    read(tensor, |tensor| tensor.name).unwrap_or(ptr::null())
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteTensorQuantizationParams(tensor: Option<&Tensor>) -> QuantizationParams {
    read(tensor, |tensor| tensor.params).unwrap_or_default()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TfLiteTensorCopyFromBuffer(
    tensor: Option<&mut Tensor>,
    source: *const u8,
    size: usize,
) -> Status {
    reporter_of(tensor.as_deref()).status(|| {
        let tensor = required(tensor, "the tensor")?;
        if tensor.holds_strings() {
            // SAFETY: `source` is null or has `size` bytes.
            tensor.given_strings = unsafe { array(source, size, "the buffer") }?.to_vec();
            tensor.data = tensor.given_strings.as_mut_ptr();
            tensor.bytes = size;
            return Ok(());
        }
        // SAFETY: `source` is null or has `size` bytes, which the tensor's memory has too.
        unsafe { copy(source, tensor.memory(size)?, size) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TfLiteTensorCopyToBuffer(
    tensor: Option<&Tensor>,
    target: *mut u8,
    size: usize,
) -> Status {
    reporter_of(tensor).status(|| {
        let source = required(tensor, "the tensor")?.memory(size)?;
        // SAFETY: `target` is null or has `size` bytes, which the tensor's memory has too.
        unsafe { copy(source, target, size) }
    })
}

/// # Safety
/// Each pointer must be null or valid for `size` bytes. They may overlap.
unsafe fn copy(source: *const u8, target: *mut u8, size: usize) -> Result<()> {
    if size > 0 && (source.is_null() || target.is_null()) {
        return Err("the buffer is null".into());
    }
    // SAFETY: both are valid for `size` bytes, as any pointer is for none.
    unsafe { ptr::copy(source, target, size) };
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteTypeGetName(element_type: c_int) -> *const c_char {
    let names = [
        c"NOTYPE",
        c"FLOAT32",
        c"INT32",
        c"UINT8",
        c"INT64",
        c"STRING",
        c"BOOL",
        c"INT16",
        c"COMPLEX64",
        c"INT8",
        c"FLOAT16",
        c"FLOAT64",
        c"COMPLEX128",
        c"UINT64",
        c"RESOURCE",
        c"VARIANT",
        c"UINT32",
        c"UINT16",
        c"INT4",
        c"BFLOAT16",
    ];
    let index = usize::try_from(element_type).ok();
    let name = index.and_then(|index| names.get(index));
    name.unwrap_or(&c"Unknown type").as_ptr()
}
