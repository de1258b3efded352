//! The faults' effects, measured with real packets and programs, through the real daemon.
//!
//! `tests/kernel/conform` runs this for each back end and each set of kernel features.
#![cfg(test)]

mod access;
mod actions;
mod hidden_ports;
mod many_rules;
mod matching;
mod meshes;
mod proxies;
mod recovery;
mod rejection;
mod rig;
mod tracing;
mod transparency;
mod workers;
