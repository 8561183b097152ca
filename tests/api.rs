//! The API that programs written for `hotg-runecoral` rely on, and the errors for bad models and
//! tensors.

use std::{borrow::Cow, ffi::CString, fmt::Debug, ptr};

use runecoral::{
    AccelerationBackend, Backend, ElementType, Error, GraphBuilder, InferError, InferenceContext,
    Limits, LoadError, Model, ModelBuilder, Quantization, Tensor, TensorDescriptor, TensorElement,
    TensorError, TensorMut, TensorSpec, ThreadPool, ffi, mimetype, ops::Options,
};

/// `y = x + [10, 20]`, with `operator` in place of the addition.
fn model_with(operator: &str) -> Vec<u8> {
    let mut graph = GraphBuilder::new();
    let x = graph.input(TensorSpec::new("x", ElementType::Float32, &[1, 2]));
    let y = graph.tensor(TensorSpec::new("y", ElementType::Float32, &[1, 2]));
    let offsets = graph.constant(&[10.0f32, 20.0], &[1, 2]);
    graph.operator(operator, &[x, offsets], &[y], Options::new());
    graph.output(y);
    ModelBuilder::new(graph).to_bytes().unwrap()
}

fn adder() -> InferenceContext {
    InferenceContext::create_context(mimetype(), &model_with("ADD"), AccelerationBackend::NONE)
        .unwrap()
}

#[track_caller]
fn assert_adds(context: &mut InferenceContext, shape: &[usize]) {
    let mut sums = [0.0f32; 2];
    context
        .infer(
            &[Tensor::from_slice(&[1.0f32, 2.0], shape)],
            &mut [TensorMut::from_slice(&mut sums, shape)],
        )
        .unwrap();
    assert_eq!(sums, [11.0, 22.0]);
}

#[track_caller]
fn assert_mentions(error: impl ToString, phrases: &[&str]) {
    let message = error.to_string();
    assert!(
        phrases.iter().all(|phrase| message.contains(phrase)),
        "{message:?} lacks one of {phrases:?}"
    );
}

fn load_error(model: &[u8]) -> Error {
    let old = InferenceContext::create_context(mimetype(), model, AccelerationBackend::NONE);
    assert_eq!(old.unwrap_err(), Error::Load(LoadError::InternalError));
    InferenceContext::builder().load_bytes(model).unwrap_err()
}

#[test]
fn a_context_describes_its_model() {
    let context = adder();
    let described = |name| TensorDescriptor {
        name,
        element_type: ElementType::Float32,
        shape: Cow::Borrowed(&[1, 2]),
    };
    assert_eq!(context.inputs().collect::<Vec<_>>(), [described(c"x")]);
    assert_eq!(context.outputs().collect::<Vec<_>>(), [described(c"y")]);
    assert_eq!(described(c"x").to_string(), "x: f32[1,2]");
    assert_eq!(described(c"\xff").to_string(), "\u{fffd}: f32[1,2]");
    assert_eq!(context.opcount(), 1);
}

#[test]
fn a_context_copies_its_model_and_moves_between_threads() {
    let mut model = model_with("ADD");
    let mut context =
        InferenceContext::create_context(mimetype(), &model, AccelerationBackend::NONE).unwrap();
    model.fill(0xAA);
    std::thread::spawn(move || assert_adds(&mut context, &[1, 2]))
        .join()
        .unwrap();
}

#[test]
fn contexts_share_a_thread_pool() {
    let builder = InferenceContext::builder().thread_pool(ThreadPool::new(3).unwrap());
    for mut context in [(); 2].map(|()| builder.load_bytes(&model_with("ADD")).unwrap()) {
        assert_eq!(context.threads(), 3);
        assert_adds(&mut context, &[1, 2]);
    }
}

#[test]
fn a_model_is_read_within_the_given_limits() {
    let bytes = model_with("ADD");
    let mut limits = Limits::default();
    limits.tensors = 3;
    assert_eq!(
        Model::from_bytes_within(&bytes, limits)
            .unwrap()
            .operators()
            .count(),
        1
    );
    limits.tensors = 2;
    assert_mentions(
        Model::from_bytes_within(&bytes, limits).unwrap_err(),
        &["Limits::tensors"],
    );
}

#[test]
fn dimensions_of_one_do_not_count() {
    let mut context = adder();
    for shape in [&[2][..], &[2, 1], &[1, 1, 2]] {
        assert_adds(&mut context, shape);
    }
}

#[test]
fn acceleration_flags_are_preferences() {
    let flags = [
        AccelerationBackend::NONE,
        AccelerationBackend::EDGETPU,
        AccelerationBackend::GPU,
    ];
    assert_eq!(flags.map(|flag| flag.bits()), [0, 1, 2]);
    for flags in flags.into_iter().chain([
        AccelerationBackend::all(),
        AccelerationBackend::currently_available(),
    ]) {
        assert_adds(
            &mut InferenceContext::create_context(mimetype(), &model_with("ADD"), flags).unwrap(),
            &[2],
        );
    }
}

#[test]
fn the_media_type_is_checked() {
    let create = |kind| {
        InferenceContext::create_context(kind, &model_with("ADD"), AccelerationBackend::NONE)
    };
    assert_eq!(mimetype(), "application/tflite-model");
    assert_eq!(
        create("image/png").unwrap_err(),
        Error::Load(LoadError::IncorrectMimeType)
    );
    assert_eq!(
        create("a\0b").unwrap_err(),
        Error::InvalidString(CString::new("a\0b").unwrap_err())
    );
}

#[test]
fn element_types_keep_their_codes_and_names() {
    use ElementType::*;
    let types = [
        NoType, Float32, Int32, UInt8, Int64, String, Bool, Int16, Complex64, Int8, Float16,
        Float64, Complex128,
    ];
    let names = [
        "?", "f32", "i32", "u8", "i64", "string", "b", "i16", "c64", "i8", "f16", "f64", "c128",
    ];
    for (code, (element_type, name)) in (0..).zip(types.into_iter().zip(names)) {
        assert_eq!(ffi::RuneCoralElementType::from(element_type), code);
        assert_eq!(ElementType::from(code), element_type);
        assert_eq!(element_type.to_string(), name);
    }
    assert_eq!(ElementType::from(1000), NoType);
}

#[test]
fn tensors_are_plain_views() {
    let mut values = [1i16, 2];
    let bytes = [1i16.to_ne_bytes(), 2i16.to_ne_bytes()].concat();
    let literal = Tensor {
        element_type: i16::ELEMENT_TYPE,
        buffer: &bytes,
        shape: Cow::Owned(vec![2, 1]),
    };
    assert_eq!(Tensor::from_slice(&values, &[2, 1]), literal.clone());
    assert_eq!(i16::byte_buffer(&values), bytes);
    i16::byte_buffer_mut(&mut values)[..2].fill(0);
    let view = TensorMut::from_slice(&mut values, &[2, 1]);
    assert_eq!(view.descriptor(), literal.descriptor());
    view.buffer[2..].fill(0xFF);
    assert_eq!(values, [0, -1]);
}

#[test]
fn a_tensor_of_the_c_runtime_can_be_described() {
    let shape = [3, 4];
    let mut raw = ffi::RuneCoralTensor {
        type_: ffi::RuneCoralElementType__UInt8,
        name: c"image".as_ptr(),
        data: ptr::null_mut(),
        shape: shape.as_ptr(),
        rank: shape.len() as ffi::size_t,
    };
    // SAFETY: the name and the shape outlive the descriptor.
    let descriptor = unsafe { TensorDescriptor::from_rune_coral_tensor(&raw) };
    assert_eq!(descriptor.to_string(), "image: u8[3,4]");
    raw.name = ptr::null();
    raw.shape = ptr::null();
    raw.rank = 0;
    // SAFETY: null pointers are allowed.
    let descriptor = unsafe { TensorDescriptor::from_rune_coral_tensor(&raw) };
    assert_eq!(descriptor.to_string(), ": u8[]");
}

#[test]
fn errors_keep_their_variants_and_traits() {
    fn distinct<E: std::error::Error + Clone + PartialEq + Debug + Send + Sync + 'static>(
        errors: &[E],
    ) {
        assert!(
            errors
                .windows(2)
                .all(|pair| pair[0] != pair[1] && pair[0].to_string() != pair[1].to_string())
        );
    }
    let copied = LoadError::Other { return_code: 9 };
    distinct(&[
        LoadError::IncorrectMimeType,
        LoadError::InternalError,
        copied,
    ]);
    distinct(&[
        Error::from(copied),
        Error::from(CString::new([0]).unwrap_err()),
    ]);
    use InferError::*;
    distinct(&[
        InterpreterError,
        DelegateError,
        ApplicationError,
        Other { return_code: 9 },
    ]);
}

#[test]
fn typed_reads_check_the_type_and_the_alignment() {
    let words = [0u32; 3];
    let shifted = Tensor {
        buffer: &u32::byte_buffer(&words)[1..9],
        ..Tensor::from_slice(&[0.0f32; 2], &[2])
    };
    assert_eq!(shifted.as_slice::<f32>(), Err(TensorError::Misaligned));
    assert_eq!(shifted.to_vec::<f32>(), Ok(vec![0.0; 2]));
    assert_mentions(shifted.to_vec::<i32>().unwrap_err(), &["f32", "i32"]);
}

#[test]
fn views_reach_the_contexts_own_memory_and_its_quantization() {
    let codes = Quantization {
        scale: 0.5,
        zero_point: -3,
    };
    let mut graph = GraphBuilder::new();
    let x = graph.input(TensorSpec::new("x", ElementType::Int8, &[1]).with_quantization(codes));
    let doubled = graph.apply("ADD", &[x, x], Options::new());
    graph.output(doubled);
    let mut context = InferenceContext::builder()
        .load_bytes(&ModelBuilder::new(graph).to_bytes().unwrap())
        .unwrap();

    assert_eq!(
        (context.backend(), context.fallback_reason()),
        (Backend::Cpu, None)
    );
    assert_eq!(context.input_info(0).unwrap().quantization(), Some(codes));
    context.input_mut(0).unwrap().as_mut_slice::<i8>().unwrap()[0] = codes.quantize(2.5);
    context.invoke().unwrap();
    assert_eq!(
        codes.dequantize(context.output(0).unwrap().as_slice::<i8>().unwrap()[0]),
        5.0
    );
    assert_mentions(context.output(1).unwrap_err(), &["no output 1"]);
}

#[test]
fn a_file_that_is_not_a_model_is_refused() {
    for bytes in [&b""[..], b"this is not a model", &[0; 100], &[0xFF; 100]] {
        assert_mentions(load_error(bytes), &["not a valid TensorFlow Lite model"]);
    }
    assert_mentions(
        InferenceContext::builder()
            .load_file("missing.tflite")
            .unwrap_err(),
        &["missing.tflite"],
    );
}

#[test]
fn a_truncated_model_is_refused() {
    let model = model_with("ADD");
    // The last bytes may be padding.
    for length in 8..model.len() - 16 {
        assert_mentions(load_error(&model[..length]), &["truncated"]);
    }
}

#[test]
fn an_unsupported_operator_is_named() {
    let error = load_error(&model_with("Teleport"));
    assert_eq!(error, Error::UnsupportedOperators(vec!["Teleport".into()]));
    assert_mentions(error, &["unsupported", "Teleport"]);
}

#[test]
fn a_compiled_model_needs_a_coral_or_a_twin() {
    // Also on a machine with a Coral, since the operator holds no program.
    assert_mentions(load_error(&model_with("edgetpu-custom-op")), &["Edge TPU"]);
    let on_the_cpu = InferenceContext::builder()
        .backend(Backend::Cpu)
        .load_bytes(&model_with("edgetpu-custom-op"));
    assert_mentions(on_the_cpu.unwrap_err(), &["Edge TPU", "twin"]);
}

#[test]
fn a_wrong_count_is_refused_and_the_context_goes_on() {
    let mut context = adder();
    let input = Tensor::from_slice(&[0.0f32; 2], &[1, 2]);
    let mut sums = [0.0f32; 2];
    for inputs in [vec![], vec![input.clone(); 2]] {
        let error = context
            .infer(&inputs, &mut [TensorMut::from_slice(&mut sums, &[1, 2])])
            .unwrap_err();
        assert_mentions(
            error,
            &[
                "wrong number of inputs",
                "x: f32[1,2]",
                &format!("{} were given", inputs.len()),
            ],
        );
        assert_adds(&mut context, &[1, 2]);
    }
    assert_mentions(
        context.infer(&[input], &mut []).unwrap_err(),
        &["wrong number of outputs", "y: f32[1,2]"],
    );
    assert_adds(&mut context, &[1, 2]);
}

#[test]
fn a_wrong_tensor_is_refused_and_the_context_goes_on() {
    let mut context = adder();
    for (element_type, length, shape, given, cause) in [
        (
            ElementType::Int32,
            8,
            vec![1, 2],
            "i32[1,2]",
            "element type",
        ),
        (ElementType::Float32, 12, vec![1, 3], "f32[1,3]", "shape"),
        (ElementType::Float32, 8, vec![-1, -2], "f32[-1,-2]", "shape"),
        (
            ElementType::Float32,
            4,
            vec![1, 2],
            "f32[1,2]",
            "length is 4 bytes",
        ),
        (
            ElementType::Float32,
            12,
            vec![1, 2],
            "f32[1,2]",
            "length is 12 bytes",
        ),
    ] {
        let mut bytes = vec![0; length];
        let mut sums = [7.0f32; 2];
        let wrong = TensorMut {
            element_type,
            buffer: &mut bytes,
            shape: shape.into(),
        };
        let error = context.infer(
            &[wrong.as_tensor()],
            &mut [TensorMut::from_slice(&mut sums, &[1, 2])],
        );
        assert_mentions(
            error.unwrap_err(),
            &["input 0", "x: f32[1,2]", given, cause],
        );
        assert_eq!(sums, [7.0; 2]);
        let error = context.infer(&[Tensor::from_slice(&sums, &[1, 2])], &mut [wrong]);
        assert_mentions(
            error.unwrap_err(),
            &["output 0", "y: f32[1,2]", given, cause],
        );
        assert_adds(&mut context, &[1, 2]);
    }
}
