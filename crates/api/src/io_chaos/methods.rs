//! The names of file operations. They are FUSE's names, which Chaos Mesh uses.

use serde_json::Value;

use crate::schema::unless_stored;
use crate::{Invalid, ensure};

/// The methods that stand for system calls.
pub const METHODS: [&str; 25] = [
    "access",
    "create",
    "flush",
    "fsync",
    "getattr",
    "getxattr",
    "link",
    "listxattr",
    "lookup",
    "mkdir",
    "mknod",
    "open",
    "opendir",
    "read",
    "readdir",
    "readlink",
    "removexattr",
    "rename",
    "rmdir",
    "setattr",
    "setxattr",
    "statfs",
    "symlink",
    "unlink",
    "write",
];

/// Chaos Mesh accepts these methods, and does nothing for them.
pub const WITHOUT_CALL: [&str; 7] = [
    "bmap",
    "forget",
    "fsyncdir",
    "getlk",
    "release",
    "releasedir",
    "setlk",
];

/// The methods whose data action mistake can spoil.
pub const WITH_DATA: [&str; 3] = ["read", "readlink", "write"];

fn accepted() -> Vec<&'static str> {
    [&METHODS[..], &WITHOUT_CALL].concat()
}

fn advice() -> String {
    format!("each must be one of {}", METHODS.join(", "))
}

pub fn rule() -> Value {
    let holds = format!("self.all(m, m.lowerAscii() in {:?})", accepted());
    unless_stored(crate::schema::rule(holds, &advice()))
}

pub fn validate(methods: &[String]) -> Result<(), Invalid> {
    let accepted = accepted();
    let is_known = |method: &String| accepted.contains(&&*method.to_ascii_lowercase());
    ensure(methods.iter().all(is_known), "methods", &advice())
}
