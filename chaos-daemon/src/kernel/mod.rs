//! The daemon's interface to Linux. Nothing here knows about faults.

pub mod cgroups;
pub mod conntrack;
pub mod links;
pub mod netlink;
pub mod netns;
pub mod nft;
pub mod processes;
pub mod raw;
pub mod socket_filter;
pub mod sys;
pub mod tap;
pub mod tc;
pub mod tcp_sockets;
