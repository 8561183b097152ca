//! Text for people: results on stdout, warnings and errors on stderr.

use std::{
    io::{self, Write},
    time::Duration,
};

use log::Level;
use serde_json::Value;

/// Escapes control characters, so that a label or a name from a file cannot drive the terminal.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|c| {
            if c.is_control() {
                c.escape_default().to_string()
            } else {
                c.to_string()
            }
        })
        .collect()
}

/// Prints one object on one line. JSON leaves the second range of control characters as it is, so
/// this escapes them.
pub fn print_json(out: &mut dyn Write, value: &Value) -> io::Result<()> {
    let escape = |c: char| {
        if c.is_control() {
            format!("\\u{:04x}", u32::from(c))
        } else {
            c.to_string()
        }
    };
    writeln!(
        out,
        "{}",
        value.to_string().chars().map(escape).collect::<String>()
    )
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
    env_logger::Builder::from_env(env_logger::Env::new().default_filter_or("warn"))
        .format(|stderr, record| {
            let level = if record.level() == Level::Warn {
                "warning"
            } else {
                record.level().as_str()
            };
            writeln!(
                stderr,
                "{}: {}",
                level.to_lowercase(),
                printable_lines(&record.args().to_string())
            )
        })
        .init();
}

pub fn report(error: &anyhow::Error) {
    // With stderr closed too, there is nobody left to tell.
    let _ = writeln!(
        io::stderr(),
        "error: {}",
        printable_lines(&format!("{error:#}"))
    );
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
