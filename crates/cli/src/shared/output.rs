//! Prints for the commands. Results go to standard output, and progress and errors to standard
//! error.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use faultline_api::values::Time;
use serde::Serialize;
use tabwriter::TabWriter;

/// Stands in for the phase of an object whose status cannot be read.
pub const UNKNOWN: &str = "Unknown";

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Json,
    Yaml,
}

#[derive(clap::Args)]
pub struct Output {
    /// Print the result for a program to read
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

impl Output {
    /// Whether JSON or YAML was asked for, in which case nothing else may write to standard output.
    pub fn is_machine_readable(&self) -> bool {
        self.output.is_some()
    }

    pub fn show<T: Serialize + ?Sized>(
        &self,
        result: &T,
        render_text: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<()> {
        print(&match self.output {
            Some(Format::Json) => serde_json::to_string_pretty(result)? + "\n",
            Some(Format::Yaml) => serde_saphyr::to_string(&serde_json::to_value(result)?)?,
            None => render_text(result),
        })
    }
}

/// Writes to standard output. A closed pipe, such as `head` leaves, is not an error.
pub fn print(text: &str) -> anyhow::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

const ERASE_LINE: &str = "\r\x1b[K";

fn is_interactive() -> bool {
    io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Writes to standard error. Failures are ignored, since the command may still have to clean up.
pub fn note(text: &str) {
    let lines: Vec<String> = text.lines().map(plain).collect();
    _ = writeln!(
        io::stderr(),
        "{}{}",
        if is_interactive() { ERASE_LINE } else { "" },
        lines.join("\n")
    );
}

/// Asks a question on a terminal. Elsewhere nobody could answer, so the answer is yes.
pub fn confirm(question: &str) -> io::Result<bool> {
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return Ok(true);
    }
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

/// Shows a progress line that the next progress line or note replaces. Only a terminal gets it.
pub fn transient(text: &str) {
    if is_interactive() {
        _ = write!(
            io::stderr(),
            "{ERASE_LINE}{}",
            plain(text).chars().take(79).collect::<String>()
        );
    }
}

/// Replaces control characters with spaces, so that text from a manifest or a status cannot move
/// the cursor or forge a line.
pub fn plain(text: &str) -> String {
    text.chars()
        .map(|c| {
            if c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}') {
                ' '
            } else {
                c
            }
        })
        .collect()
}

/// Colours a cell that holds a phase, verdict or level, if standard output is a terminal.
fn coloured(cell: &str) -> String {
    let colour = match cell {
        "Passed" | "OK" | "Recovered" | "Valid" => 32,
        "Running" | "Injected" | "Injecting" | "Recovering" | "CleaningUp" | "Warning" => 33,
        "Failed" | "Aborted" | "Problem" => 31,
        _ => return plain(cell),
    };
    let is_wanted = io::stdout().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    if is_wanted {
        format!("\x1b[{colour}m{cell}\x1b[0m")
    } else {
        cell.into()
    }
}

/// Text output in which the cells of adjacent rows are aligned in columns.
#[derive(Default)]
pub struct Table(String);

impl Table {
    pub fn row(&mut self, cells: &[&str]) {
        self.0 += &(cells
            .iter()
            .map(|cell| coloured(cell))
            .collect::<Vec<_>>()
            .join("\t")
            + "\n");
    }

    pub fn line(&mut self, text: &str) {
        self.row(&[text]);
    }

    /// Adds an empty line, unless the table is still empty.
    pub fn gap(&mut self) {
        if !self.0.is_empty() {
            self.line("");
        }
    }

    pub fn finish(self) -> String {
        let mut table = TabWriter::new(Vec::new()).minwidth(0).padding(2).ansi(true);
        _ = table.write_all(self.0.as_bytes());
        String::from_utf8_lossy(&table.into_inner().unwrap_or_default())
            .lines()
            .flat_map(|line| [line.trim_end(), "\n"])
            .collect()
    }
}

pub fn format_time(time: Time) -> String {
    time.0.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

/// Formats a duration in at most two units, such as 4m30s.
pub fn format_duration(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

/// Returns the serialized name of a variant of one of the API's enums.
pub fn enum_name(value: impl Serialize) -> String {
    serde_json::to_value(value)
        .unwrap_or_default()
        .as_str()
        .unwrap_or_default()
        .into()
}
