//! What all tasks share: the way from a frame to real-valued outputs.

use std::time::{Duration, Instant};

use bytemuck::Pod;
use half::{bf16, f16};
use num_traits::AsPrimitive;
use runecoral_kernels::Cpu;
use runecoral_model::tensor::{ElementType, Quantization, Tensor};

use super::{
    Frame, Labels, Preprocessing, Settings, Task, TaskError,
    head::{Head, Outline},
    preprocess::{Placement, Preprocessor},
    settings::Selection,
};
use crate::context::InferenceContext;

/// Where the time for the last frame went.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timing {
    /// From the frame to the filled input tensor.
    pub preprocess: Duration,
    /// The model itself.
    pub inference: Duration,
}

#[derive(Debug)]
pub(super) struct Pipeline {
    pub context: InferenceContext,
    pub preprocessor: Preprocessor,
    pub labels: Labels,
    pub selection: Selection,
    pub timing: Timing,
    /// The last frame's outputs, dequantized.
    pub outputs: Vec<Vec<f32>>,
}

impl Pipeline {
    /// `pick` takes the heads that serve the `wanted` task.
    pub fn new<H>(
        context: InferenceContext,
        settings: Settings,
        wanted: Task,
        pick: impl FnOnce(Head) -> Option<H>,
    ) -> Result<(Pipeline, H), TaskError> {
        let inputs: Vec<_> = (0..)
            .map_while(|index| context.input_info(index).ok())
            .collect();
        let outputs = (0..)
            .map_while(|index| context.output_info(index).ok())
            .collect();
        let outline = Outline::new(context.model(), &inputs, outputs)?;
        let found = outline.head();
        let Some((head, picked)) = found.zip(found.and_then(pick)) else {
            let outputs = outline.outputs.into_iter().cloned().collect();
            return Err(TaskError::WrongTask {
                wanted,
                fitting: found.map(|head| head.task()),
                outputs,
            });
        };
        let plan = settings.applied_to(Preprocessing::new(&outline, found))?;
        let preprocessor = Preprocessor::new(
            plan,
            outline.input,
            Cpu::new(context.isa()).unwrap_or(Cpu::SCALAR),
        );
        let selection = settings.selection(head)?;
        let labels = match settings.labels {
            Some(labels) => labels,
            None => Labels::from_model(outline.model)
                .inspect_err(|error| log::warn!("classes go without names: {error}"))
                .unwrap_or_default()
                .unwrap_or_default(),
        };
        let labels = match (head, head.classes()) {
            (Head::Mask(mask), _) if mask.is_foreground() && labels.len() < 2 => [
                (0, "background"),
                (1, labels.get(0).unwrap_or("foreground")),
            ]
            .into_iter()
            .collect(),
            (_, Some(classes)) => labels.fitted(classes),
            (_, None) => labels,
        };
        let outputs = vec![Vec::new(); outline.outputs.len()];
        Ok((
            Pipeline {
                context,
                preprocessor,
                labels,
                selection,
                timing: Timing::default(),
                outputs,
            },
            picked,
        ))
    }

    pub fn run(&mut self, frame: Frame) -> Result<Placement, TaskError> {
        frame.check()?;
        // A recurrent model must not remember the last picture.
        self.context.reset_state()?;
        let started = Instant::now();
        let placement = self
            .preprocessor
            .run(frame, self.context.input_mut(0)?.buffer);
        let preprocess = started.elapsed();
        self.context.invoke()?;
        self.timing = Timing {
            preprocess,
            inference: started.elapsed() - preprocess,
        };
        for (index, reals) in self.outputs.iter_mut().enumerate() {
            dequantize(
                &self.context.output(index)?,
                self.context.output_info(index)?.quantization(),
                reals,
            );
        }
        Ok(placement)
    }
}

fn dequantize(tensor: &Tensor, quantization: Option<Quantization>, reals: &mut Vec<f32>) {
    fn extend<T: Pod + AsPrimitive<f32>>(bytes: &[u8], codes: Quantization, reals: &mut Vec<f32>) {
        let values = bytes
            .chunks_exact(size_of::<T>())
            .map(bytemuck::pod_read_unaligned::<T>);
        reals.extend(values.map(|value| (value.as_() - codes.zero_point as f32) * codes.scale));
    }
    reals.clear();
    let extend = match tensor.element_type {
        ElementType::UInt8 | ElementType::Bool => extend::<u8>,
        ElementType::Int8 => extend::<i8>,
        ElementType::Int16 => extend::<i16>,
        ElementType::Int32 => extend::<i32>,
        ElementType::Int64 => extend::<i64>,
        ElementType::Float16 => extend::<f16>,
        ElementType::BFloat16 => extend::<bf16>,
        ElementType::Float32 => extend::<f32>,
        ElementType::Float64 => extend::<f64>,
        _ => return,
    };
    extend(
        tensor.buffer,
        quantization.unwrap_or(Quantization {
            scale: 1.0,
            zero_point: 0,
        }),
        reals,
    );
}

/// The methods that every task has.
macro_rules! accessors {
    () => {
        /// The context, which tells where the model runs.
        pub fn context(&self) -> &$crate::context::InferenceContext {
            &self.pipeline.context
        }

        /// Gives the context back.
        pub fn into_context(self) -> $crate::context::InferenceContext {
            self.pipeline.context
        }

        /// How frames are prepared.
        pub fn preprocessing(&self) -> &super::Preprocessing {
            &self.pipeline.preprocessor.plan
        }

        /// How long the last frame took.
        pub fn timing(&self) -> super::Timing {
            self.pipeline.timing
        }
    };
}
pub(super) use accessors;
