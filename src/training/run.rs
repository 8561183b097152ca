//! From a model and a folder to a new model, step by step.

use std::path::Path;

use runecoral_model::text::Printable;

use super::{
    backbone::{Backbone, Cut},
    describe::{add_buffer, describe, label_file},
    embed::{Example, Table, embed},
    error::{Result, TrainError, require},
    fine_tune::FineTuning,
    folder::{Observer, Photo, scan},
    head::{self, Form, LogitRange},
    last_layer,
    linear::{BLOCK, Linear, scale},
    prototypes::{self, Prototypes},
    quantize::quantize_weights,
    range,
    report::{Progress, Retrained},
    retraining::{Method, Retraining},
    score::{load_tail, score},
    split::{copies, counts, shuffle, split},
};
use crate::{
    model::Model,
    tasks::{Labels, Preprocessing, Preprocessor},
};

/// The classes and their photos.
struct DataSet {
    names: Vec<String>,
    /// Those to learn from, and then those of the test folder.
    photos: Vec<Photo>,
    training_photos: usize,
}

/// A new head.
struct Learned {
    layer: Linear,
    range: LogitRange,
    prototypes: Prototypes,
}

impl Retraining {
    /// Like [`run`](Self::run), and tells `progress` of each step and of each photo that is left
    /// out.
    pub fn run_with_progress(
        &self,
        model: &Model,
        folder: &Path,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Retrained> {
        require!(
            (0.0..1.0).contains(&self.hold_out),
            Setting,
            "the part to hold out must be from 0 to under 1"
        );
        let model = &self.builder.resolve_twin(model);
        model.check_given_twin()?;
        let mut backbone = Backbone::whole(model)?;
        let candidates = Preprocessor::candidates(model, &self.settings)?;
        let (names, kept) = self.kept_classes(model, &backbone, candidates[0].plan())?;
        let left_out = Vec::new();
        let observer = &mut Observer { progress, left_out };
        let data = self.read(folder, names, observer)?;

        self.prepare(&mut backbone, candidates[0].input().shape())?;
        let tuning = match self.method {
            Method::FineTune(layers) => Some(FineTuning::new(
                &backbone.network,
                layers,
                &self.builder,
                self.seed,
            )?),
            _ => None,
        };
        // What leads to this tensor never changes, so each photo goes through that only once.
        let frozen = tuning
            .as_ref()
            .map_or(backbone.network.output(), |tuning| tuning.start);
        let mut context = backbone.load(&self.builder)?;
        let preprocessor = range::choose(
            candidates,
            &mut context,
            &data.photos[..data.training_photos],
        )?;
        if tuning.is_some() {
            context = self
                .builder
                .on_cpu()
                .load(&backbone.network.until(frozen).to_model(&[])?)?;
        }
        let (table, examples) = embed(&mut context, &preprocessor, &data.photos, observer)?;
        let backend = context.backend();
        drop(context);
        let [training, test] = self.divide(&data, &examples, observer)?;

        let classes = data.names.len();
        let learned = if let Some(tuning) = tuning {
            let network = &mut backbone.network;
            tuning.run(network, &table, &training, classes, observer.progress)?;
            let embeddings =
                table.through(&mut load_tail(&self.builder, network, frozen, &table)?)?;
            self.learn(&embeddings, &training, classes, kept, observer.progress)?
        } else {
            self.learn(&table, &training, classes, kept, observer.progress)?
        };

        let saved = save(
            &mut backbone,
            &learned,
            model,
            preprocessor.plan(),
            &data.names,
        )?;
        let (reread, start) = backbone.network.find_in(&saved, frozen)?;
        let mut tail = load_tail(&self.builder, &reread, start, &table)?;
        let reports = score(&mut tail, &table, data.names, &training, &test)?;
        Ok(Retrained {
            model: saved,
            classes: reports,
            left_out: std::mem::take(&mut observer.left_out),
            preprocessing: preprocessor.plan().clone(),
            backend,
            embedding_length: learned.layer.width(),
        })
    }

    #[inline(never)]
    fn kept_classes(
        &self,
        model: &Model,
        backbone: &Backbone,
        plan: &Preprocessing,
    ) -> Result<(Vec<String>, Option<Prototypes>)> {
        if self.method != Method::AddClasses {
            return Ok((Vec::new(), None));
        }
        // The compiler takes a retrained model's head into its program, and drops its metadata.
        let of_twin = || Prototypes::of(&model.twin().ok()??, backbone.twin.as_ref()?);
        let Some(prototypes) = Prototypes::of(model, &backbone.network).or_else(of_twin) else {
            return Err(TrainError::Model(
                "the model's classes cannot be kept without their photos: it was not retrained by \
                 runecoral, and its last layer does not follow an L2_NORMALIZATION on the CPU. \
                 Retrain it on photos of all the classes"
                    .into(),
            ));
        };
        // Only classes that were learned from photos here have a preprocessing that is certain.
        if prototypes.is_original.is_empty()
            && let Some(stated) = Preprocessing::for_model(model)
        {
            require!(
                stated.to_string() == plan.to_string(),
                Setting,
                "the model's classes were learned with \"{stated}\", and would be wrong with \"{plan}\""
            );
        }
        let labels = match &self.settings.labels {
            Some(given) => given.clone(),
            None => Labels::from_model(model)?.unwrap_or_default(),
        };
        let labels = labels.for_classifier(prototypes.classes())?;
        let mut names = Vec::new();
        for class in 0..prototypes.classes() {
            let name = labels
                .get(class)
                .map(|name| name.replace(['\n', '\r'], " "));
            names.push(name.unwrap_or_else(|| format!("class {class}")));
        }
        Ok((names, Some(prototypes)))
    }

    #[inline(never)]
    fn read(
        &self,
        folder: &Path,
        mut names: Vec<String>,
        observer: &mut Observer,
    ) -> Result<DataSet> {
        let mut photos = scan(folder, &mut names, observer)?;
        let classes = names.len();
        require!(
            classes > 1,
            Data,
            "{} has only one class, \"{}\", and a classifier needs two. Add a subfolder of what it is \
             not, or add it to a retrained model's classes with `--method add-classes`",
            folder.display(),
            names[0]
        );
        let training_photos = photos.len();
        if let Some(test_folder) = &self.test_folder {
            photos.append(&mut scan(test_folder, &mut names, observer)?);
            require!(
                names.len() == classes,
                Data,
                "{} has the class \"{}\", which {} lacks",
                test_folder.display(),
                names[classes],
                folder.display()
            );
        }
        Ok(DataSet {
            names,
            photos,
            training_photos,
        })
    }

    /// Leaves a quantized network from a picture of this `shape` to its embedding.
    fn prepare(&self, backbone: &mut Backbone, shape: &[usize]) -> Result<()> {
        if matches!(self.method, Method::FineTune(_)) && backbone.is_compiled() {
            require!(
                backbone.leave_device(
                    "fine-tuning changes weights that are compiled into the Edge TPU's program"
                ),
                Model,
                "a compiled model can be fine-tuned only through its twin; give the uncompiled model \
                 as the model or with `--twin`"
            );
        }
        backbone.edit(&|network| Ok(network.set_shape(network.input(), shape)?))?;
        if self.method == Method::AddClasses {
            // The old classes hold only for the very same embedding.
            return backbone.cut_head(Cut::LastLayer);
        }
        backbone.cut_head(Cut::Widest)?;
        if !backbone.is_compiled() {
            quantize_weights(&mut backbone.network)?;
        }
        Ok(())
    }

    /// The examples to learn from, and those to score.
    fn divide(
        &self,
        data: &DataSet,
        examples: &[Example],
        observer: &mut Observer,
    ) -> Result<[Vec<Example>; 2]> {
        let path = |example: &Example| &data.photos[example.photo].path;
        let mut training = Vec::with_capacity(examples.len());
        let mut test = Vec::new();
        for copies in copies(&shuffle(examples, self.seed)) {
            let first = &copies[0];
            for example in copies {
                if example.photo < data.training_photos {
                    training.push(*example);
                    if example.class != first.class {
                        let [one, other] =
                            [first, example].map(|each| path(each).to_string_lossy());
                        log::warn!(
                            "{} and {} are the same photo, in two classes",
                            Printable(&one),
                            Printable(&other)
                        );
                    }
                } else if first.photo < data.training_photos {
                    let reason = format!("it is the training photo {}", path(first).display());
                    observer.leave_out(path(example), reason);
                } else {
                    test.push(*example);
                }
            }
        }
        let readable = counts(&training, data.names.len());
        for photo in &data.photos[..data.training_photos] {
            require!(
                readable[photo.class] > 0,
                Data,
                "the class \"{}\" has no photos that can be read",
                data.names[photo.class]
            );
        }
        Ok(match self.test_folder {
            Some(_) => [training, test],
            None => split(&training, data.names.len(), self.hold_out),
        })
    }

    fn learn(
        &self,
        embeddings: &Table,
        examples: &[Example],
        classes: usize,
        kept: Option<Prototypes>,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Learned> {
        let width = embeddings.width();
        let mut prototypes = kept.unwrap_or_else(|| Prototypes::new(width));
        require!(
            prototypes.width == width,
            Model,
            "the model's classes do not fit its embedding of {width} numbers"
        );
        let length = prototypes.add_all(embeddings, examples);
        let mut range = LogitRange::default();
        let layer = if matches!(self.method, Method::Imprint | Method::AddClasses) {
            let layer = prototypes.layer(length);
            // These stand in for the photos of the old classes.
            let mut typical = prototypes.cosines().0.weights;
            scale(&mut typical, length);
            range.include(&layer.logits(&typical), classes);
            layer
        } else {
            last_layer::train(embeddings, examples, classes, progress)
        };
        for block in examples.chunks(BLOCK) {
            range.include(&layer.logits(&embeddings.reals(block)), classes);
        }
        Ok(Learned {
            layer,
            range,
            prototypes,
        })
    }
}

/// Appends the head, and describes the result.
fn save(
    backbone: &mut Backbone,
    learned: &Learned,
    original: &Model,
    plan: &Preprocessing,
    names: &[String],
) -> Result<Model> {
    let output_type = backbone.output_type;
    let form = Form::Dense(learned.range);
    backbone.edit(&|network| {
        head::append(network, &learned.layer, form, output_type)?;
        network.rest.description = "Retrained by runecoral".to_owned();
        describe(network, original, plan, true)?;
        add_buffer(network, prototypes::BUFFER, &learned.prototypes.to_bytes())
    })?;
    backbone.to_model(&[label_file(names)])
}
