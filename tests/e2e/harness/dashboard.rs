//! A running `faultline dashboard`.

use std::io::{BufRead, BufReader};
use std::process::Child;

use super::cli::{CliOutput, start};

pub struct Dashboard {
    pub process: Child,
    /// The URL that it has printed, which ends in a slash.
    pub url: String,
}

impl Dashboard {
    pub fn start(flags: &[&str]) -> Self {
        let mut process = start(&[&["dashboard", "--no-open"], flags].concat(), "");
        let mut lines = BufReader::new(process.stdout.as_mut().unwrap()).lines();
        let Some(Ok(url)) = lines.next() else {
            panic!("it printed no URL: {:?}", CliOutput::wait_for(process));
        };
        Self { process, url }
    }

    pub fn at(&self, path: &str) -> String {
        format!("{}{path}", self.url)
    }
}

impl Drop for Dashboard {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
