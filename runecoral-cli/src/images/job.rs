//! Answers one picture, saves what was asked for, and reports it.

use std::{io::Write, path::Path, time::Instant};

use anyhow::{Context, Result};
use runecoral::tasks::{
    Explainer, Frame, HeatMap, Segmentation,
    image::{DynamicImage, ImageBuffer, Luma},
};
use serde_json::{Value, json};

use super::{
    answer::{Answer, Runner},
    draw,
    files::Drawings,
};
use crate::terminal::{milliseconds, number, print_json, printable};

/// Where a picture comes from.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Photo(&'a Path),
    /// With its number on stdin, from 0.
    Frame(u64),
}

pub struct Job {
    pub runner: Runner,
    pub explainer: Option<Explainer>,
    /// The model's file, or what stands in for one.
    pub model: String,
    pub is_demo: bool,
    pub drawings: Option<Drawings>,
    pub masks: Option<Drawings>,
    pub json: bool,
}

impl Job {
    pub fn writes_files(&self) -> bool {
        self.drawings.is_some() || self.masks.is_some()
    }

    /// The heat map of the best class, if one is asked for.
    fn explain(&mut self, frame: Frame, answer: &Answer) -> Result<Option<HeatMap>> {
        if let (Some(explainer), Answer::Classes(classes)) = (&mut self.explainer, answer)
            && let Some(best) = classes.first()
        {
            return Ok(Some(explainer.explain(frame, best.index)?));
        }
        Ok(None)
    }

    pub fn run(&mut self, source: Source, frame: Frame, out: &mut dyn Write) -> Result<()> {
        let (name, stem) = match source {
            Source::Photo(path) => (path.to_string_lossy().into_owned(), path.to_owned()),
            Source::Frame(number) => (
                format!("frame {number}"),
                format!("frame-{number:06}").into(),
            ),
        };
        let started = Instant::now();
        let answer = self.runner.answer(frame).with_context(|| name.clone())?;
        let total = milliseconds(started.elapsed());
        let (backend, timing) = self.runner.last_call();
        let inference = milliseconds(timing.inference);

        let heat = self.explain(frame, &answer).with_context(|| name.clone())?;
        let drawing = self.drawings.as_ref().map(|drawings| {
            let mut photo = frame.to_rgb()?;
            if let Some(heat) = &heat {
                draw::heat(&mut photo, heat);
            }
            draw::draw(&mut photo, &answer);
            drawings.save(&stem, &photo.into())
        });
        let mask = match (&self.masks, &answer) {
            (Some(masks), Answer::Mask(found)) => Some(masks.save(&stem, &mask_image(found))),
            _ => None,
        };
        let saved = [drawing, mask];
        let files = saved
            .each_ref()
            .map(|saved| Some(saved.as_ref()?.as_ref().ok()?.to_string_lossy()));

        if self.json {
            let (image, number) = match source {
                Source::Photo(_) => (&*name, None),
                Source::Frame(number) => ("-", Some(number)),
            };
            let line = json!({
                "image": image,
                "frame": number,
                "model": self.model,
                "backend": backend.to_string(),
                "results": answer.to_json(),
                "preprocess_ms": milliseconds(timing.preprocess),
                "inference_ms": inference,
                "output": files[0],
                "mask": files[1],
                "heat": heat.as_ref().map(heat_json),
            });
            print_json(out, &line)?;
        } else {
            let model = if self.is_demo {
                &*self.model
            } else {
                "the model"
            };
            write!(
                out,
                "{}: {backend}, {total:.2} ms ({inference:.2} ms in {model})",
                printable(&name)
            )?;
            let written = files
                .iter()
                .flatten()
                .map(|file| format!("wrote {}", printable(file)));
            for row in answer.rows().into_iter().chain(written) {
                match source {
                    Source::Photo(_) => write!(out, "\n  {row}")?,
                    Source::Frame(_) => write!(out, "; {}", row.trim_start())?,
                }
            }
            writeln!(out)?;
        }
        saved
            .into_iter()
            .flatten()
            .try_for_each(|saved| saved.map(drop))
    }
}

/// A list for each row of cells.
fn heat_json(heat: &HeatMap) -> Value {
    let row = |cells: &[f32]| Value::Array(cells.iter().copied().map(number).collect());
    Value::Array(heat.cells.chunks(heat.width.max(1)).map(row).collect())
}

/// Each pixel's value is its class, in 8 bits if all fit. White is no class.
fn mask_image(found: &Segmentation) -> DynamicImage {
    let [width, height] = [found.width, found.height].map(|length| length as u32);
    let class = |x: u32, y: u32| found.mask[y as usize * found.width + x as usize];
    let fits_byte = |&class: &u16| class < 255 || class == Segmentation::NO_CLASS;
    if found.mask.iter().all(fits_byte) {
        ImageBuffer::from_fn(width, height, |x, y| Luma([class(x, y) as u8])).into()
    } else {
        ImageBuffer::from_fn(width, height, |x, y| Luma([class(x, y)])).into()
    }
}
