//! Traffic control: filters that move packets between links, and the qdiscs that shape them.

pub mod compiler;
pub mod filters;
mod packet;
pub mod qdiscs;
