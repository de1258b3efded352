//! The cluster's pods, nodes and Services, reduced to the fields that decisions read.
//!
//! kube's reflector store is not used, because it keeps whole objects and one pod can take 100 KB.

mod interner;
pub mod owner;
pub mod pod;
pub mod service;
pub mod state;
pub mod store;
