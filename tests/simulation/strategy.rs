//! The choices that make one run differ from another.

use fastrand::Rng;

/// A way in which one call to the API server or to a daemon can go wrong.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    /// The controller crashes, and the call has no effect.
    CrashBefore,
    /// The call takes effect, and the controller crashes before it sees the reply.
    CrashAfter,
    /// The call fails and has no effect.
    Error,
    /// Something else happens first: the object changes, the watch expires or the daemon restarts.
    Conflict,
    /// The call takes effect, and its reply is lost.
    LostReply,
    /// The call takes effect now, and again after this many milliseconds.
    LateDuplicate(u64),
    /// The call seems to fail, and takes effect after this many milliseconds.
    Late(u64),
}

fn mishaps(lateness: u64) -> [Mishap; 7] {
    use Mishap::*;
    [
        CrashBefore,
        CrashAfter,
        Error,
        Conflict,
        LostReply,
        LateDuplicate(lateness),
        Late(lateness),
    ]
}

/// What the simulation does at one choice point.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Move {
    /// Handles one of the events that are due, counting from the oldest. `Take(0)` is the default.
    Take(usize),
    /// Delays the oldest event until the controller has dealt with everything else.
    Postpone,
    /// Runs the script's next step ahead of its time.
    Hurry,
    /// Handles the oldest event, which is a call, and makes that call fail.
    Spoil(Mishap),
}

/// A moment at which events are due, and the strategy chooses what happens next.
#[derive(Clone, Copy)]
pub struct Turn {
    /// How many events are due.
    pub due: usize,
    /// Whether the oldest due event is a call.
    pub is_call: bool,
    /// Whether the script's next step is still in the future.
    pub can_hurry: bool,
}

impl Turn {
    /// Returns every possible choice other than the default.
    pub fn deviations(self) -> impl Iterator<Item = Move> {
        let spoils = mishaps(3000)
            .into_iter()
            .filter(move |_| self.is_call)
            .map(Move::Spoil);
        (1..self.due)
            .map(Move::Take)
            .chain([Move::Postpone])
            .chain(self.can_hurry.then_some(Move::Hurry))
            .chain(spoils)
    }
}

#[derive(Clone, Debug)]
pub enum Strategy {
    /// Makes these choices at the choice points with these numbers, and the default at all others.
    Planned(Vec<(usize, Move)>),
    /// Makes random choices.
    Seeded(Rng),
}

impl Strategy {
    pub fn choose(&mut self, number: usize, turn: Turn) -> Move {
        match self {
            Self::Planned(plan) => plan
                .iter()
                .find(|(at, _)| *at == number)
                .map_or(Move::Take(0), |(_, chosen)| *chosen),
            Self::Seeded(random) => match random.u8(..100) {
                0..4 if turn.is_call => {
                    let lateness = random.u64(..12_000) >> random.u8(..8);
                    Move::Spoil(random.choice(mishaps(lateness)).unwrap())
                }
                4..8 => Move::Postpone,
                _ => Move::Take(random.usize(..turn.due)),
            },
        }
    }

    /// Returns a random number below `bound` in a seeded run, and 0 in a planned run.
    pub fn draw(&mut self, bound: u64) -> u64 {
        match self {
            Self::Planned(_) => 0,
            Self::Seeded(random) => random.u64(..bound),
        }
    }
}
