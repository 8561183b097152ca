//! `runecoral serve`: a detector for Frigate, over ZeroMQ.

mod connection;
mod detectors;
mod endpoint;
mod lock;
mod protocol;
mod service;
mod store;
mod zmtp;

use std::{
    io::Write,
    path::PathBuf,
    sync::{Arc, Mutex, Weak},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use itertools::Itertools;
use runecoral::tasks::Settings;
use serde_json::json;

use self::{
    connection::Connection,
    detectors::LoadedModels,
    endpoint::{Endpoint, Listener},
    lock::lock,
    service::Service,
    store::Store,
};
use crate::{
    common::{BadUsage, Common, with},
    images::options::BoxesName,
    terminal::{print_json, printable},
};

const DEFAULT_ENDPOINT: &str = if cfg!(unix) {
    "ipc:///tmp/cache/zmq_detector"
} else {
    "tcp://127.0.0.1:5555"
};
const MAX_CONNECTIONS: usize = 64;
/// Keeps a model from holding a core for ever. Frigate has given up long before.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// A failure such as too many open files would come again at once.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// Where to listen: ipc://PATH or tcp://HOST:PORT. Whoever can connect can run a model
    #[arg(long, value_name = "ZMQ_ENDPOINT", default_value = DEFAULT_ENDPOINT)]
    endpoint: Vec<Endpoint>,
    /// Where clients' models are kept. Servers with the same clients must share it [default:
    /// ~/.local/state/runecoral]
    #[arg(long, value_name = "FOLDER")]
    store: Option<PathBuf>,
    /// What the four numbers of a box are, for a model that does not tell
    #[arg(long)]
    boxes: Option<BoxesName>,
}

pub fn run(args: Args, common: &Common, out: &mut dyn Write) -> Result<()> {
    let folder = args.store.or_else(store::default_folder);
    let folder = folder.ok_or(BadUsage("there is no home folder, so give --store".into()))?;
    let timeout = common.timeout.unwrap_or(DEFAULT_TIMEOUT);
    let builder = common.builder()?.timeout(timeout).learn_timeout();
    let settings = with(
        Settings::new(),
        args.boxes.map(BoxesName::format),
        Settings::box_format,
    );
    let models = LoadedModels::new(builder, settings);
    let service = Arc::new(Service::new(models, Store::open(&folder)?));

    let listen = |endpoint: &Endpoint| {
        let listener = endpoint.listen();
        listener.with_context(|| format!("cannot listen on {endpoint}"))
    };
    let listeners: Vec<_> = args.endpoint.iter().map(listen).try_collect()?;
    service.preload()?;
    for Listener { endpoint, .. } in &listeners {
        let endpoint = endpoint.to_string();
        if common.json {
            print_json(out, &json!({"listening": endpoint}))?;
        } else {
            writeln!(out, "listening on {}", printable(&endpoint))?;
        }
    }
    out.flush()?;

    let open = Mutex::default();
    thread::scope(|scope| {
        for listener in &listeners {
            scope.spawn(|| accept_for_ever(listener, &service, &open));
        }
    });
    Ok(())
}

type Open = Mutex<Vec<Weak<Connection>>>;

fn accept_for_ever(listener: &Listener, service: &Arc<Service>, open: &Open) {
    loop {
        let started = (listener.accept)().and_then(|stream| {
            let connection = Arc::new(Connection::new(stream));
            admit(&connection, open);
            let service = Arc::clone(service);
            thread::Builder::new().spawn(move || connection.serve(&service))
        });
        if let Err(error) = started {
            service.complain(&format!("cannot take a connection: {error}"));
            thread::sleep(PAUSE_AFTER_FAILURE);
        }
    }
}

/// Past the limit, the connection that has been quiet for longest gives way. If its client is still
/// there, ZeroMQ connects it again.
fn admit(connection: &Arc<Connection>, open: &Open) {
    let mut open = lock(open);
    let mut alive = open.iter().filter_map(Weak::upgrade).collect_vec();
    if alive.len() >= MAX_CONNECTIONS
        && let Some(quietest) = alive
            .iter()
            .position_min_by_key(|other| other.last_request())
    {
        alive.remove(quietest).close();
    }
    *open = alive
        .iter()
        .chain([connection])
        .map(Arc::downgrade)
        .collect();
}

/// Reads all that a client might send, for the fuzzer.
#[cfg(fuzzing)]
pub fn check_client_bytes(mut bytes: &[u8]) {
    let _ = zmtp::greet(&mut &*bytes, &mut std::io::sink());
    while let Ok(incoming) = zmtp::receive(&mut bytes) {
        if let zmtp::Incoming::Message(message) = incoming {
            let _ = protocol::parse(&message.body);
        }
    }
}
