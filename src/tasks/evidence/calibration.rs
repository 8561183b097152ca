//! The score calibration of TensorFlow Lite's metadata: a sigmoid for each class.

use super::outline::Outline;
use crate::{
    model::Description,
    tasks::{error::TaskError, numbers::sigmoid},
};

#[derive(Debug, Clone, PartialEq)]
pub struct Calibration {
    transformation: Transformation,
    /// For a class without a curve, or a score under its curve's minimum.
    default_score: f32,
    curves: Vec<Option<Curve>>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Transformation {
    Identity,
    Log,
    InverseLogistic,
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct Curve {
    scale: f32,
    slope: f32,
    offset: f32,
    min_score: f32,
}

impl Calibration {
    /// The calibration that the model's metadata asks for, if any.
    pub fn of(outline: &Outline) -> Result<Option<Calibration>, TaskError> {
        let Some(stated) = &outline.metadata.calibration else {
            return Ok(None);
        };
        let unusable = |cause: String| {
            TaskError::Undecided(format!(
                "the score calibration of the model's metadata is unusable: {cause}; for scores \
                 without it, give `--scores probabilities` or `--scores logits`, or \
                 `Settings::scores`"
            ))
        };
        let transformation = match stated.transformation {
            0 => Transformation::Identity,
            1 => Transformation::Log,
            2 => Transformation::InverseLogistic,
            other => return Err(unusable(format!("transformation {other} is unknown"))),
        };
        let bytes = outline
            .model
            .describer(Description::Files)
            .embedded_labels(&stated.file)?;
        let bytes = bytes.ok_or_else(|| unusable(format!("{:?} is not embedded", stated.file)))?;
        let mut curves = Vec::new();
        for (number, line) in (1..).zip(String::from_utf8_lossy(&bytes).lines()) {
            let curve = Curve::parse(line);
            if curve.is_none() && !line.trim().is_empty() {
                return Err(unusable(format!("line {number} is not 3 or 4 numbers")));
            }
            curves.push(curve);
        }
        Ok(Some(Calibration {
            transformation,
            default_score: stated.default_score,
            curves,
        }))
    }

    pub fn apply(&self, class: usize, score: f32) -> f32 {
        let curve = self.curves.get(class).copied().flatten();
        let Some(curve) = curve.filter(|curve| score >= curve.min_score) else {
            return self.default_score;
        };
        let log = |value: f32| value.max(1e-16).ln();
        let transformed = match self.transformation {
            Transformation::Identity => score,
            Transformation::Log => log(score),
            Transformation::InverseLogistic => log(score) - log(1.0 - score),
        };
        curve.scale * sigmoid(curve.slope * transformed + curve.offset)
    }
}

impl Curve {
    fn parse(line: &str) -> Option<Curve> {
        let numbers = line.split(',').map(|number| number.trim().parse().ok());
        let numbers: Vec<f32> = numbers.collect::<Option<_>>()?;
        let (&[scale, slope, offset], rest @ ([] | [_])) = numbers.split_first_chunk()? else {
            return None;
        };
        Some(Curve {
            scale,
            slope,
            offset,
            min_score: rest.first().copied().unwrap_or(f32::NEG_INFINITY),
        })
    }
}
