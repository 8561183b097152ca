//! Text for people: results on stdout, warnings and errors on stderr.

use std::{
    io::{self, Write},
    time::Duration,
};

use log::Level;
use serde_json::Value;

/// Standard output, whose errors say that they are its own.
pub struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        io::stdout().write(bytes).map_err(name_stdout)
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush().map_err(name_stdout)
    }
}

fn name_stdout(error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot write to stdout: {error}"))
}

/// Escapes control characters, so that a label or a name from a file cannot drive the terminal.
pub fn printable(text: &str) -> String {
    escape_controls(text, |control| control.escape_default().to_string())
}

/// Prints one object on one line. JSON leaves the second range of control characters as it is, so
/// this escapes them.
pub fn print_json(out: &mut dyn Write, value: &Value) -> io::Result<()> {
    let escape = |control| format!("\\u{:04x}", u32::from(control));
    writeln!(out, "{}", escape_controls(&value.to_string(), escape))
}

fn escape_controls(text: &str, escape: fn(char) -> String) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            escaped.push_str(&escape(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Widening alone would print 0.1 as 0.10000000149011612.
pub fn number(value: f32) -> Value {
    value
        .to_string()
        .parse::<f64>()
        .map_or(Value::Null, Value::from)
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}

/// Shows the library's warnings, or whatever `RUST_LOG` asks for.
pub fn start_logging() {
    // Inside Python there may be a logger already.
    let _ = env_logger::Builder::from_env(env_logger::Env::new().default_filter_or("warn"))
        .format(|stderr, record| {
            let level = match record.level() {
                Level::Warn => "warning".to_owned(),
                other => other.as_str().to_lowercase(),
            };
            let message = printable_lines(&record.args().to_string());
            writeln!(stderr, "{level}: {message}")
        })
        .try_init();
}

pub fn report(error: &anyhow::Error) {
    let message = printable_lines(&format!("{error:#}"));
    // With stderr closed too, there is nobody left to tell.
    let _ = writeln!(io::stderr(), "error: {message}");
}

fn printable_lines(text: &str) -> String {
    text.lines().map(printable).collect::<Vec<_>>().join("\n")
}

/// Whether the reader of stdout has seen enough, as `head` does.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
