//! Finds file IO that makes no system call for each operation, and so escapes every rule.

use faultline_proto::io_fault::Method;

use super::calls::Methods;
use super::rule::IoRule;
use crate::kernel::container_root::ContainerRoot;
use crate::kernel::threads::Mapping;

/// Returns a caveat if the mapping shows such IO.
pub fn caveat(mapping: &Mapping, rule: &IoRule, root: &ContainerRoot) -> Option<&'static str> {
    match &*mapping.name {
        "anon_inode:[io_uring]" => Some("the container uses io_uring, whose operations escape the fault"),
        "/[aio] (deleted)" => Some("the container uses io_submit, whose operations escape the fault"),
        _ if !rule.methods.overlaps(Methods::of([Method::Read, Method::Write])) => None,
        name => (root.own_path(name.as_ref()))
            .filter(|path| rule.files.contains(path))
            .map(|_| "the container maps matching files into memory, where reads and writes escape the fault"),
    }
}
