//! The daemon's interface to Linux. Nothing here knows about faults.

pub mod cgroups;
pub mod conntrack;
pub mod container_root;
pub mod links;
pub mod mounts;
pub mod netlink;
pub mod netns;
pub mod nft;
pub mod processes;
pub mod ptrace;
pub mod raw;
pub mod robust_pages;
pub mod scheduler;
pub mod seccomp;
pub mod socket_filter;
pub mod sys;
pub mod tap;
pub mod tc;
pub mod tcp_sockets;
pub mod threads;
