//! Turns a failed system call into an error that names the step that failed.

use std::io;

use faultline_ledger::Error;

/// Names the step that a system call belonged to.
pub trait KernelContext<T> {
    fn context(self, action: &'static str) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> KernelContext<T> for Result<T, E> {
    fn context(self, action: &'static str) -> Result<T, Error> {
        self.map_err(|source| Error::Kernel {
            action,
            source: source.into(),
        })
    }
}
