//! Traffic control: filters that move packets between links, and the qdiscs that shape them.

pub mod filters;
pub mod qdiscs;
