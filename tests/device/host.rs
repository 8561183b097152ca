//! Compiled nodes on a device that works.

use std::{process, thread};

use runecoral::{
    AccelerationBackend, Backend, ContextBuilder, ElementType, Error, GraphBuilder,
    InferenceContext, Tensor, TensorMut, TensorSpec,
    device::{self, Bus, ClockSpeed},
    ops::{Kernel, Node, Options, Registry},
};
use runecoral_testing::fixtures::*;

use crate::{harness::Test, support::*};

pub fn tests() -> Vec<Test> {
    let mut tests = vec![
        test!(devices_are_listed_and_chosen, DEVICES = 3),
        test!(availability_follows_the_device, PRESENT_FILE = "plugged"),
        test!(the_old_interface_takes_its_flags_as_preferences),
        test!(a_damaged_program_never_reaches_libedgetpu),
        test!(an_application_can_replace_the_operator),
        test!(
            the_next_device_is_tried_when_one_does_not_open,
            DEVICES = 2,
            DENY_OPEN = 1,
            FAULT_DEVICE = 0
        ),
        test!(a_device_cannot_be_both_in_this_process_and_isolated),
    ];
    for size in if cfg!(target_pointer_width = "64") {
        ["96", "104", "112", "128"]
    } else {
        ["56", "60", "64", "72"]
    } {
        tests.push(
            test!(any_size_of_tensor_structure_works)
                .env("STAND_IN_TENSOR_SIZE", size)
                .variant(size),
        );
    }
    macro_rules! both_ways {
        ($($function:ident),*) => {$(
            for (variant, isolate) in [("in_process", false), ("isolated", true)] {
                let function = move || $function(builder().isolate(isolate).backend(Backend::EdgeTpu));
                tests.push(Test::new(module_path!(), stringify!($function), function).variant(variant));
            }
        )*};
    }
    both_ways!(
        cpu_operators_run_around_the_node,
        signed_inputs_are_left_as_they_were,
        a_batch_runs_each_item,
        state_lasts_until_it_is_reset,
        contexts_share_one_open_device,
        libedgetpus_refusals_come_back_as_plain_text
    );
    tests
}

fn any_size_of_tensor_structure_works() {
    let model = node(
        "",
        &[bytes("a", &[1, 3]), bytes("b", &[1, 9])],
        &[bytes("c", &[1, 5]), bytes("d", &[1, 2])],
    );
    let mut context = in_process().load(&model).unwrap();
    let (a, b, mut c, mut d) = ([1u8, 2, 3], [9u8; 9], [0u8; 5], [0u8; 2]);
    let inputs = [
        Tensor::from_slice(&a, &[1, 3]),
        Tensor::from_slice(&b, &[1, 9]),
    ];
    context
        .infer(
            &inputs,
            &mut [
                TensorMut::from_slice(&mut c, &[5]),
                TensorMut::from_slice(&mut d, &[2]),
            ],
        )
        .unwrap();
    assert_eq!([&c[..], &d].concat(), device_bytes(&[&a, &b], 7));
    assert_eq!(
        (context.backend(), context.fallback_reason()),
        (Backend::EdgeTpu, None)
    );
}

fn cpu_operators_run_around_the_node(builder: ContextBuilder) {
    let mut graph = GraphBuilder::new();
    let (x, axis) = (graph.input(bytes("x", &SHAPE)), graph.constant(&[1], &[1]));
    let before = graph.apply("REVERSE_V2", &[x, axis], Options::new());
    let mapped = graph.apply(EDGETPU_OP, &[before], program(""));
    let after = graph.apply("REVERSE_V2", &[mapped, axis], Options::new());
    graph.output(after);
    let mut context = builder.load(&finish(graph)).unwrap();
    assert_eq!(
        try_infer(&mut context, &frame(1)).unwrap(),
        twin_answer(&device_answer(&twin_answer(&frame(1))))
    );
    let operators: Vec<_> = context
        .profile()
        .unwrap()
        .into_iter()
        .map(|profile| profile.operator)
        .collect();
    assert_eq!(operators, ["REVERSE_V2", EDGETPU_OP, "REVERSE_V2"]);
}

fn signed_inputs_are_left_as_they_were(builder: ContextBuilder) {
    let model = node(
        "",
        &[TensorSpec::new("x", ElementType::Int8, &[1, 3])],
        &[bytes("y", &[1, 4])],
    );
    let mut context = builder.load(&model).unwrap();
    context
        .set_input(0, &Tensor::from_slice(&[-128i8, 0, 127], &[1, 3]))
        .unwrap();
    for _ in 0..2 {
        context.invoke().unwrap();
        assert_eq!(
            context.output(0).unwrap().buffer,
            device_bytes(&[&[0, 128, 255]], 4)
        );
    }
}

fn a_batch_runs_each_item(builder: ContextBuilder) {
    let mut context = builder.load(&compiled("")).unwrap();
    let frames = [frame(1), frame(2), frame(3)];
    assert_eq!(
        try_infer(&mut context, &frames.concat()).unwrap(),
        frames.map(|frame| device_answer(&frame)).concat()
    );
    assert_eq!(context.output_info(0).unwrap().shape(), [3, 12]);
    for shape in [&[1, 13][..], &[0, 12], &[12], &[1, 1, 12]] {
        assert_error(context.resize_inputs(&[shape]), &["compiled as [1, 12]"]);
    }
    assert_error(context.resize_inputs(&[&[100_000_000, 12]]), &["too large"]);
    assert_eq!(answered_by(&mut context, 4), Backend::EdgeTpu);
}

fn state_lasts_until_it_is_reset(builder: ContextBuilder) {
    let mut context = builder.load(&compiled("stateful")).unwrap();
    for _ in 0..2 {
        let mut state = vec![0; 8];
        for number in 0..3 {
            let mut expected = device_bytes(&[&frame(number), &state], 20);
            state = expected.split_off(12);
            assert_eq!(try_infer(&mut context, &frame(number)).unwrap(), expected);
        }
        context.reset_state().unwrap();
    }
    assert_error(context.resize_inputs(&[&[2, 12]]), &["takes no batch"]);
}

fn contexts_share_one_open_device(builder: ContextBuilder) {
    let first = builder
        .clone()
        .clock_speed(ClockSpeed::Medium)
        .load(&compiled(""))
        .unwrap();
    thread::scope(|scope| {
        for selector in ["", "usb", "usb:0", "/sys/bus/usb/devices/2-1"] {
            let mut context = builder
                .clone()
                .device(selector.parse().unwrap())
                .load(&compiled(""))
                .unwrap();
            scope.spawn(move || (0..20).for_each(|number| _ = answered_by(&mut context, number)));
        }
    });
    assert_eq!(
        [
            logged("awake").len(),
            logged("clock_mhz=125").len(),
            logged("closed").len()
        ],
        [1, 1, 0]
    );
    drop(first);
    assert_eq!((logged("inference").len(), logged("closed").len()), (80, 1));
}

fn libedgetpus_refusals_come_back_as_plain_text(builder: ContextBuilder) {
    assert_error(
        builder.load(&compiled("refuse:%p %s\u{1b}")),
        &["could not load", "refuse:%p %s"],
    );
    let mut context = builder.load(&compiled("broken")).unwrap();
    for _ in 0..2 {
        assert_error(
            try_infer(&mut context, &frame(0)),
            &["The program is broken"],
        );
    }
    assert_error(builder.load(&twin()), &["not compiled"]);
}

fn devices_are_listed_and_chosen() {
    let devices = device::list().unwrap();
    assert_eq!(
        devices.iter().map(|device| device.bus).collect::<Vec<_>>(),
        [Bus::Usb; 3]
    );
    let load = |selector: &str| {
        in_process()
            .backend(Backend::EdgeTpu)
            .device(selector.parse().unwrap())
            .load(&compiled(""))
    };
    for (selector, index) in [
        ("", 0),
        ("usb", 0),
        ("usb:2", 2),
        (":1", 1),
        ("/sys/bus/usb/devices/2-3", 2),
    ] {
        assert_eq!(load(selector).unwrap().device(), Some(&devices[index]));
    }
    for selector in ["pci", "usb:3", "/dev/apex_9"] {
        assert_error(load(selector), &[selector, "/sys/bus/usb/devices/2-1"]);
    }
    assert!(
        logged("retrying").is_empty(),
        "libedgetpu was left to find that out"
    );
}

fn the_next_device_is_tried_when_one_does_not_open() {
    assert_eq!(
        builder()
            .load(&compiled(""))
            .unwrap()
            .device()
            .unwrap()
            .path,
        "/sys/bus/usb/devices/2-2"
    );
}

fn a_device_cannot_be_both_in_this_process_and_isolated() {
    let first = in_process().load(&compiled("")).unwrap();
    assert_error(
        builder().isolate(true).load(&packed("")),
        &["cannot isolate", "without isolation"],
    );
    let second = builder().load(&packed("")).unwrap();
    assert_eq!(second.device(), first.device());
    assert!(printed().contains("without isolation"));
    drop([first, second]);

    let _isolated = builder().load(&compiled("")).unwrap();
    let mut joining = in_process().load(&compiled("")).unwrap();
    assert_eq!(answered_by(&mut joining, 0), Backend::EdgeTpu);
    assert_ne!(pid_of(&logged("inference")[0]), process::id());
}

fn availability_follows_the_device() {
    assert_eq!(
        AccelerationBackend::currently_available(),
        AccelerationBackend::NONE
    );
    plug_in();
    assert_eq!(
        AccelerationBackend::currently_available(),
        AccelerationBackend::EDGETPU
    );
    assert!(logged("awake").is_empty());
}

fn the_old_interface_takes_its_flags_as_preferences() {
    let create = |model: runecoral::Model, flags| {
        InferenceContext::create_context(runecoral::mimetype(), model.bytes(), flags)
    };
    let all = AccelerationBackend::all();
    assert_eq!(
        answered_by(&mut create(packed(""), all).unwrap(), 0),
        Backend::EdgeTpu
    );
    assert_eq!(
        answered_by(
            &mut create(packed(""), AccelerationBackend::NONE).unwrap(),
            0
        ),
        Backend::Cpu
    );
    assert_eq!(
        answered_by(&mut create(twin(), all).unwrap(), 0),
        Backend::Cpu
    );
    let refused = create(compiled(""), AccelerationBackend::NONE).unwrap_err();
    assert_eq!(refused, Error::Load(runecoral::LoadError::InternalError));
}

fn a_damaged_program_never_reaches_libedgetpu() {
    for options in [&[][..], &[1], &[200, 36, 1], &[0xff; 40]] {
        let mut graph = GraphBuilder::new();
        let (x, y) = (
            graph.input(bytes("x", &SHAPE)),
            graph.tensor(bytes("y", &SHAPE)),
        );
        graph.custom_operator(EDGETPU_OP, &[x], &[y], options);
        graph.output(y);
        assert_error(
            builder().load(&finish(graph)),
            &["the Edge TPU program is damaged"],
        );
    }
    assert!(logged("awake").is_empty());
}

fn an_application_can_replace_the_operator() {
    assert!(Registry::builtin().get(EDGETPU_OP).is_some());
    let registry =
        Registry::builtin().with_operator(EDGETPU_OP, "u8", |_: &mut Node| Ok(Kernel::identity()));
    let mut context = ContextBuilder::with_registry(registry)
        .load(&compiled(""))
        .unwrap();
    assert_eq!(
        (
            try_infer(&mut context, &frame(3)).unwrap(),
            context.backend()
        ),
        (frame(3), Backend::Cpu)
    );
}
