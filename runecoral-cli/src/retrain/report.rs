//! How well the new model does, as text and as JSON.

use std::{
    io::{self, Write},
    time::Duration,
};

use runecoral::training::{ClassReport, Method, Retrained};
use serde_json::{Value, json};

use crate::terminal::{milliseconds, number, printable};

/// A wider confusion table would not fit a terminal, so each row then lists its mistakes.
const MOST_COLUMNS: usize = 16;

pub struct Report<'a> {
    pub retrained: &'a Retrained,
    pub method: Method,
    pub output: &'a str,
    pub time: Duration,
}

fn accuracy(class: &ClassReport) -> Option<f32> {
    (class.tested() > 0).then(|| class.correct as f32 / class.tested() as f32)
}

impl Report<'_> {
    pub fn to_json(&self) -> Value {
        let Retrained { model, classes, .. } = self.retrained;
        let mut rows = Vec::new();
        let mut confusion = Vec::new();
        for class in classes {
            rows.push(json!({
                "label": class.name,
                "trained": class.trained,
                "tested": class.tested(),
                "correct": class.correct,
                "accuracy": accuracy(class).map(number),
            }));
            let mut row = class.taken_for.clone();
            row.resize(classes.len(), 0);
            confusion.push(Value::from(row));
        }
        let mut left_out = Vec::new();
        for each in &self.retrained.left_out {
            left_out.push(json!({"path": each.path.to_string_lossy(), "reason": each.reason}));
        }
        json!({
            "output": self.output,
            "bytes": model.bytes().len(),
            "compiled": model.is_compiled(),
            "method": self.method.to_string(),
            "backend": self.retrained.backend.to_string(),
            "embedding_length": self.retrained.embedding_length,
            "accuracy": self.retrained.accuracy().map(number),
            "classes": Value::Array(rows),
            "confusion": Value::Array(confusion),
            "left_out": Value::Array(left_out),
            "total_ms": milliseconds(self.time),
        })
    }

    pub fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        let Retrained {
            model,
            classes,
            backend,
            ..
        } = self.retrained;
        let trained: usize = classes.iter().map(|class| class.trained).sum();
        let tested: usize = classes.iter().map(ClassReport::tested).sum();
        let seconds = self.time.as_secs_f32();
        write!(
            out,
            "{}: learned from {trained} photos in {seconds:.1} s, with embeddings from the {backend}",
            self.method
        )?;
        match self.retrained.left_out.len() {
            0 => writeln!(out)?,
            count => writeln!(out, "; {count} left out")?,
        }
        self.print_table(out)?;
        match self.retrained.accuracy() {
            Some(part) => writeln!(
                out,
                "accuracy: {:.1}% of {tested} photos that it has not seen",
                100.0 * part
            )?,
            None => writeln!(out, "accuracy: not measured, since no photo was held out")?,
        }
        let place = if model.is_compiled() {
            "an Edge TPU, or without one on the CPU"
        } else {
            "the CPU"
        };
        let bytes = model.bytes().len();
        writeln!(
            out,
            "wrote {}, {bytes} bytes, which runs on {place}",
            printable(self.output)
        )
    }

    /// Names come last, since their widths on a terminal are not known.
    fn print_table(&self, out: &mut dyn Write) -> io::Result<()> {
        let classes = &self.retrained.classes;
        let has_tests = self.retrained.accuracy().is_some();
        let columns = if has_tests && classes.len() <= MOST_COLUMNS {
            classes.len()
        } else {
            0
        };
        write!(out, "trained  tested  accuracy")?;
        for column in 0..columns {
            write!(out, " {:>5}", format!("as {column}"))?;
        }
        writeln!(out, "  class")?;
        for (index, class) in classes.iter().enumerate() {
            let part = accuracy(class).map_or("-".into(), |part| format!("{:.1}%", 100.0 * part));
            write!(out, "{:7} {:7} {part:>9}", class.trained, class.tested())?;
            for column in 0..columns {
                write!(out, " {:5}", class.taken_for.get(column).unwrap_or(&0))?;
            }
            write!(out, "  {index} {}", printable(&class.name))?;
            for (other, &count) in class.taken_for.iter().enumerate() {
                if columns == 0 && other != index && count > 0 {
                    write!(out, "; {count} as {}", printable(&classes[other].name))?;
                }
            }
            writeln!(out)?;
        }
        Ok(())
    }
}
