//! The models that are loaded, each on every Coral or on several cores.

use std::{
    collections::VecDeque,
    num::NonZero,
    sync::{
        Arc, Mutex,
        mpsc::{self, Receiver, Sender},
    },
    thread,
};

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;
use runecoral::{
    ContextBuilder, Model,
    tasks::{Detector, Frame, Settings},
};

use super::{
    lock::lock,
    protocol::{self, Picture, Reply, Size},
};

const MAX_LOADED: usize = 8;
/// A model has a context for each core up to this many, for when the CPU answers. They share the
/// devices.
const MAX_ON_CPU: usize = 4;
/// Frigate's own limit on both scores and overlap.
const CUT_OFF: f32 = 0.4;

/// The detectors of one model. They are used in turn, which spreads frames over their devices.
pub struct Detectors {
    pub size: Size,
    idle: Mutex<Receiver<Detector>>,
    give_back: Sender<Detector>,
}

impl Detectors {
    fn load(builder: &ContextBuilder, settings: &Settings, model: &Model) -> Result<Detectors> {
        let model = builder.resolve_twin(model);
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let count = builder
            .devices_for(&model)?
            .len()
            .max(cores.min(MAX_ON_CPU));
        // Each context takes a free device, and an open takes seconds.
        let detectors: Vec<_> = thread::scope(|scope| {
            let start =
                |_| thread::Builder::new().spawn_scoped(scope, || warm(builder, settings, &model));
            let loading = (0..count).map(start).collect_vec().into_iter();
            loading
                .map(|thread| thread?.join().map_err(|_| anyhow!("loading panicked"))?)
                .try_collect()
        })?;
        let size = detectors[0].preprocessing().size();
        let (give_back, idle) = mpsc::channel();
        for detector in detectors {
            let _ = give_back.send(detector);
        }
        Ok(Detectors {
            size,
            idle: Mutex::new(idle),
            give_back,
        })
    }

    pub fn detect(&self, picture: &Picture) -> Result<Reply> {
        let [width, height] = self.size;
        ensure!(
            picture.size == self.size,
            "the frame is {}×{}; set the model's width to {width} and its height to {height}",
            picture.size[0],
            picture.size[1]
        );
        let mut detector = lock(&self.idle).recv()?;
        let found = detector.detect(picture.frame());
        let reply = found.map(|found| protocol::detections(found, picture.size));
        let _ = self.give_back.send(detector);
        Ok(reply?)
    }
}

/// The first frame is slow, and shows whether the model runs at all.
fn warm(builder: &ContextBuilder, settings: &Settings, model: &Model) -> Result<Detector> {
    let settings = settings.clone().top_k(protocol::ROWS);
    let settings = settings.threshold(CUT_OFF).overlap(CUT_OFF);
    let mut detector = Detector::new(builder.load(model)?, settings)?;
    detector.detect(Frame::new(&[0; 3], 1, 1, 3))?;
    Ok(detector)
}

/// Locked while its model loads, which holds up no other model.
type Slot = Mutex<Option<Arc<Detectors>>>;

pub struct LoadedModels {
    builder: ContextBuilder,
    settings: Settings,
    /// By the hash of their contents, with the last used first.
    slots: Mutex<VecDeque<(u64, Arc<Slot>)>>,
}

impl LoadedModels {
    pub fn new(builder: ContextBuilder, settings: Settings) -> LoadedModels {
        LoadedModels {
            builder,
            settings,
            slots: Mutex::default(),
        }
    }

    /// The detectors of the model with this hash. `read` is called unless it is loaded.
    pub fn get(
        &self,
        content: u64,
        read: impl FnOnce() -> Result<Model>,
    ) -> Result<Arc<Detectors>> {
        let slot = self.slot(content);
        let mut loaded = lock(&slot);
        if let Some(detectors) = &*loaded {
            return Ok(Arc::clone(detectors));
        }
        let outcome =
            read().and_then(|model| Detectors::load(&self.builder, &self.settings, &model));
        let mut slots = lock(&self.slots);
        if outcome.is_err() {
            slots.retain(|(_, other)| !Arc::ptr_eq(other, &slot));
        }
        let detectors = outcome.context("cannot serve the model")?;
        // Closing a device takes time, so that waits until the list is unlocked.
        let kept = slots.len().min(MAX_LOADED);
        let _unloaded = slots.split_off(kept);
        drop(slots);
        Ok(Arc::clone(loaded.insert(Arc::new(detectors))))
    }

    fn slot(&self, content: u64) -> Arc<Slot> {
        let mut slots = lock(&self.slots);
        let position = slots.iter().position(|slot| slot.0 == content);
        let known = position.and_then(|position| slots.remove(position));
        let slot = known.map(|(_, slot)| slot).unwrap_or_default();
        slots.push_front((content, Arc::clone(&slot)));
        slot
    }
}
