//! Users' operators of each kind, with rules in each style.

use runecoral::ops::{Backward, Kernel, Node, OpResult, Options, Registry};

use super::math::{binary, unary};
use crate::case::{Case, check_all};

/// Each element times the sum of all, times the option `gain`.
fn times_total(node: &mut Node) -> OpResult<Kernel> {
    let gain: f32 = Options::from_flexbuffer(node.custom_options())?.get("gain")?;
    node.set_output_shape(0, node.input(0)?.shape())?;
    Ok(Kernel::new(move |run| {
        let values = run.inputs.get::<f32>(0)?;
        let total: f32 = values.iter().sum();
        for (result, value) in run.outputs.get::<f32>(0)?.iter_mut().zip(values) {
            *result = gain * value * total;
        }
        Ok(())
    }))
}

fn gain(call: &Backward) -> OpResult<f32> {
    Options::from_flexbuffer(call.node().custom_options())?.get("gain")
}

fn with_values(call: &Backward) -> OpResult {
    let input = call.input(0);
    let gradient = call.gradient(0) * gain(call)?;
    let through_total = (gradient * input).sum_to(&[]);
    call.give(0, || gradient * input.sum_to(&[]) + through_total);
    Ok(())
}

fn with_slices(call: &Backward) -> OpResult {
    let gain = gain(call)?;
    let input = call.input(0).floats()?;
    let gradient = call.gradient(0).floats()?;
    let total: f32 = input.iter().sum();
    let through_total: f32 = gradient.iter().zip(&*input).map(|(a, b)| a * b).sum();
    call.give(0, || {
        call.computed(call.input_shape(0), &mut |results| {
            for (result, own) in results.iter_mut().zip(&*gradient) {
                *result = gain * (own * total + through_total);
            }
        })
    });
    Ok(())
}

fn through_operators(call: &Backward) -> OpResult {
    let gain = gain(call)?;
    call.through(&|| Ok(vec![call.input(0) * call.input(0).sum_to(&[]) * gain]))
}

fn with_gain(case: &mut Case) {
    let shape = case.shape(0..=2);
    let input = case.real(&shape);
    case.finish(&[input], Options::new().with("gain", 0.7));
}

#[test]
fn users_rules_agree_with_finite_differences() {
    let registry = Registry::builtin()
        .with_unary("Softsign", |x| x / (1.0 + x.abs()))
        .with_backward("Softsign", |call| {
            call.pointwise(&|x, _| (1.0 + x.abs()).powi(-2))
        })
        .with_binary("Damped", |a, b| a * b.cos())
        .with_backward("Damped", |call| {
            call.pairwise(&|a, b| [b.cos(), -a * b.sin()])
        })
        .with_fragment("Gated", "f32", |_, graph, inputs| {
            let gate = graph.apply("Softsign", &inputs[1..], Options::new());
            Ok(vec![graph.apply("MUL", &[inputs[0], gate], Options::new())])
        })
        .with_operator("Values", "f32", times_total)
        .with_backward("Values", with_values)
        .with_operator("Slices", "f32", times_total)
        .with_backward("Slices", with_slices)
        .with_operator("Operators", "f32", times_total)
        .with_backward("Operators", through_operators);
    check_all(
        registry,
        &[
            ("Softsign", unary),
            ("Damped", binary),
            ("Gated", binary),
            ("Values", with_gain),
            ("Slices", with_gain),
            ("Operators", with_gain),
        ],
    );
}

#[test]
fn rules_need_no_operators_from_the_registry_but_the_models() {
    check_all(Registry::linear(), &super::linear::RECIPES[..2]);
}
