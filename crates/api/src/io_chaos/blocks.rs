//! The blocks of an IOChaos that belong to one action each.

use schemars::JsonSchema;
use serde::Deserialize;

/// The attributes that action attrOverride reports in place of the true ones. The file itself does
/// not change.
#[derive(Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Attributes {
    /// The inode number.
    pub ino: Option<u64>,
    /// The size in bytes.
    pub size: Option<u64>,
    /// The number of 512-byte blocks.
    pub blocks: Option<u64>,
    /// The time of the last access.
    pub atime: Option<Timestamp>,
    /// The time of the last change to the contents.
    pub mtime: Option<Timestamp>,
    /// The time of the last change to the attributes.
    pub ctime: Option<Timestamp>,
    /// The type of the file.
    pub kind: Option<FileKind>,
    /// The permission bits, as a decimal number. For example, 420 is octal 644.
    #[schemars(range(max = 4095))]
    pub perm: Option<u32>,
    /// The number of hard links.
    pub nlink: Option<u32>,
    /// The owner's user ID.
    pub uid: Option<u32>,
    /// The owner's group ID.
    pub gid: Option<u32>,
    /// The device number of a device file.
    pub rdev: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Timestamp {
    /// The seconds since 1970 began.
    pub sec: i64,
    /// The nanoseconds within that second.
    #[schemars(range(max = 999_999_999))]
    pub nsec: u32,
}

/// Each value is the type's bits in a file's mode.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum FileKind {
    NamedPipe = 0o010_000,
    CharDevice = 0o020_000,
    Directory = 0o040_000,
    BlockDevice = 0o060_000,
    RegularFile = 0o100_000,
    Symlink = 0o120_000,
    Socket = 0o140_000,
}

/// How action mistake corrupts the data of an operation.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Mistake {
    /// The value that the corrupted bytes get.
    pub filling: Filling,
    /// The greatest number of ranges to corrupt in one operation. Each starts at a random offset.
    #[schemars(range(min = 1))]
    pub max_occurrences: u64,
    /// The greatest length of one corrupted range, in bytes.
    #[schemars(range(min = 1))]
    pub max_length: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Filling {
    Zero,
    Random,
}
