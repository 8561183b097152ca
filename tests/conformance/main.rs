//! Holds the interpreter to what LiteRT's reference kernels compute, with one test for each case.
//! `CONTRIBUTING.md` describes the cases and the environment variables.

mod gradients;
mod write_back;

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::ExitCode,
};

use itertools::Itertools;
use libtest_mimic::{Arguments, Completion, Failed, Trial};
use runecoral::{InferError, InferenceContext, Isa, Model, Tensor};
use runecoral_npy as npy;
use runecoral_testing::{
    compare::{Tolerance, compare, is_integer},
    corpus, heap,
};

#[global_allocator]
static ALLOCATOR: heap::CountingAllocator = heap::CountingAllocator;

/// These give other numbers on a second call.
const RANDOM: [&str; 3] = ["MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"];

/// Cases whose shapes or slices are found anew in each inference. No other may allocate.
const RESHAPING: [&str; 3] = ["-growing", "SKIP_GRAM", "bilstm_gru_masked"];

fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    let folder = corpus::operator_cases()?;
    let mut cases =
        corpus::find("ops", &folder).map_err(|error| format!("{}: {error}", folder.display()))?;
    if cases.is_empty() {
        return Err(format!("there are no cases in {}", folder.display()).into());
    }
    let mut trials = Vec::new();
    if corpus::model_cases().exists() {
        cases.extend(corpus::find("models", &corpus::model_cases())?);
    } else {
        let reason = "../shared/conformance/models is absent";
        trials.push(Trial::ignorable_test("models", move || {
            Ok(Completion::ignored_with(reason))
        }));
    }
    for (name, folder) in cases {
        let again = folder.clone();
        let recorded = move || gradients::check(&Case::read(&again)?, &again.to_string_lossy());
        trials.push(Trial::test(format!("gradients/{name}"), recorded));
        trials.push(Trial::test(name, move || check(&folder)));
    }
    Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code())
}

/// Every instruction set on one thread, and the fastest on two and three as well.
fn configurations() -> Result<Vec<(Isa, usize)>, Failed> {
    let sets = match env::var("RUNECORAL_ISA") {
        Ok(name) if !name.is_empty() => vec![name.parse()?],
        _ => Isa::available().collect(),
    };
    let threaded = sets.last().into_iter().copied().cartesian_product([2, 3]);
    Ok(sets.iter().map(|&isa| (isa, 1)).chain(threaded).collect())
}

struct Case {
    model: Model,
    inputs: Vec<npy::Array>,
    expected: Vec<npy::Array>,
    tolerance: Tolerance,
}

fn check(folder: &Path) -> Result<(), Failed> {
    let case = Case::read(folder)?;
    write_back::check(case.model.bytes())?;
    let repeatable = !case
        .model
        .operators()
        .any(|operator| RANDOM.contains(&operator));
    let mut first = None;
    for (isa, threads) in configurations()? {
        let place = |cause: Failed| {
            format!(
                "{isa}, {threads} thread(s): {}\nin {}",
                cause.message().unwrap_or_default(),
                folder.display()
            )
        };
        let builder = InferenceContext::builder().isa(isa).threads(threads);
        let mut context = builder
            .load(&case.model)
            .map_err(|error| place(error.into()))?;
        case.run(&mut context).map_err(place)?;

        // Even where a case allows slack, its integers may not depend on the CPU or the threads.
        let integers = integer_outputs(&context)?;
        if integers != *first.get_or_insert_with(|| integers.clone()) {
            return Err(place(
                "the integers differ from those of the first instruction set".into(),
            )
            .into());
        }
        // A second call shows what the first left behind. The plain kernels are too slow for that
        // on whole networks.
        if repeatable && (isa != Isa::Scalar || case.model.operators().count() < 30) {
            context.reset_state()?;
            case.run(&mut context)
                .map_err(|cause| format!("on the second call, {}", place(cause)))?;
            if !RESHAPING
                .iter()
                .any(|name| folder.to_string_lossy().contains(name))
            {
                case.run_without_allocating(&mut context).map_err(place)?;
            }
        }
    }
    Ok(())
}

fn integer_outputs(context: &InferenceContext) -> Result<Vec<Vec<u8>>, Failed> {
    let integers = context
        .outputs()
        .positions(|output| is_integer(output.element_type));
    integers
        .map(|index| Ok(context.output(index)?.buffer.to_vec()))
        .collect()
}

impl Case {
    fn read(folder: &Path) -> Result<Case, Failed> {
        let model = Model::from_file(folder.join("model.tflite"))?;
        write_back::check(model.bytes())?;
        let arrays = |stem: &str| -> Result<Vec<npy::Array>, Failed> {
            let paths = (0..).map(|index| folder.join(format!("{stem}_{index}.npy")));
            paths
                .take_while(|path: &PathBuf| path.exists())
                .map(|path| Ok(npy::Array::parse(&fs::read(path)?)?))
                .collect()
        };
        let inputs = arrays("input")?;
        let expected = arrays("expected")?;
        if (inputs.len(), expected.len()) != (model.inputs().len(), model.outputs().len()) {
            return Err("the case does not have a file for each input and output".into());
        }
        let inputs = inputs
            .into_iter()
            .zip(model.inputs())
            .map(|(array, info)| array.adapted_to(info.element_type()));
        let inputs = inputs.collect();
        let description: serde_json::Value =
            serde_json::from_slice(&fs::read(folder.join("case.json"))?)?;
        let number = |key: &str| {
            description[key]
                .as_f64()
                .ok_or(format!("case.json lacks {key}"))
        };
        Ok(Case {
            model,
            inputs,
            expected,
            tolerance: Tolerance {
                absolute: number("atol")?,
                relative: number("rtol")?,
            },
        })
    }

    /// Counts on the calling thread, which takes its share of whatever other threads do.
    fn run_without_allocating(&self, context: &mut InferenceContext) -> Result<(), Failed> {
        let inputs = self.inputs.iter().map(npy::Array::tensor).collect_vec();
        match heap::measure(|| context.run(&inputs)) {
            (outcome, heap::Usage { allocations: 0, .. }) => Ok(outcome?),
            (_, usage) => {
                Err(format!("a repeated inference allocated {} times", usage.allocations).into())
            }
        }
    }

    fn run(&self, context: &mut InferenceContext) -> Result<(), Failed> {
        context.run(&self.inputs.iter().map(npy::Array::tensor).collect_vec())?;
        self.compare(&|index| context.output(index))
    }

    fn compare<'a>(
        &self,
        output: &dyn Fn(usize) -> Result<Tensor<'a>, InferError>,
    ) -> Result<(), Failed> {
        for (index, expected) in self.expected.iter().enumerate() {
            // By way of a file's bytes, which is what `runecoral run` would give.
            let got = npy::Array::parse(&npy::save(&output(index)?)?)?;
            compare(&got.tensor(), &expected.tensor(), self.tolerance)
                .map_err(|cause| format!("output {index}: {cause}"))?;
        }
        Ok(())
    }
}
