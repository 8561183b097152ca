//! Finding, checking and packing a compiled model's twin.

use std::{
    fmt,
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use itertools::Itertools;
use runecoral_edgetpu::twin::{self, Trust, Verdict};
use runecoral_model::text::Printable;

use super::Model;
use crate::error::Error;

const HOW_TO_OVERRIDE: &str = "If it is the right model all the same, use `--trust-twin`, \
                               `ContextBuilder::trust_twin` or `Model::pack_trusted`";

/// Where a twin comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum TwinSource {
    /// The caller named it.
    Given,
    /// It is packed into the compiled model.
    Packed,
    /// It is `NAME.tflite` beside `NAME_edgetpu.tflite`.
    Beside,
}

impl fmt::Display for TwinSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            TwinSource::Given => "given",
            TwinSource::Packed => "packed",
            TwinSource::Beside => "beside",
        })
    }
}

/// A possible twin, and what its check found. It displays as the twin's place and the reason.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct TwinCheck {
    /// Where it comes from.
    pub source: TwinSource,
    /// Its file, if it has one of its own.
    pub path: Option<PathBuf>,
    /// Whether it can stand in for the compiled model.
    pub verdict: Verdict,
    /// The reason for the verdict.
    pub reason: String,
    /// The twin, with the compiled model's order of inputs and outputs, unless it is set aside.
    pub model: Option<Model>,
}

impl fmt::Display for TwinCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.path, &self.source) {
            (Some(path), _) => write!(f, "{}", Printable(&path.to_string_lossy()))?,
            (None, TwinSource::Packed) => f.write_str("the one packed into it")?,
            (None, _) => f.write_str("the one given")?,
        }
        write!(f, ": {}", self.reason)
    }
}

impl TwinCheck {
    fn unfit(source: TwinSource, path: Option<PathBuf>, reason: impl ToString) -> TwinCheck {
        TwinCheck {
            source,
            path,
            verdict: Verdict::Unfit,
            reason: reason.to_string(),
            model: None,
        }
    }

    fn of(compiled: &Model, twin: &Model, source: TwinSource, trust: Trust) -> TwinCheck {
        let path = twin.path.clone();
        let arranged = match twin::match_ports(&compiled.file, &twin.file) {
            Ok(None) => twin.clone(),
            Ok(Some(reordered)) => Model {
                path: path.clone(),
                ..Model::new(reordered)
            },
            Err(reason) => return TwinCheck::unfit(source, path, reason),
        };
        let (verdict, reason) = twin::compare_weights(&compiled.file, &twin.file);
        let is_usable = verdict != Verdict::Mismatch || trust == Trust::Override;
        TwinCheck {
            source,
            path,
            verdict,
            reason,
            model: is_usable.then_some(arranged),
        }
    }

    /// Why it is set aside, and what to do about it.
    fn refusal(&self) -> String {
        match self.verdict {
            Verdict::Mismatch => format!("{self}. {HOW_TO_OVERRIDE}"),
            _ => self.to_string(),
        }
    }

    fn log(&self) {
        if self.model.is_none() {
            // For one that was given, the caller gets an error.
            if self.source != TwinSource::Given {
                log::warn!("a twin disagrees and is set aside: {}", self.refusal());
            }
            return;
        }
        match self.verdict {
            Verdict::Close => log::warn!("the twin is close enough to be used: {self}"),
            Verdict::Unverified => log::warn!("the twin is not verified: {self}"),
            Verdict::Mismatch => log::warn!("the twin disagrees, but is trusted: {self}"),
            _ => log::debug!("the twin agrees: {self}"),
        }
    }
}

/// What a builder says of twins.
#[derive(Debug, Clone, Default)]
pub(crate) struct TwinSettings {
    pub given: Option<Model>,
    pub trust: Trust,
}

/// A model's choice of twin. Clones share it, so each twin is read, checked and logged once.
#[derive(Default)]
pub(super) struct Twins {
    settings: TwinSettings,
    checks: OnceLock<Vec<TwinCheck>>,
}

/// The parts of a model's description, which the compiler drops.
#[cfg(feature = "tasks")]
#[derive(Clone, Copy)]
pub(crate) enum Description {
    /// The buffer `TFLITE_METADATA`.
    Metadata,
    /// Labels and other embedded files.
    Files,
}

impl Model {
    /// Whether the Edge TPU compiler made it.
    pub fn is_compiled(&self) -> bool {
        self.file.is_compiled()
    }

    /// A compiled model's twin: the one packed into it, or else `NAME.tflite` beside
    /// `NAME_edgetpu.tflite`.
    ///
    /// One that is damaged, or whose inputs, outputs or weights disagree with this model's, is set
    /// aside with a warning. If that leaves none, it is an error.
    pub fn twin(&self) -> Result<Option<Model>, Error> {
        let checks = self.twin_checks();
        let twin = checks.iter().find_map(|check| check.model.clone());
        if twin.is_none() && !checks.is_empty() {
            let refusals = checks.iter().map(TwinCheck::refusal).join("; ");
            return Err(Error::WrongTwin(refusals));
        }
        Ok(twin)
    }

    /// The check of each possible twin in turn, up to the one that [`twin`](Self::twin) gives.
    pub fn twin_checks(&self) -> &[TwinCheck] {
        if let Some(checks) = self.twins.checks.get() {
            return checks;
        }
        let checks = self.check_twins();
        // A twin may yet be put beside it.
        if checks.is_empty() {
            return &[];
        }
        if self.twins.checks.set(checks.clone()).is_ok() {
            for check in &checks {
                check.log();
            }
        }
        self.twins.checks.get_or_init(|| checks)
    }

    fn check_twins(&self) -> Vec<TwinCheck> {
        if !self.is_compiled() {
            return Vec::new();
        }
        let TwinSettings { given, trust } = &self.twins.settings;
        if let Some(twin) = given {
            return vec![TwinCheck::of(self, twin, TwinSource::Given, *trust)];
        }
        let mut checks = Vec::from_iter(self.check_packed_twin(*trust));
        if checks.iter().all(|check| check.model.is_none()) {
            checks.extend(self.check_twin_beside(*trust));
        }
        checks
    }

    fn check_packed_twin(&self, trust: Trust) -> Option<TwinCheck> {
        let bytes = self.embedded_file(twin::PACKED_NAME).transpose()?;
        let twin = match bytes.and_then(|bytes| Model::from_bytes_within(&bytes, self.file.limits))
        {
            Ok(twin) => twin,
            Err(error) => return Some(TwinCheck::unfit(TwinSource::Packed, None, error)),
        };
        let trust = match trust {
            Trust::Verify => twin::packed_trust(&self.file, &twin.file),
            Trust::Override => trust,
        };
        Some(TwinCheck::of(self, &twin, TwinSource::Packed, trust))
    }

    fn check_twin_beside(&self, trust: Trust) -> Option<TwinCheck> {
        let path = self.twin_path().filter(|path| path.is_file())?;
        Some(match Model::from_file_within(&path, self.file.limits) {
            Ok(twin) => TwinCheck::of(self, &twin, TwinSource::Beside, trust),
            Err(error) => TwinCheck::unfit(TwinSource::Beside, Some(path), error),
        })
    }

    pub(crate) fn twin_path(&self) -> Option<PathBuf> {
        twin::path_beside(self.path()?)
    }

    /// This model, with its twin chosen by `settings`.
    pub(crate) fn with_twin_settings(&self, settings: &TwinSettings) -> Model {
        let own = &self.twins.settings;
        let [wanted, present] = [settings, own].map(|settings| {
            let given = settings.given.as_ref();
            given.map(|twin| Arc::as_ptr(&twin.file))
        });
        if wanted == present && settings.trust == own.trust {
            return self.clone();
        }
        let twins = Twins {
            settings: settings.clone(),
            checks: OnceLock::new(),
        };
        Model {
            twins: Arc::new(twins),
            ..self.clone()
        }
    }

    /// Fails if the caller named a twin that disagrees.
    pub(crate) fn check_given_twin(&self) -> Result<(), Error> {
        if self.twins.settings.given.is_some() {
            self.twin()?;
        }
        Ok(())
    }

    /// The model to read `part` from: this one if it has any, and else a twin that agrees.
    #[cfg(feature = "tasks")]
    pub(crate) fn describer(&self, part: Description) -> &Model {
        let is_own = |name: &String| !twin::is_added_by_packing(name);
        let has_part = match part {
            Description::Metadata => self.metadata().any(|(name, _)| name == "TFLITE_METADATA"),
            Description::Files => self.embedded_files().iter().any(is_own),
        };
        if has_part {
            return self;
        }
        let mut checks = self.twin_checks().iter();
        let twin = checks.find_map(|check| check.model.as_ref());
        twin.unwrap_or(self)
    }

    /// The bytes of one file that holds this compiled model and its twin, and so runs with or
    /// without a Coral. A twin that disagrees is an [`Error::WrongTwin`].
    ///
    /// The twin goes into the zip archive at the model's end, which other runtimes ignore, and
    /// replaces any that is there. This model's embedded files, such as labels, are kept; if it
    /// has none, it gets the twin's.
    ///
    /// ```no_run
    /// use runecoral::Model;
    ///
    /// let compiled = Model::from_file("model_edgetpu.tflite")?;
    /// let twin = Model::from_file("model.tflite")?;
    /// std::fs::write("packed.tflite", compiled.pack(&twin)?)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn pack(&self, twin: &Model) -> Result<Vec<u8>, Error> {
        self.pack_with(twin, Trust::Verify)
    }

    /// Like [`pack`](Self::pack), but takes a twin whose weights disagree. The file records that,
    /// so the twin is used wherever the file is loaded.
    pub fn pack_trusted(&self, twin: &Model) -> Result<Vec<u8>, Error> {
        self.pack_with(twin, Trust::Override)
    }

    fn pack_with(&self, twin: &Model, trust: Trust) -> Result<Vec<u8>, Error> {
        if !self.is_compiled() {
            return Err(Error::NotCompiled);
        }
        let check = TwinCheck::of(self, twin, TwinSource::Given, trust);
        if check.model.is_none() {
            return Err(Error::WrongTwin(check.refusal()));
        }
        check.log();
        let packed = twin::pack(&self.file, &twin.file, trust)?;
        // The whole, and the twin within it, may be over the limits that the parts were within.
        let reread = Model::from_bytes_within(&packed, self.file.limits)?;
        reread.embedded_file(twin::PACKED_NAME)?;
        Ok(packed)
    }
}
