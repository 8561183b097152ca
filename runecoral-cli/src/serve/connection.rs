//! The requests of one connection.

use std::{
    io::{self, BufRead, BufReader, ErrorKind, Write},
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use super::{
    endpoint::Stream,
    lock::lock,
    protocol::{self, Purpose},
    service::{Claim, Client, Outcome, Service},
    zmtp::{self, Incoming, Peer},
};

/// Requests of one proxy that are answered at once.
const PROXY_THREADS: usize = 8;
/// Frigate sends its model again only after a timeout, and would take an error for an empty scene.
/// So this error comes after its longest wait, the watchdog's 10 s.
const DOUBT_DELAY: Duration = Duration::from_secs(11);
const DOUBT: &str = "a client has not sent its model, and the store cannot tell which it is; \
                     Frigate sends it after one frame";

pub struct Connection {
    stream: Arc<dyn Stream>,
    claim: Mutex<Claim>,
    last_request: Mutex<Option<Instant>>,
}

impl Connection {
    pub fn new(stream: Arc<dyn Stream>) -> Connection {
        Connection {
            stream,
            claim: Mutex::default(),
            last_request: Mutex::default(),
        }
    }

    pub fn last_request(&self) -> Option<Instant> {
        *lock(&self.last_request)
    }

    pub fn close(&self) {
        self.stream.close();
    }

    /// Returns when the connection ends.
    pub fn serve(&self, service: &Service) {
        let mut input = BufReader::new(self.stream.reader());
        let mut output = self.stream.writer();
        let peer = match zmtp::greet(&mut input, &mut output) {
            Ok(peer) => peer,
            Err(error) => return self.end(service, &error),
        };
        let input = Mutex::new(input);
        let output = Mutex::new(output);
        let work = || {
            loop {
                if let Err(error) = self.exchange(service, peer, &input, &output) {
                    return self.end(service, &error);
                }
            }
        };
        thread::scope(|scope| {
            if peer == Peer::Dealer {
                for _ in 1..PROXY_THREADS {
                    let _ = thread::Builder::new().spawn_scoped(scope, work);
                }
            }
            work();
        });
        service.note_departure(*lock(&self.claim));
    }

    fn end(&self, service: &Service, error: &io::Error) {
        if error.kind() == ErrorKind::InvalidData {
            service.complain(&format!("closing a connection: {error}"));
        }
        self.close();
    }

    fn exchange(
        &self,
        service: &Service,
        peer: Peer,
        input: &Mutex<impl BufRead>,
        output: &Mutex<impl Write>,
    ) -> io::Result<()> {
        let incoming = zmtp::receive(&mut *lock(input))?;
        let message = match incoming {
            Incoming::Message(message) => message,
            Incoming::Ping(context) => return zmtp::send_pong(&mut *lock(output), &context),
        };
        *lock(&self.last_request) = Some(Instant::now());
        let envelope = &message.envelope;
        let client = if peer == Peer::Dealer && envelope.len() > 1 {
            Client::Proxied(envelope)
        } else {
            Client::Direct(&self.claim)
        };
        let reply = match service.answer(&client, &message) {
            Outcome::Reply(reply) => reply,
            Outcome::InDoubt => {
                service.complain(DOUBT);
                // A proxy's threads have other clients to serve.
                if peer == Peer::Dealer {
                    return Ok(());
                }
                thread::sleep(DOUBT_DELAY);
                protocol::refusal(Purpose::Detection, DOUBT)
            }
        };
        zmtp::send(&mut *lock(output), envelope, &reply)
    }
}
