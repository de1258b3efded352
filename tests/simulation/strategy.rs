//! The choices that make one run differ from another.

use fastrand::Rng;

/// What can befall one call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    CrashBefore,
    CrashAfter,
    /// It fails with no effect.
    Error,
    /// Someone else gets there first: the object changes, or the daemon restarts.
    Conflict,
    LostReply,
    /// It takes effect now, and again after this many milliseconds.
    LateDuplicate(u64),
    /// It seems to fail, and takes effect after this many milliseconds.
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

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Move {
    /// Takes one of the events that are due, counting from the oldest. `Take(0)` is the default.
    Take(usize),
    /// Puts the oldest off until the controller has dealt with everything else.
    Postpone,
    /// Does the script's next step now.
    Hurry,
    /// Takes the oldest, which is a call.
    Spoil(Mishap),
}

/// What can be chosen at one turn.
#[derive(Clone, Copy)]
pub struct Turn {
    pub due: usize,
    pub is_call: bool,
    pub can_hurry: bool,
}

impl Turn {
    /// Every move but the default.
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
    /// The default, but for these moves at these turns.
    Planned(Vec<(usize, Move)>),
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

    /// A number below `bound`, which is 0 unless the run is seeded.
    pub fn draw(&mut self, bound: u64) -> u64 {
        match self {
            Self::Planned(_) => 0,
            Self::Seeded(random) => random.u64(..bound),
        }
    }
}
