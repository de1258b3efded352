//! The command line, against the sandbox.

mod connecting;
mod emergency;
mod errors;
mod looking;
mod running;
mod steering;
