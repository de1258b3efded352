//! IO faults: which system calls are file operations, which of those a rule covers, and what is done
//! to them.

pub mod calls;
pub mod escapes;
pub mod mistake;
pub mod paths;
pub mod rule;
pub mod stat;
