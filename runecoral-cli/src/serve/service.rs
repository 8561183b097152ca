//! Answers requests, each with its own client's model.

use std::{collections::BTreeSet, sync::Mutex};

use anyhow::{Context, Result, anyhow};
use runecoral::Model;

use super::{
    detectors::LoadedModels,
    lock::lock,
    protocol::{self, Picture, Purpose, Reply, Request, Size},
    store::{self, Entry, Mark, Store},
    zmtp::{MAX_MESSAGE_BYTES, Message},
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
    /// The contents of the models whose clients may return without a handshake.
    expected: Mutex<BTreeSet<u64>>,
    last_complaint: Mutex<String>,
}

impl Service {
    pub fn new(models: LoadedModels, store: Store) -> Service {
        Service {
            store,
            models,
            expected: Mutex::default(),
            last_complaint: Mutex::default(),
        }
    }

    /// Loads the models that returning clients would get, since a frame cannot wait for that.
    pub fn preload(&self) -> Result<()> {
        for entry in self.store.entries()? {
            lock(&self.expected).insert(entry.content);
            if self.store.only_model(entry.size, None) == Some(entry)
                && let Err(error) = self.models.get(entry.content, || self.read(entry))
            {
                log::warn!("{entry}: {error:#}");
            }
        }
        Ok(())
    }

    pub fn answer(&self, client: &Client, message: &Message) -> Outcome {
        let (purpose, mut request) = protocol::parse(&message.body);
        if message.is_past_limit {
            let megabytes = MAX_MESSAGE_BYTES >> 20;
            request = Err(anyhow!(
                "the request is over {megabytes} MiB, or has too many frames"
            ));
        }
        let outcome = request.and_then(|request| match request {
            Request::Offer { name } => {
                self.record(client, Claim::Name(store::hash(&name)))?;
                Ok(Outcome::Reply(protocol::ask_for_model()))
            }
            Request::Upload { name, file } => {
                let accepted = self.accept(client, store::hash(&name), file);
                accepted.with_context(|| format!("{name:?}"))?;
                Ok(Outcome::Reply(protocol::model_loaded()))
            }
            Request::Detect(picture) => self.detect(client, &picture),
        });
        outcome.unwrap_or_else(|error| {
            if purpose == Purpose::Upload {
                let _ = self.record(client, Claim::Refused);
            }
            let reason = format!("{error:#}");
            self.complain(&reason);
            Outcome::Reply(protocol::refusal(purpose, &reason))
        })
    }

    /// Notes that a connection has ended, so that its client may come back on another.
    pub fn note_departure(&self, claim: Claim) {
        if let Claim::Model(entry) = claim {
            lock(&self.expected).insert(entry.content);
        }
    }

    /// Frigate ignores errors, so the log is where its user finds them. They come with every frame.
    pub fn complain(&self, reason: &str) {
        let mut last = lock(&self.last_complaint);
        if *last != reason {
            log::warn!("{reason}");
            reason.clone_into(&mut last);
        }
    }

    fn accept(&self, client: &Client, name: u64, file: &[u8]) -> Result<()> {
        let content = store::hash(file);
        let detectors = match self.models.get(content, || Ok(Model::from_bytes(file)?)) {
            Ok(detectors) => detectors,
            Err(error) => {
                for older in self.store.entries()? {
                    if older.name == name {
                        self.store.mark(older, Mark::Refused)?;
                    }
                }
                return Err(error);
            }
        };
        let size = detectors.size;
        let entry = Entry {
            content,
            name,
            size,
        };
        let saved = self.store.save(entry, file);
        saved.context("cannot store the model")?;
        // Its offer went to another server.
        if matches!(client, Client::Direct(claim) if !matches!(*lock(claim), Claim::Name(_))) {
            self.store.mark(entry, Mark::Spread)?;
        }
        self.record(client, Claim::Model(entry))
    }

    fn read(&self, entry: Entry) -> Result<Model> {
        Ok(Model::from_file(self.store.path(entry))?)
    }

    fn record(&self, client: &Client, claim: Claim) -> Result<()> {
        match (client, claim) {
            (Client::Direct(own), _) => *lock(own) = claim,
            (Client::Proxied(envelope), Claim::Model(entry)) => {
                self.store.set_client(envelope, Some(entry))?;
            }
            (Client::Proxied(envelope), _) => self.store.set_client(envelope, None)?,
        }
        Ok(())
    }

    fn model_of(&self, client: &Client, size: Size) -> Result<Option<Entry>> {
        let claim = match client {
            Client::Direct(claim) => *lock(claim),
            Client::Proxied(envelope) => return Ok(self.store.client(envelope)),
        };
        let name = match claim {
            Claim::Nothing => None,
            Claim::Name(name) => Some(name),
            Claim::Model(entry) => return Ok(Some(entry)),
            Claim::Refused => return Err(anyhow!("this client's model was refused")),
        };
        // A model whose clients are all still connected cannot be a stranger's.
        let may_be_meant = |entry: &Entry| {
            lock(&self.expected).contains(&entry.content)
                || self.store.is_marked(*entry, Mark::Spread)
        };
        Ok(self.store.only_model(size, name).filter(may_be_meant))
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
