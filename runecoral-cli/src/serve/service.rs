//! Answers requests, each with its own client's model.

use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, anyhow};
use runecoral::{ContextBuilder, Model};

use super::{
    detectors::LoadedModels,
    protocol::{self, Picture, Purpose, Reply, Request, Size},
    store::{self, Entry, Store},
    zmtp::MAX_MESSAGE_BYTES,
};

/// What a client has said of its model on one connection.
#[derive(Debug, Clone, Copy, Default)]
pub enum Claim {
    /// It may have spoken before a restart, or to another server.
    #[default]
    Nothing,
    /// The hash of its name.
    Name(u64),
    Model(Entry),
    Refused,
}

pub enum Client<'a> {
    Direct(&'a Mutex<Claim>),
    /// With its envelope. Any server may get its next request, so the store has its model.
    Proxied(&'a [Vec<u8>]),
}

pub enum Outcome {
    Reply(Reply),
    /// The frame's model is not known for sure.
    InDoubt,
}

pub struct Service {
    store: Store,
    models: LoadedModels,
    last_complaint: Mutex<String>,
}

impl Service {
    pub fn new(builder: ContextBuilder, store: Store) -> Service {
        Service {
            store,
            models: LoadedModels::new(builder),
            last_complaint: Mutex::default(),
        }
    }

    /// Loads the models that returning clients would get, since a frame cannot wait for that.
    pub fn preload(&self) -> Result<()> {
        for entry in self.store.entries()? {
            if self.store.only_model(entry.size, None) == Some(entry)
                && let Err(error) = self.models.get(entry.content, || self.read(entry))
            {
                log::warn!("{entry}: {error:#}");
            }
        }
        Ok(())
    }

    /// `body` is `None` if the request was past a limit.
    pub fn answer(&self, client: &Client, body: Option<&[Vec<u8>]>) -> Outcome {
        let (purpose, request) = match body {
            Some(frames) => protocol::parse(frames),
            None => {
                let megabytes = MAX_MESSAGE_BYTES >> 20;
                let error = anyhow!("the request is over {megabytes} MiB, or has too many frames");
                (Purpose::Model, Err(error))
            }
        };
        let outcome = request.and_then(|request| match request {
            Request::Offer { name } => {
                self.record(client, Claim::Name(store::hash(&name)))?;
                Ok(Outcome::Reply(protocol::ask_for_model()))
            }
            Request::Upload { name, file } => {
                self.record(client, Claim::Refused)?;
                let entry = self
                    .accept(&name, file)
                    .with_context(|| format!("{name:?}"))?;
                self.record(client, Claim::Model(entry))?;
                Ok(Outcome::Reply(protocol::model_loaded()))
            }
            Request::Detect(picture) => self.detect(client, &picture),
        });
        outcome.unwrap_or_else(|error| {
            let reason = format!("{error:#}");
            self.complain(&reason);
            Outcome::Reply(protocol::refusal(purpose, &reason))
        })
    }

    /// Frigate ignores errors, so the log is where its user finds them. They come with every frame.
    pub fn complain(&self, reason: &str) {
        let last = self.last_complaint.lock();
        let mut last = last.unwrap_or_else(PoisonError::into_inner);
        if *last != reason {
            log::warn!("{reason}");
            reason.clone_into(&mut last);
        }
    }

    fn accept(&self, name: &str, file: &[u8]) -> Result<Entry> {
        let content = store::hash(file);
        let detectors = self.models.get(content, || Ok(Model::from_bytes(file)?))?;
        let entry = Entry {
            content,
            name: store::hash(name),
            size: detectors.size,
        };
        let saved = self.store.save(entry, file);
        saved.context("cannot store the model")?;
        Ok(entry)
    }

    fn read(&self, entry: Entry) -> Result<Model> {
        Ok(Model::from_file(self.store.path(entry))?)
    }

    fn record(&self, client: &Client, claim: Claim) -> Result<()> {
        match (client, claim) {
            (Client::Direct(own), _) => *own.lock().unwrap_or_else(PoisonError::into_inner) = claim,
            (Client::Proxied(envelope), Claim::Model(entry)) => {
                self.store.set_client(envelope, Some(entry))?;
            }
            (Client::Proxied(envelope), _) => self.store.set_client(envelope, None)?,
        }
        Ok(())
    }

    fn model_of(&self, client: &Client, size: Size) -> Result<Option<Entry>> {
        let claim = match client {
            Client::Direct(claim) => *claim.lock().unwrap_or_else(PoisonError::into_inner),
            Client::Proxied(envelope) => return Ok(self.store.client(envelope)),
        };
        match claim {
            Claim::Nothing => Ok(self.store.only_model(size, None)),
            Claim::Name(name) => Ok(self.store.only_model(size, Some(name))),
            Claim::Model(entry) => Ok(Some(entry)),
            Claim::Refused => Err(anyhow!("this client's model was refused")),
        }
    }

    fn detect(&self, client: &Client, picture: &Picture) -> Result<Outcome> {
        let Some(entry) = self.model_of(client, picture.size)? else {
            return Ok(Outcome::InDoubt);
        };
        match self.models.get(entry.content, || self.read(entry)) {
            Ok(detectors) => Ok(Outcome::Reply(detectors.detect(picture)?)),
            // Its file is gone or damaged, and the client has a good one.
            Err(error) => {
                self.complain(&format!("{error:#}"));
                Ok(Outcome::InDoubt)
            }
        }
    }
}
