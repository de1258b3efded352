//! Why a process could not be patched or restored.

use nix::errno::Errno;

pub enum Obstacle {
    /// It may work at another moment.
    Busy,
    Refusal(String),
}

impl From<Errno> for Obstacle {
    fn from(error: Errno) -> Self {
        match error {
            Errno::ESRCH => Self::Busy,
            _ => Self::Refusal(format!("its vDSO cannot be patched: {error}")),
        }
    }
}
