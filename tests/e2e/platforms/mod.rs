//! One table of faults, measured by packets on each network, node and version of Kubernetes.
//!
//! These tests need sandboxes of their own, so they are ignored until `make test-platforms` asks
//! for them. `tests/e2e/run-platforms` gives each module its sandbox.

mod cluster;
mod failed_uninstall;
mod faults;
mod networks;
mod scene;
mod stand_ins;
mod table;
mod third_node;
mod upgrade;
