//! Judging what happened when a device was opened and a model run on it.

use runecoral_model::{
    file::ModelFile,
    tensor::{ElementType, Tensor, TensorInfo},
};
use runecoral_sys::device_node;

use super::{pci, report::Report};
use crate::{
    device::{Bus, DeviceInfo},
    problem::{Problem, ProblemKind},
    twin,
};

/// The [`distance`] that rounding does not explain.
pub const MAX_DISTANCE: f32 = 0.5;

const REPORT_IT: &str = "report a bug in runecoral, with all of this output and the model";

/// How a device failed its trial.
#[derive(Debug)]
pub enum Fault {
    /// It does not open, for this reason.
    DoesNotOpen(String),
    /// It does not run the model, for this reason.
    DoesNotRun(String),
    /// It gives different answers to one input.
    Unsteady,
    /// Its answer is at this [`distance`] from the CPU's.
    Far(f32),
    /// Its answer is not that of the model's program on the CPU.
    Differs {
        /// The largest [`distance`] of an output.
        distance: f32,
        /// What [`differences`] says.
        details: String,
    },
}

/// Adds the problem for `fault` to `report`.
pub fn record(report: &mut Report, device: &DeviceInfo, fault: Fault) {
    let hardware = match device.bus {
        Bus::Usb => "try another cable and port, or a powered hub",
        Bus::Pci => "read `sudo dmesg | grep -iE 'apex|gasket'`, and check the card's cooling",
    };
    let (kind, finding, fix) = match fault {
        Fault::DoesNotOpen(cause) => (
            ProblemKind::DoesNotOpen,
            format!("does not open: {cause}"),
            hardware.to_owned(),
        ),
        Fault::DoesNotRun(cause) => (
            ProblemKind::DoesNotRun,
            format!("does not run the model: {cause}"),
            format!("if other models fail too, {hardware}"),
        ),
        Fault::Unsteady => (
            ProblemKind::WrongAnswer,
            "gives different answers to one input".to_owned(),
            hardware.to_owned(),
        ),
        Fault::Far(distance) => (
            ProblemKind::WrongAnswer,
            format!(
                "gives an answer {:.0}% away from the CPU's, where rounding explains {:.0}%",
                100.0 * distance,
                100.0 * MAX_DISTANCE
            ),
            format!(
                "check the twin with `runecoral inspect`; if other models fail too, {hardware}"
            ),
        ),
        Fault::Differs { distance, details } if distance > MAX_DISTANCE => (
            ProblemKind::WrongAnswer,
            format!(
                "gives an answer {:.0}% away from the CPU's, which ran the same program: {details}",
                100.0 * distance
            ),
            format!("if other models fail too, {hardware}; if not, {REPORT_IT}"),
        ),
        Fault::Differs { details, .. } => (
            ProblemKind::DiffersFromProgram,
            format!("differs from the same program on the CPU: {details}"),
            format!("the device is probably right, so {REPORT_IT}"),
        ),
    };
    let mut problem = Problem::new(kind, format!("{} {finding}", device.path), fix);
    if device.bus == Bus::Pci {
        problem = pci::with_board_advice(&device_node::system_root(), problem);
    }
    report.problems.push(problem);
    report.sort_problems();
}

/// A tensor's values, as steps from its zero point. Those of other types go byte by byte.
pub fn steps(info: &TensorInfo, tensor: &Tensor) -> Vec<f64> {
    fn read<const N: usize, T: Into<f64>>(bytes: &[u8], parse: fn([u8; N]) -> T) -> Vec<f64> {
        let elements = bytes.as_chunks().0.iter();
        elements.map(|&element| parse(element).into()).collect()
    }
    let values = match tensor.element_type {
        ElementType::Int8 => read(tensor.buffer, i8::from_ne_bytes),
        ElementType::Int16 => read(tensor.buffer, i16::from_ne_bytes),
        ElementType::Int32 => read(tensor.buffer, i32::from_ne_bytes),
        // As finely as 8 bits divide a score.
        ElementType::Float32 => read(tensor.buffer, |bytes| 256.0 * f32::from_ne_bytes(bytes)),
        _ => read(tensor.buffer, u8::from_ne_bytes),
    };
    let zero_point = info.quantization().map_or(0, |codes| codes.zero_point);
    let centred = values.iter().map(|value| value - f64::from(zero_point));
    centred.collect()
}

/// The length of the difference between two outputs' [`steps`], over that of the longer one. One
/// step of each value is free. It is 0 for equal outputs and about 1 for unrelated ones.
pub fn distance(first: &[f64], second: &[f64]) -> f32 {
    fn length(values: impl Iterator<Item = f64>) -> f64 {
        values.map(|value| value * value).sum::<f64>().sqrt()
    }
    let pairs = first.iter().zip(second);
    let difference = length(pairs.map(|(a, b)| ((a - b).abs() - 1.0).clamp(0.0, f64::MAX)));
    let longer = length(first.iter().copied()).max(length(second.iter().copied()));
    if first.len() != second.len() || difference.is_nan() {
        return 1.0;
    }
    (difference / longer.max(1.0)) as f32
}

/// Where a device's outputs differ from the CPU's, for a bug report, if they do. Both are the
/// [`steps`] of the outputs of `model`.
pub fn differences(model: &ModelFile, device: &[Vec<f64>], cpu: &[Vec<f64>]) -> Option<String> {
    let mut parts = Vec::new();
    for ((info, device), cpu) in model.main().output_infos().zip(device).zip(cpu) {
        let gaps = device.iter().zip(cpu).map(|(a, b)| (a - b).abs());
        let Some(first) = gaps.clone().position(|gap| gap > 0.0) else {
            continue;
        };
        parts.push(format!(
            "in {info}, {} values differ by up to {} steps, first at {first} ({} on the device, \
             {} on the CPU)",
            gaps.clone().filter(|&gap| gap > 0.0).count(),
            gaps.fold(0.0, f64::max),
            device[first],
            cpu[first]
        ));
    }
    if parts.is_empty() {
        return None;
    }
    let digest = twin::digest(&model.bytes);
    parts.push(format!(
        "the model has {} bytes and the FNV-1a digest {digest}",
        model.bytes.len()
    ));
    Some(parts.join("; "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_is_near_and_silence_or_another_class_is_far() {
        let scores = [209.0, 14.0, 0.0, 1.0];
        assert_eq!(distance(&scores, &[210.0, 13.0, 1.0, 1.0]), 0.0);
        assert!(distance(&scores, &[196.0, 20.0, 0.0, 0.0]) < 0.1);
        for wrong in [&[0.0; 4][..], &[14.0, 209.0, 0.0, 1.0], &[f64::NAN; 4], &[]] {
            assert!(distance(&scores, wrong) > 0.9);
        }
    }
}
