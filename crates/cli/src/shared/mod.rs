//! What the subcommands have in common.

pub mod author;
pub mod clock;
pub mod cluster;
mod credentials;
pub mod exit_code;
pub mod installation;
mod kubeconfig;
pub mod load;
pub mod lookup;
pub mod manifest;
pub mod object;
pub mod object_status;
pub mod output;
pub mod problems;
pub mod proxy;
pub mod shield;
pub mod signals;
#[cfg(test)]
pub mod testing;
pub mod verdict;
pub mod workload;
