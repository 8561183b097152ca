//! Shows how far retraining is: as a bar on a terminal, and otherwise in a few lines.

use std::io::{self, Write};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use runecoral::training::Progress;

/// Without a terminal, the photos get so many lines, and the last layer one for so many steps.
const LINES: usize = 5;
const STEPS_PER_LINE: usize = 25;

pub struct Display {
    bar: ProgressBar,
}

impl Display {
    pub fn new() -> Result<Display> {
        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} photos, {eta} left")?;
        let bar = ProgressBar::no_length().with_style(style);
        Ok(Display {
            bar: bar.with_finish(ProgressFinish::AndClear),
        })
    }

    pub fn show(&mut self, progress: Progress) {
        match progress {
            Progress::Embedded { done, total } if self.bar.is_hidden() => {
                let photos_per_line = total.div_ceil(LINES).max(50);
                if done == total || done.is_multiple_of(photos_per_line) {
                    self.print(&format!("embedded {done} of {total} photos"));
                }
            }
            Progress::Embedded { done, total } => {
                self.bar.set_length(total as u64);
                self.bar.set_position(done as u64);
                if done == total {
                    self.bar.finish_and_clear();
                }
            }
            Progress::LeftOut(left_out) => self.print(&format!("warning: {left_out}")),
            Progress::Step { number, loss } if number % STEPS_PER_LINE == 1 => {
                self.print(&format!("last layer, step {number}: loss {loss:.4}"));
            }
            Progress::Epoch { number, loss } => {
                self.print(&format!(
                    "fine-tuning, epoch {number}: validation loss {loss:.4}"
                ));
            }
            _ => {}
        }
    }

    fn print(&self, line: &str) {
        // The work goes on if nobody reads.
        self.bar.suspend(|| _ = writeln!(io::stderr(), "{line}"));
    }
}
