//! The time of each operator, for `runecoral bench --profile`.

use std::{
    cmp::Reverse,
    io::{self, Write},
    time::Duration,
};

use anyhow::Result;
use itertools::Itertools;
use runecoral::{ElementType, InferenceContext, OperatorProfile};
use runecoral_kernels::{Cpu, float, quantized};
use serde_json::{Value, json};

use crate::terminal::{milliseconds, printable};

/// Enough for a steady median.
const MAX_RUNS: u32 = 200;

pub struct Profile {
    /// Each with its median time.
    steps: Vec<OperatorProfile>,
    /// Multiply-adds per second of all the context's threads.
    integer_peak: f64,
    float_peak: f64,
}

/// One operator, or the sum of several.
#[derive(Default)]
struct Cost {
    time: Duration,
    multiply_adds: u64,
    /// The seconds that the multiply-adds would take at the peak rate.
    at_peak: f64,
}

impl Profile {
    pub fn measure(context: &mut InferenceContext, runs: u32) -> Result<Profile> {
        let mut steps = context.profile()?;
        let mut times = steps.iter().map(|step| vec![step.elapsed]).collect_vec();
        for _ in 1..runs.min(MAX_RUNS) {
            for (times, step) in times.iter_mut().zip(context.profile()?) {
                times.push(step.elapsed);
            }
        }
        for (step, mut times) in steps.iter_mut().zip(times) {
            times.sort();
            step.elapsed = times[times.len() / 2];
        }
        let cpu = Cpu::new(context.isa())?;
        let threads = context.threads() as f64;
        Ok(Profile {
            steps,
            integer_peak: threads * quantized::peak_rate(cpu),
            float_peak: threads * float::peak_rate(cpu),
        })
    }

    fn cost<'a>(&self, steps: impl IntoIterator<Item = &'a OperatorProfile>) -> Cost {
        steps.into_iter().fold(Cost::default(), |sum, step| {
            let is_float = step
                .output
                .as_ref()
                .is_some_and(|output| output.element_type() == ElementType::Float32);
            let peak = if is_float {
                self.float_peak
            } else {
                self.integer_peak
            };
            Cost {
                time: sum.time + step.elapsed,
                multiply_adds: sum.multiply_adds.saturating_add(step.multiply_adds),
                at_peak: sum.at_peak + step.multiply_adds as f64 / peak,
            }
        })
    }

    pub fn to_json(&self) -> Value {
        let operators = self.steps.iter().map(|step| {
            json!({
                "index": step.index,
                "operator": step.operator,
                "output_shape": step.output.as_ref().map(|output| output.shape()),
                "median_ms": milliseconds(step.elapsed),
                "multiply_adds": step.multiply_adds,
                "multiply_adds_per_second": self.cost([step]).rate(),
            })
        });
        let peak = json!({"int8": self.integer_peak, "float32": self.float_peak});
        json!({"operators": operators.collect_vec(), "peak_multiply_adds_per_second": peak})
    }

    pub fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        const COLUMNS: &str = "       ms   share   M mul-add     G/s  of peak";
        let total = self.cost(&self.steps);
        writeln!(
            out,
            "{:>5}  {:<30} {:<22}{COLUMNS}",
            "#", "operator", "output"
        )?;
        for step in &self.steps {
            let output = step
                .output
                .iter()
                .map(|info| format!("{}[{}]", info.element_type(), info.shape().iter().join(",")));
            let output: String = output.collect();
            let name = printable(&step.operator);
            writeln!(
                out,
                "{:>5}  {name:<30} {output:<22}{}",
                step.index,
                self.cost([step]).columns(total.time)
            )?;
        }

        writeln!(out, "\n{:>5}  {:<53}{COLUMNS}", "count", "operator")?;
        let kinds = self.steps.iter().into_group_map_by(|step| &step.operator);
        let kinds = kinds
            .into_iter()
            .map(|(name, steps)| (name.as_str(), steps.len(), self.cost(steps)));
        let whole = total.time;
        let kinds = kinds.sorted_by_key(|(name, _, cost)| (Reverse(cost.time), *name));
        for (name, count, cost) in kinds.chain([("all", self.steps.len(), total)]) {
            writeln!(
                out,
                "{count:>5}  {:<53}{}",
                printable(name),
                cost.columns(whole)
            )?;
        }
        let [integer, float] = [self.integer_peak, self.float_peak].map(|rate| rate / 1e9);
        writeln!(
            out,
            "\nmeasured peak: {integer:.1} G 8-bit or {float:.1} G float multiply-adds per second"
        )
    }
}

impl Cost {
    fn rate(&self) -> Option<f64> {
        (self.multiply_adds > 0 && !self.time.is_zero())
            .then(|| self.multiply_adds as f64 / self.time.as_secs_f64())
    }

    fn columns(&self, whole: Duration) -> String {
        let share = 100.0
            * self
                .time
                .div_duration_f64(whole.max(Duration::from_nanos(1)));
        let speed = self.rate().map(|rate| {
            let millions = self.multiply_adds as f64 / 1e6;
            let of_peak = 100.0 * self.at_peak / self.time.as_secs_f64();
            format!("{millions:>12.2}{:>8.1}{of_peak:>8.0}%", rate / 1e9)
        });
        format!(
            "{:>9.4}{share:>7.1}%{}",
            milliseconds(self.time),
            speed.unwrap_or_default()
        )
    }
}
