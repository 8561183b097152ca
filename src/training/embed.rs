//! Runs photos through a network, and keeps only its output for each.

use std::{num::NonZero, path::Path, thread};

use runecoral_model::tensor::TensorInfo;

use super::{
    error::{Result, TrainError, require},
    folder::{Observer, Photo},
    random::digest,
    report::Progress,
};
use crate::{
    context::InferenceContext,
    error::Error,
    tasks::{Preprocessor, TaskError, open_photo},
};

/// Each holds a whole decoded photo.
const MOST_DECODERS: usize = 3;
const PHOTOS_PER_DECODER: usize = 8;

/// One tensor for each photo, in the type that the network gave it.
pub struct Table {
    pub info: TensorInfo,
    bytes: Vec<u8>,
}

/// A photo that could be read.
#[derive(Clone, Copy)]
pub struct Example {
    /// In a [`Table`].
    pub row: usize,
    pub class: usize,
    /// Its position among the photos.
    pub photo: usize,
    /// The same for photos that give the model the same input.
    pub digest: u64,
}

impl Table {
    /// Room for so many `rows` of the output of `context`.
    #[inline(never)]
    pub fn for_output(context: &InferenceContext, rows: usize) -> Result<Table> {
        let info = context.output_info(0)?.clone();
        require!(
            info.byte_length() > 0,
            Model,
            "the embedding {info} is empty"
        );
        let mut bytes = Vec::new();
        let length = rows.saturating_mul(info.byte_length());
        require!(
            bytes.try_reserve_exact(length).is_ok(),
            Data,
            "there is no memory for the {length} bytes that {rows} photos need"
        );
        Ok(Table { info, bytes })
    }

    pub fn width(&self) -> usize {
        self.info.element_count()
    }

    pub fn row(&self, row: usize) -> &[u8] {
        let length = self.info.byte_length();
        &self.bytes[row * length..][..length]
    }

    /// The real numbers of these examples, one row after another.
    #[inline(never)]
    pub fn reals(&self, examples: &[Example]) -> Vec<f32> {
        let mut reals = vec![0.0; examples.len() * self.width()];
        for (reals, example) in reals.chunks_mut(self.width()).zip(examples) {
            self.info.read_reals(self.row(example.row), reals);
        }
        reals
    }

    /// Runs `context` on `input`, and returns the row that holds its output.
    #[inline(never)]
    pub fn push(&mut self, context: &mut InferenceContext, input: &[u8]) -> Result<usize> {
        context.input_mut(0)?.buffer.copy_from_slice(input);
        context.invoke()?;
        let output = context.output(0)?.buffer;
        let length = self.info.byte_length();
        require!(
            output.len() == length,
            Model,
            "the size of {} depends on the photo",
            self.info
        );
        self.bytes.extend_from_slice(output);
        Ok(self.bytes.len() / length - 1)
    }

    /// The output of `context` for each row of this table, in the same row.
    #[inline(never)]
    pub fn through(&self, context: &mut InferenceContext) -> Result<Table> {
        let rows = self.bytes.chunks(self.info.byte_length());
        let mut results = Table::for_output(context, rows.len())?;
        for row in rows {
            results.push(context, row)?;
        }
        Ok(results)
    }
}

/// The model's input and its digest, or why the photo gives none.
type Prepared = std::result::Result<(Vec<u8>, u64), TaskError>;

fn prepare(preprocessor: &mut Preprocessor, path: &Path) -> Prepared {
    let mut input = vec![0; preprocessor.input().byte_length()];
    preprocessor.run(&open_photo(path)?, &mut input)?;
    let digest = digest(&input);
    Ok((input, digest))
}

/// Runs each readable photo through `context`, while other threads decode the next ones.
pub fn embed(
    context: &mut InferenceContext,
    preprocessor: &Preprocessor,
    photos: &[Photo],
    observer: &mut Observer,
) -> Result<(Table, Vec<Example>)> {
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let mut decoders = Vec::new();
    decoders.resize_with((cores - 1).clamp(1, MOST_DECODERS), || {
        preprocessor.fresh_copy()
    });
    let mut embedder = Embedder {
        table: Table::for_output(context, photos.len())?,
        examples: Vec::with_capacity(photos.len()),
        done: 0,
        context,
        photos,
    };
    let mut upcoming = photos.chunks(PHOTOS_PER_DECODER);
    let mut ready = Vec::new();
    while embedder.done < photos.len() {
        ready = thread::scope(|scope| {
            let mut threads = Vec::new();
            for (decoder, photos) in decoders.iter_mut().zip(&mut upcoming) {
                let work =
                    || Vec::from_iter(photos.iter().map(|photo| prepare(decoder, &photo.path)));
                let started = thread::Builder::new().spawn_scoped(scope, work);
                threads.push(started.map_err(|error| Error::Threads(error.to_string()))?);
            }
            for prepared in ready {
                embedder.take(prepared, observer)?;
            }
            let mut next = Vec::new();
            for thread in threads {
                next.append(
                    &mut thread
                        .join()
                        .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                );
            }
            Ok::<_, TrainError>(next)
        })?;
    }
    Ok((embedder.table, embedder.examples))
}

struct Embedder<'a> {
    context: &'a mut InferenceContext,
    photos: &'a [Photo],
    table: Table,
    examples: Vec<Example>,
    done: usize,
}

impl Embedder<'_> {
    #[inline(never)]
    fn take(&mut self, prepared: Prepared, observer: &mut Observer) -> Result<()> {
        let Photo { path, class } = &self.photos[self.done];
        match prepared {
            Ok((input, digest)) => {
                let example = Example {
                    row: self.table.push(self.context, &input)?,
                    class: *class,
                    photo: self.done,
                    digest,
                };
                let is_finite = self.table.info.quantization().is_some()
                    || self
                        .table
                        .reals(&[example])
                        .iter()
                        .all(|real| real.abs() < 1e15);
                require!(
                    is_finite,
                    Model,
                    "the model's numbers for {} are not finite; if it takes another range of pixel \
                     values, give `--mean` and `--std`",
                    path.display()
                );
                self.examples.push(example);
            }
            Err(
                TaskError::Picture { cause, .. }
                | TaskError::Load(Error::Io { message: cause, .. }),
            ) => {
                observer.leave_out(path, cause);
            }
            Err(error) => return Err(error.into()),
        }
        self.done += 1;
        (observer.progress)(Progress::Embedded {
            done: self.done,
            total: self.photos.len(),
        });
        Ok(())
    }
}
