//! Programs as contexts, pools and pipelines use them.

use runecoral::{
    Backend, ElementType, Fallback, Model, Tensor,
    device::{Pipeline, Pool},
};
use runecoral_testing::{
    chip::samples::{halving, noise, with_state},
    fixtures::{bytes, reverser},
    heap,
    pairs::{compiled_from, trained},
};

use crate::{infer, on_cpu};

const ROW: [u8; 8] = [0, 1, 2, 3, 5, 100, 254, 255];
const HALVES: [u8; 8] = [0, 0, 1, 2, 2, 50, 127, 128];

fn halver(from: &str, to: &str) -> Model {
    halving(ElementType::UInt8, from, to, 8).model()
}

#[test]
fn the_twin_answers_first_unless_it_is_not_wanted() {
    let twin = reverser(bytes("x", &[1, 8]), bytes("y", &[1, 8]));
    let with_twin = on_cpu().twin(twin.clone()).trust_twin();
    let mut reversed = ROW;
    reversed.reverse();
    for (builder, fallback, expected) in [
        (on_cpu(), Fallback::Program, HALVES),
        (with_twin.clone(), Fallback::Twin, reversed),
        (with_twin.no_twin(), Fallback::Program, HALVES),
    ] {
        let mut context = builder.load(&halver("x", "y")).unwrap();
        assert_eq!(infer(&mut context, &ROW), expected);
        assert_eq!(context.fallback(), Some(fallback));
        assert_eq!(context.backend(), Backend::Cpu);
    }
    assert_eq!(on_cpu().load(&twin).unwrap().fallback(), None);
}

#[test]
fn the_program_answers_for_a_twin_that_is_set_aside() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("net_edgetpu.tflite");
    std::fs::write(&path, halver("x", "y").bytes()).unwrap();
    std::fs::write(folder.path().join("net.tflite"), trained(1).bytes()).unwrap();
    let mut context = on_cpu().load_file(&path).unwrap();
    assert_eq!(infer(&mut context, &ROW), HALVES);

    std::fs::write(&path, compiled_from(2).bytes()).unwrap();
    let message = on_cpu().load_file(&path).unwrap_err().to_string();
    assert!(message.contains("--trust-twin"), "{message}");
    assert!(message.contains("program cannot run on the CPU"));
}

#[test]
fn signed_tensors_have_their_top_bit_flipped() {
    let model = halving(ElementType::Int8, "x", "y", 8).model();
    let mut context = on_cpu().load(&model).unwrap();
    let input = [-128i8, -126, -2, 0, 2, 100, 126, 127];
    context.run(&[Tensor::from_slice(&input, &[1, 8])]).unwrap();
    let output = context.output(0).unwrap();
    let expected = [-128, -127, -65, -64, -63, -14, -1, 0];
    assert_eq!(output.as_slice::<i8>().unwrap(), expected);
}

#[test]
fn state_carries_from_call_to_call_until_it_is_reset() {
    let model = with_state().model();
    let mut context = on_cpu().load(&model).unwrap();
    let mut other = on_cpu().load(&model).unwrap();
    for _ in 0..2 {
        for expected in [24, 39, 48] {
            assert_eq!(infer(&mut context, &[64; 8]), [expected; 8]);
        }
        context.reset_state().unwrap();
    }
    assert_eq!(infer(&mut other, &[64; 8]), [24; 8]);
}

#[test]
fn a_batch_gives_what_single_calls_give() {
    let mut context = on_cpu().load(&halver("x", "y")).unwrap();
    let rows = noise(1, 24);
    let singly = rows.chunks(8).flat_map(|row| infer(&mut context, row));
    let expected: Vec<u8> = singly.collect();
    context.run(&[Tensor::from_slice(&rows, &[3, 8])]).unwrap();
    assert_eq!(context.output(0).unwrap().buffer, expected);
}

#[test]
fn pools_and_pipelines_run_programs() {
    let row = [Tensor::from_slice(&ROW, &[1, 8])];
    let mut pool = Pool::new(&on_cpu(), &halver("x", "y")).unwrap();
    assert!(pool.push(&row).is_none());
    let answer = pool.pop().unwrap().unwrap();
    assert_eq!(answer.output(0).unwrap().buffer, HALVES);

    let segments = [halver("x", "middle"), halver("middle", "y")];
    let mut pipeline = Pipeline::new(&on_cpu(), &segments).unwrap();
    assert!(pipeline.push(&row).is_none());
    let answer = pipeline.pop().unwrap().unwrap();
    assert_eq!(
        answer.output(0).unwrap().buffer,
        [0, 0, 0, 1, 1, 25, 64, 64]
    );
}

#[test]
fn contexts_of_one_model_prepare_its_program_once() {
    let model = halver("x", "y");
    let (_first, preparing) = heap::measure(|| on_cpu().load(&model).unwrap());
    let (_second, sharing) = heap::measure(|| on_cpu().load(&model).unwrap());
    assert!(sharing.peak < preparing.peak / 2);
}
