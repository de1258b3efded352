//! Assembles eBPF programs and loads them. This crate is internal, and not a stable interface.
//!
//! The daemon builds its programs from a fault's rules at run time, so the loaders that take a
//! compiled object file do not fit.
#![allow(clippy::missing_errors_doc, clippy::must_use_candidate)]

mod assembler;
mod objects;

pub use self::assembler::{Assembler, Helper, Label, Operand, Operation, Register, Test, Width};
pub use self::objects::{Attachment, Map, MapKind, Program, ProgramKind, has_programs};
