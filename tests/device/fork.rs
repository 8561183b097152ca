//! After `fork`, each process gets the answers to its own inputs.

use std::{
    fs,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use runecoral::{
    Backend::{Cpu, EdgeTpu},
    ContextBuilder, InferError, InferenceContext, Tensor, ThreadPool,
    device::{Answer, DeviceError, DeviceEvent, Pipeline, Pool},
};
use runecoral_testing::{fixtures::*, paths::shared};

use crate::{harness::Test, support::*};

const FRAMES: u8 = 200;

pub fn tests() -> Vec<Test> {
    let own_answers = |variant, builder: fn() -> ContextBuilder| {
        let function = move || each_process_gets_its_own_answers(&builder());
        Test::new(
            module_path!(),
            "each_process_gets_its_own_answers",
            function,
        )
        .variant(variant)
    };
    vec![
        own_answers("isolated", builder),
        own_answers("in_process", in_process),
        own_answers("device_required", || builder().backend(EdgeTpu)),
        test!(each_process_gets_its_own_answers_from_a_real_model).on_release("16"),
        test!(a_child_is_told_and_finds_a_device_of_its_own),
        test!(
            a_child_goes_on_looking_for_a_device,
            PRESENT_FILE = "plugged"
        ),
        test!(state_goes_on_in_both_processes),
        test!(no_lock_of_another_thread_is_inherited),
        test!(
            a_pool_answers_in_both_processes,
            DEVICES = 2,
            LATENCY_MS = 1
        ),
        test!(
            a_pipeline_answers_in_both_processes,
            DEVICES = 2,
            LATENCY_MS = 1
        ),
        test!(a_thread_pool_has_its_threads_again),
    ]
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Parent,
    Child,
}

impl Side {
    /// A frame's number, which is not the other side's at the same moment.
    fn number(self, index: u8) -> u8 {
        match self {
            Side::Parent => index,
            Side::Child => !index,
        }
    }
}

/// Forks, and gives `value` to `work` on both sides at once. The child then drops it and exits.
fn on_both_sides<T>(mut value: T, work: impl Fn(&mut T, Side)) -> T {
    // SAFETY: the child runs only `work`, and glibc keeps its allocator usable there.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let outcome = catch_unwind(AssertUnwindSafe(move || work(&mut value, Side::Child)));
        // SAFETY: this only ends the process.
        unsafe { libc::_exit(outcome.is_err().into()) };
    }
    work(&mut value, Side::Parent);
    let mut status = 0;
    // SAFETY: the status is writable.
    assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
    assert_eq!(status, 0, "the child failed");
    value
}

fn each_process_gets_its_own_answers(builder: &ContextBuilder) {
    let context = builder.load(&packed("")).unwrap();
    let mut context = on_both_sides(context, |context, side| {
        for index in 0..FRAMES {
            let backend = answered_by(context, side.number(index));
            assert!(backend == EdgeTpu || side == Side::Child);
        }
    });
    assert_eq!(answered_by(&mut context, 0), EdgeTpu);
}

fn each_process_gets_its_own_answers_from_a_real_model() {
    let path = shared("coral/mobilenet_v1_0.25_128_quant_edgetpu.tflite");
    let run = |context: &mut InferenceContext, image: &[u8]| {
        let input = Tensor::from_slice(image, &[1, 128, 128, 3]);
        context.run(&[input]).unwrap();
        context.output(0).unwrap().buffer.to_vec()
    };
    let contexts =
        [builder(), builder().backend(Cpu)].map(|builder| builder.load_file(&path).unwrap());
    on_both_sides(contexts, |[context, on_cpu], side| {
        let mut index = 0u8;
        let mut on_device = 0;
        while on_device < FRAMES {
            let image = vec![side.number(index); 128 * 128 * 3];
            let answer = run(context, &image);
            if context.backend() == EdgeTpu {
                assert_eq!(answer, device_bytes(&[&image], 1001));
                on_device += 1;
            } else {
                assert!(side == Side::Child && answer == run(on_cpu, &image));
            }
            index = index.wrapping_add(1);
        }
    });
}

fn a_child_is_told_and_finds_a_device_of_its_own() {
    let (builder, events) = watched();
    on_both_sides(builder.load(&packed("")).unwrap(), |context, side| {
        eventually(|| answered_by(context, side.number(0)) == EdgeTpu);
        let events: Vec<_> = events.try_iter().collect();
        if side == Side::Parent {
            return assert_eq!(events, []);
        }
        let [
            DeviceEvent::Lost { cause, .. },
            DeviceEvent::Returned { .. },
        ] = &events[..]
        else {
            panic!("{events:?}");
        };
        assert_eq!(*cause, DeviceError::Forked);
    });
}

fn a_child_goes_on_looking_for_a_device() {
    on_both_sides(builder().load(&packed("")).unwrap(), |context, side| {
        plug_in();
        eventually(|| answered_by(context, side.number(0)) == EdgeTpu);
    });
}

fn state_goes_on_in_both_processes() {
    let mut lstm = Stateful::load(&builder());
    lstm.step(0);
    on_both_sides(lstm, |lstm, side| {
        for index in 0..5 {
            lstm.step(side.number(index));
        }
    });
}

fn no_lock_of_another_thread_is_inherited() {
    let model = packed("");
    let is_done = AtomicBool::new(false);
    let load_and_run = || {
        let mut context = builder().load(&model).unwrap();
        for number in 0..20 {
            assert_eq!(answered_by(&mut context, number), EdgeTpu);
        }
    };
    let mut context = builder().load(&model).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                load_and_run();
            }
        });
        let forks = catch_unwind(AssertUnwindSafe(|| {
            for number in 0..20 {
                context = on_both_sides(context, |context, side| {
                    answered_by(context, side.number(number));
                    load_and_run();
                });
            }
        }));
        is_done.store(true, Relaxed);
        forks.unwrap();
    });
}

type Outcome = Option<Result<Answer, InferError>>;

/// Forks with a request in flight, which both sides get the answer to.
fn check_queue<T>(
    mut queue: T,
    push: fn(&mut T, &[Tensor]) -> Outcome,
    pop: fn(&mut T) -> Outcome,
    expected: fn(&[u8]) -> Vec<u8>,
) {
    let push = |queue: &mut T, number| push(queue, &[Tensor::from_slice(&frame(number), &SHAPE)]);
    assert!(push(&mut queue, 7).is_none());
    on_both_sides(queue, |queue, side| {
        let numbers = (0..FRAMES).map(|index| side.number(index));
        let answers = numbers.clone().filter_map(|number| push(queue, number));
        let mut answers: Vec<_> = answers.collect();
        answers.extend(std::iter::from_fn(|| pop(queue)));
        assert_eq!(answers.len(), 1 + usize::from(FRAMES));
        for (number, answer) in [7].into_iter().chain(numbers).zip(answers) {
            let answer = answer.unwrap();
            assert_eq!(answer.output(0).unwrap().buffer, expected(&frame(number)));
        }
    });
}

fn a_pool_answers_in_both_processes() {
    let pool = Pool::new(&builder(), &packed("")).unwrap();
    check_queue(pool, Pool::push, Pool::pop, device_answer);
}

fn a_pipeline_answers_in_both_processes() {
    let segment = |input, output| node("", &[bytes(input, &SHAPE)], &[bytes(output, &SHAPE)]);
    let pipeline = Pipeline::new(&builder(), &[segment("x", "a"), segment("a", "y")]).unwrap();
    let twice = |input: &[u8]| device_answer(&device_answer(input));
    check_queue(pipeline, Pipeline::push, Pipeline::pop, twice);
}

fn a_thread_pool_has_its_threads_again() {
    let check = |pool: &mut ThreadPool, _| {
        let mut numbers = vec![0; 500];
        let items = numbers.iter_mut().enumerate();
        pool.for_each(items, &mut [], |(index, number), _| *number += index);
        assert!(numbers.into_iter().eq(0..500));
        assert_eq!(fs::read_dir("/proc/self/task").unwrap().count(), 3);
    };
    let pool = on_both_sides(ThreadPool::new(3).unwrap(), check);
    // A child may also drop a pool that it never used.
    on_both_sides(pool, |_, _| {});
}
