//! The command line, against the sandbox.

mod emergency;
mod errors;
mod looking;
mod running;
mod steering;
