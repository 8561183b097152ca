//! Random small models, whose gradients are compared with finite differences.

use std::{error::Error, ops::RangeInclusive};

use runecoral::{
    ContextBuilder, GraphBuilder, Model, ModelBuilder, Tensor, TensorId,
    gradients::{Differentiable, TensorRef},
    ops::{Options, Registry},
};

use crate::{
    differences::{Tally, dot},
    floats, noise, uniform,
};

const SEEDS: u64 = 24;
/// The elements of each tensor that are compared, for each seed.
const SAMPLES: usize = 4;

/// An operator, and what adds a random use of it to a case.
pub type Recipe = (&'static str, fn(&mut Case));

/// A model under construction, and the random numbers to make it from.
pub struct Case {
    pub operator: &'static str,
    pub graph: GraphBuilder,
    pub subgraphs: Vec<GraphBuilder>,
    /// Whether every gradient should be zero.
    pub is_flat: bool,
    /// The shape and the values of each input.
    inputs: Vec<(Vec<usize>, Vec<f32>)>,
    seed: u64,
}

impl Case {
    fn next_seed(&mut self) -> u64 {
        self.seed += 1;
        self.seed
    }

    pub fn size(&mut self, range: RangeInclusive<usize>) -> usize {
        let bounds = [*range.start() as f64, *range.end() as f64 + 1.0];
        (uniform(1, bounds, self.next_seed())[0] as usize).min(*range.end())
    }

    pub fn sizes<const N: usize>(&mut self, range: RangeInclusive<usize>) -> [usize; N] {
        [(); N].map(|()| self.size(range.clone()))
    }

    pub fn flag(&mut self) -> bool {
        self.size(0..=1) == 1
    }

    pub fn shape(&mut self, rank: RangeInclusive<usize>) -> Vec<usize> {
        (0..self.size(rank)).map(|_| self.size(1..=4)).collect()
    }

    /// A shape that broadcasts to `shape`.
    pub fn narrowed(&mut self, shape: &[usize]) -> Vec<usize> {
        let dropped = self.size(0..=shape.len()) * self.size(0..=1);
        let narrow = |&size: &usize| if self.size(0..=2) == 0 { 1 } else { size };
        shape[dropped..].iter().map(narrow).collect()
    }

    pub fn values(&mut self, shape: &[usize], bounds: [f64; 2]) -> Vec<f32> {
        uniform(shape.iter().product(), bounds, self.next_seed())
    }

    /// An input or a constant with these values.
    pub fn tensor_of(&mut self, shape: &[usize], values: Vec<f32>) -> TensorId {
        if self.flag() {
            return self.graph.constant(&values, shape);
        }
        self.inputs.push((shape.to_vec(), values));
        self.graph.input(floats("input", shape))
    }

    pub fn within(&mut self, shape: &[usize], bounds: [f64; 2]) -> TensorId {
        let values = self.values(shape, bounds);
        self.tensor_of(shape, values)
    }

    pub fn real(&mut self, shape: &[usize]) -> TensorId {
        self.within(shape, [-1.0, 1.0])
    }

    /// Like [`real`](Self::real), but left out half of the time.
    pub fn optional(&mut self, shape: &[usize]) -> TensorId {
        let is_present = self.flag();
        self.real_if(is_present, shape)
    }

    pub fn real_if(&mut self, is_present: bool, shape: &[usize]) -> TensorId {
        if is_present {
            self.real(shape)
        } else {
            TensorId::OMITTED
        }
    }

    pub fn integers(&mut self, values: &[usize], shape: &[usize]) -> TensorId {
        let values: Vec<_> = values.iter().map(|&value| value as i32).collect();
        self.graph.constant(&values, shape)
    }

    pub fn list(&mut self, values: &[usize]) -> TensorId {
        self.integers(values, &[values.len()])
    }

    /// Random integers under `end`.
    pub fn indices(&mut self, shape: &[usize], end: usize) -> TensorId {
        let count = shape.iter().product();
        let values: Vec<_> = (0..count).map(|_| self.size(0..=end - 1)).collect();
        self.integers(&values, shape)
    }

    /// Options with no fused activation, or one that clamps.
    pub fn activation(&mut self) -> Options {
        Options::new().with("fused_activation_function", self.size(0..=3) as i32)
    }

    /// Adds the case's operator, and makes its `count` results outputs of the model.
    pub fn finish_with(&mut self, inputs: &[TensorId], count: usize, options: Options) {
        let outputs = self.results(count);
        self.graph
            .operator(self.operator, inputs, &outputs, options);
    }

    pub fn finish(&mut self, inputs: &[TensorId], options: Options) {
        self.finish_with(inputs, 1, options);
    }

    /// So many new outputs of the model, for an operator to write.
    pub fn results(&mut self, count: usize) -> Vec<TensorId> {
        let mut outputs = Vec::new();
        for _ in 0..count {
            let output = self.graph.tensor(floats("result", &[]));
            self.graph.output(output);
            outputs.push(output);
        }
        outputs
    }

    fn model(&self) -> Result<Model, runecoral::Error> {
        let mut builder = ModelBuilder::new(self.graph.clone());
        for subgraph in &self.subgraphs {
            builder = builder.with_subgraph(subgraph.clone());
        }
        Model::from_bytes(&builder.to_bytes()?)
    }

    fn check(&mut self, builder: &ContextBuilder, tally: &mut Tally) -> Result<(), Box<dyn Error>> {
        let file = self.model()?;
        if !file.operators().any(|name| name == self.operator) {
            return Err("the model lacks the operator".into());
        }
        let model = builder.load_differentiable(&file)?;
        let all = [model.inputs(), model.weights()].concat();
        // Rules take other paths when only some gradients are wanted.
        let wants_all = self.flag() || all.len() == 1;
        let first = self.size(0..=all.len() - 1);
        let is_wanted = |&(index, _): &(usize, _)| wants_all || index == first || self.flag();
        let wanted = all.into_iter().enumerate().filter(is_wanted);
        let wanted: Vec<_> = wanted.map(|(_, tensor)| tensor).collect();
        let recording = model.forward(&tensors(&self.inputs), &wanted)?;

        let mut context = builder.load(&file)?;
        context.run(&tensors(&self.inputs))?;
        let mut seeds = Vec::new();
        for index in 0..model.outputs().len() {
            let recorded = recording.output(index)?;
            let inferred = context.output(index)?;
            assert_eq!(recorded.shape, inferred.shape);
            let values: Vec<f32> = recorded.to_vec()?;
            crate::assert_close(&values, inferred.as_slice()?, 1e-5);
            seeds.push(noise(values.len(), self.next_seed()));
        }

        let gradients = recording.backward(&seeds.iter().map(Vec::as_slice).collect::<Vec<_>>())?;
        for (&tensor, gradient) in wanted.iter().zip(&gradients) {
            let start = self.size(0..=gradient.len() - 1);
            for sample in 0..SAMPLES.min(gradient.len()) {
                let element = (start + sample * (gradient.len() / SAMPLES).max(1)) % gradient.len();
                let loss = |offset| self.loss(&model, tensor, element, offset, &seeds);
                let info = model.info(tensor)?;
                let outcome = tally.compare(gradient[element], loss);
                outcome.map_err(|error| format!("element {element} of {info}: {error}"))?;
            }
        }
        Ok(())
    }

    /// The outputs times `seeds`, with `offset` added to one element of `tensor`.
    fn loss(
        &self,
        model: &Differentiable,
        tensor: TensorRef,
        element: usize,
        offset: f32,
        seeds: &[Vec<f32>],
    ) -> f64 {
        let mut model = model.clone();
        let mut inputs = self.inputs.clone();
        if let Some(index) = model.inputs().iter().position(|&input| input == tensor) {
            inputs[index].1[element] += offset;
        } else {
            let mut values = model.weight(tensor).unwrap();
            values[element] += offset;
            model.set_weight(tensor, &values).unwrap();
        }
        let recording = model.forward(&tensors(&inputs), &[]).unwrap();
        let outputs = model.outputs().into_iter().zip(seeds);
        let term = |(output, seed): (_, &Vec<f32>)| dot(&recording.values(output).unwrap(), seed);
        outputs.map(term).sum()
    }
}

fn tensors(inputs: &[(Vec<usize>, Vec<f32>)]) -> Vec<Tensor<'_>> {
    let mut tensors = Vec::new();
    for (shape, values) in inputs {
        tensors.push(Tensor::from_slice(values, shape));
    }
    tensors
}

fn check_recipe(builder: &ContextBuilder, (operator, recipe): Recipe) -> Result<(), String> {
    let mut tally = Tally::default();
    let mut is_flat = false;
    for seed in 0..SEEDS {
        let mut case = Case {
            operator,
            graph: GraphBuilder::new(),
            subgraphs: Vec::new(),
            is_flat: false,
            inputs: Vec::new(),
            seed: seed << 32,
        };
        recipe(&mut case);
        is_flat = case.is_flat;
        let outcome = case.check(builder, &mut tally);
        outcome.map_err(|error| format!("seed {seed}: {error}"))?;
    }
    tally.check(is_flat)
}

/// Checks each recipe with many seeds, and reports all that fail.
#[track_caller]
pub fn check_all(registry: Registry, recipes: &[Recipe]) {
    let builder = ContextBuilder::with_registry(registry);
    let mut failures = Vec::new();
    for &recipe in recipes {
        if let Err(failure) = check_recipe(&builder, recipe) {
            failures.push(format!("{}: {failure}", recipe.0));
        }
    }
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
}
