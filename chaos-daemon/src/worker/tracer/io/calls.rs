//! Reads a system call as a file operation.

use faultline_proto::io_fault::Method;
use nix::libc;

use crate::kernel::ptrace::Call;

/// Linux has no file operation with a higher number yet.
const MAX_CALL_NUMBER: i64 = 511;
// These are the same on both architectures. The libc crate lacks them on one or both.
const FCHMODAT2: i64 = 452;
const SETXATTRAT: i64 = 463;
const GETXATTRAT: i64 = 464;
const LISTXATTRAT: i64 = 465;
const REMOVEXATTRAT: i64 = 466;
const SENDFILE: i64 = if cfg!(target_arch = "x86_64") { 40 } else { 71 };

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Methods(u32);

impl Methods {
    pub fn of(methods: impl IntoIterator<Item = Method>) -> Self {
        Self(
            methods
                .into_iter()
                .fold(0, |bits, method| bits | 1 << method as u32),
        )
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn is_within(self, other: Self) -> bool {
        self.0 & !other.0 == 0
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileName {
    Descriptor(i32),
    /// An empty or null path names the directory itself.
    Path {
        directory: i32,
        address: u64,
        follows_link: bool,
    },
}

/// Where the data of a call is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Data {
    None,
    ReadInto(u64),
    ReadIntoVector {
        address: u64,
        count: u64,
    },
    /// With no offset, the data ends at the descriptor's position.
    Written {
        descriptor: i32,
        offset: Option<u64>,
    },
    Stat(u64),
    Statx(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileCall {
    pub files: [Option<(Methods, FileName)>; 2],
    pub data: Data,
}

impl FileCall {
    fn new(method: Method, name: FileName) -> Self {
        Self::of_methods(Methods::of([method]), name)
    }

    fn of_methods(methods: Methods, name: FileName) -> Self {
        let lookup = matches!(name, FileName::Path { .. }).then_some(Method::Lookup);
        Self {
            files: [Some((methods.and(Methods::of(lookup)), name)), None],
            data: Data::None,
        }
    }

    fn and(mut self, method: Method, name: FileName) -> Self {
        self.files[1] = Self::new(method, name).files[0];
        self
    }

    fn with(self, data: Data) -> Self {
        Self { data, ..self }
    }

    fn open(directory: i32, address: u64, flags: u64) -> Self {
        let has = |flag: i32| int(flags) & flag == flag;
        let methods = if has(libc::O_PATH) {
            Methods::default()
        } else if has(libc::O_TMPFILE) || has(libc::O_CREAT | libc::O_EXCL) {
            Methods::of([Method::Create])
        } else if has(libc::O_CREAT) {
            Methods::of([Method::Create, Method::Open])
        } else if has(libc::O_DIRECTORY) {
            Methods::of([Method::Opendir])
        } else {
            Methods::of([Method::Open])
        };
        let follows_link = !has(libc::O_NOFOLLOW);
        Self::of_methods(
            methods,
            FileName::Path {
                directory,
                address,
                follows_link,
            },
        )
    }

    pub fn methods(&self) -> Methods {
        let files = self.files.iter().flatten();
        files.fold(Methods::default(), |all, (methods, _)| all.and(*methods))
    }
}

/// The kernel ignores the upper half of an `int` argument.
fn int(argument: u64) -> i32 {
    ((argument & 0xffff_ffff) as u32).cast_signed()
}

/// Returns the number of each call that can be one of these methods.
pub fn numbers(methods: Methods) -> Vec<i64> {
    let can_be = |number: &i64| {
        [0, libc::O_CREAT, libc::O_DIRECTORY, libc::AT_REMOVEDIR]
            .into_iter()
            .any(|flags| {
                let flags = flags.cast_unsigned().into();
                let call = Call {
                    number: *number,
                    arguments: [flags; 6],
                };
                decode(&call, |_| flags).is_some_and(|call| call.methods().overlaps(methods))
            })
    };
    (0..=MAX_CALL_NUMBER).filter(can_be).collect()
}

/// `read_word` reads the caller's memory.
pub fn decode(call: &Call, read_word: impl FnOnce(u64) -> u64) -> Option<FileCall> {
    with_descriptor(call)
        .or_else(|| with_path(call, read_word))
        .or_else(|| with_legacy_path(call))
}

fn with_descriptor(call: &Call) -> Option<FileCall> {
    let [first, second, third, fourth, ..] = call.arguments;
    let descriptor = |argument| FileName::Descriptor(int(argument));
    let on = |method| FileCall::new(method, descriptor(first));
    let write = |offset| {
        on(Method::Write).with(Data::Written {
            descriptor: int(first),
            offset,
        })
    };
    Some(match call.number {
        libc::SYS_read | libc::SYS_pread64 => on(Method::Read).with(Data::ReadInto(second)),
        libc::SYS_readv | libc::SYS_preadv | libc::SYS_preadv2 => {
            on(Method::Read).with(Data::ReadIntoVector {
                address: second,
                count: third,
            })
        }
        libc::SYS_write | libc::SYS_writev => write(None),
        libc::SYS_pwrite64 | libc::SYS_pwritev | libc::SYS_pwritev2 => {
            write(Some(fourth).filter(|offset| *offset != u64::MAX))
        }
        libc::SYS_fallocate => on(Method::Write),
        SENDFILE => on(Method::Write).and(Method::Read, descriptor(second)),
        libc::SYS_splice | libc::SYS_copy_file_range => {
            on(Method::Read).and(Method::Write, descriptor(third))
        }
        libc::SYS_fsync | libc::SYS_fdatasync => on(Method::Fsync),
        libc::SYS_close => on(Method::Flush),
        libc::SYS_getdents64 => on(Method::Readdir),
        libc::SYS_fstat => on(Method::Getattr).with(Data::Stat(second)),
        libc::SYS_fstatfs => on(Method::Statfs),
        libc::SYS_fchmod | libc::SYS_fchown | libc::SYS_ftruncate => on(Method::Setattr),
        libc::SYS_fsetxattr => on(Method::Setxattr),
        libc::SYS_fgetxattr => on(Method::Getxattr),
        libc::SYS_flistxattr => on(Method::Listxattr),
        libc::SYS_fremovexattr => on(Method::Removexattr),
        _ => return None,
    })
}

fn name_at(directory: u64, address: u64, follows_link: bool) -> FileName {
    FileName::Path {
        directory: int(directory),
        address,
        follows_link,
    }
}

fn name(address: u64, follows_link: bool) -> FileName {
    FileName::Path {
        directory: libc::AT_FDCWD,
        address,
        follows_link,
    }
}

fn with_path(call: &Call, read_word: impl FnOnce(u64) -> u64) -> Option<FileCall> {
    let [first, second, third, fourth, fifth, _] = call.arguments;
    let follows = |flags| int(flags) & libc::AT_SYMLINK_NOFOLLOW == 0;
    let at = |method, follows_link| FileCall::new(method, name_at(first, second, follows_link));
    let on = |method, follows_link| FileCall::new(method, name(first, follows_link));
    let from_to = |method| at(method, false).and(method, name_at(third, fourth, false));
    Some(match call.number {
        libc::SYS_openat => FileCall::open(int(first), second, third),
        libc::SYS_openat2 => FileCall::open(int(first), second, read_word(third)),
        libc::SYS_newfstatat => at(Method::Getattr, follows(fourth)).with(Data::Stat(third)),
        libc::SYS_statx => at(Method::Getattr, follows(third)).with(Data::Statx(fifth)),
        libc::SYS_readlinkat => at(Method::Readlink, false).with(Data::ReadInto(third)),
        libc::SYS_mknodat => at(Method::Mknod, false),
        libc::SYS_mkdirat => at(Method::Mkdir, false),
        libc::SYS_unlinkat if int(third) & libc::AT_REMOVEDIR == 0 => at(Method::Unlink, false),
        libc::SYS_unlinkat => at(Method::Rmdir, false),
        libc::SYS_symlinkat => FileCall::new(Method::Symlink, name_at(second, third, false)),
        libc::SYS_linkat => from_to(Method::Link),
        libc::SYS_renameat | libc::SYS_renameat2 => from_to(Method::Rename),
        libc::SYS_faccessat => at(Method::Access, true),
        libc::SYS_faccessat2 => at(Method::Access, follows(fourth)),
        libc::SYS_fchmodat => at(Method::Setattr, true),
        FCHMODAT2 | libc::SYS_utimensat => at(Method::Setattr, follows(fourth)),
        libc::SYS_fchownat => at(Method::Setattr, follows(fifth)),
        libc::SYS_truncate => on(Method::Setattr, true),
        libc::SYS_statfs => on(Method::Statfs, true),
        libc::SYS_chdir => on(Method::Lookup, true),
        libc::SYS_setxattr => on(Method::Setxattr, true),
        libc::SYS_lsetxattr => on(Method::Setxattr, false),
        SETXATTRAT => at(Method::Setxattr, follows(third)),
        libc::SYS_getxattr => on(Method::Getxattr, true),
        libc::SYS_lgetxattr => on(Method::Getxattr, false),
        GETXATTRAT => at(Method::Getxattr, follows(third)),
        libc::SYS_listxattr => on(Method::Listxattr, true),
        libc::SYS_llistxattr => on(Method::Listxattr, false),
        LISTXATTRAT => at(Method::Listxattr, follows(third)),
        libc::SYS_removexattr => on(Method::Removexattr, true),
        libc::SYS_lremovexattr => on(Method::Removexattr, false),
        REMOVEXATTRAT => at(Method::Removexattr, follows(third)),
        _ => return None,
    })
}

/// Only x86-64 has the calls from before the `*at` family.
#[cfg(target_arch = "x86_64")]
fn with_legacy_path(call: &Call) -> Option<FileCall> {
    let [first, second, ..] = call.arguments;
    let on = |method, follows_link| FileCall::new(method, name(first, follows_link));
    let from_to = |method| on(method, false).and(method, name(second, false));
    Some(match call.number {
        libc::SYS_open => FileCall::open(libc::AT_FDCWD, first, second),
        libc::SYS_creat => FileCall::open(libc::AT_FDCWD, first, libc::O_CREAT as u64),
        libc::SYS_stat => on(Method::Getattr, true).with(Data::Stat(second)),
        libc::SYS_lstat => on(Method::Getattr, false).with(Data::Stat(second)),
        libc::SYS_readlink => on(Method::Readlink, false).with(Data::ReadInto(second)),
        libc::SYS_getdents => FileCall::new(Method::Readdir, FileName::Descriptor(int(first))),
        libc::SYS_mknod => on(Method::Mknod, false),
        libc::SYS_mkdir => on(Method::Mkdir, false),
        libc::SYS_rmdir => on(Method::Rmdir, false),
        libc::SYS_unlink => on(Method::Unlink, false),
        libc::SYS_symlink => FileCall::new(Method::Symlink, name(second, false)),
        libc::SYS_link => from_to(Method::Link),
        libc::SYS_rename => from_to(Method::Rename),
        libc::SYS_access => on(Method::Access, true),
        libc::SYS_chmod | libc::SYS_chown | libc::SYS_utime | libc::SYS_utimes => {
            on(Method::Setattr, true)
        }
        libc::SYS_lchown => on(Method::Setattr, false),
        libc::SYS_futimesat => FileCall::new(Method::Setattr, name_at(first, second, true)),
        _ => return None,
    })
}

#[cfg(not(target_arch = "x86_64"))]
fn with_legacy_path(_: &Call) -> Option<FileCall> {
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_method_has_a_call_and_fsync_has_only_its_own() {
        for method in (1..).map_while(|number| Method::try_from(number).ok()) {
            assert!(!numbers(Methods::of([method])).is_empty(), "{method:?}");
        }
        let expected = [libc::SYS_fsync, libc::SYS_fdatasync];
        assert_eq!(numbers(Methods::of([Method::Fsync])), expected);
    }
}
