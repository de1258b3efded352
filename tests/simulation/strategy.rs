//! The choices that make one run differ from another.

use fastrand::Rng;

/// A way in which one call to the API server or to a daemon can go wrong.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallFailure {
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

fn call_failures(delay: u64) -> [CallFailure; 7] {
    use CallFailure::*;
    [
        CrashBefore,
        CrashAfter,
        Error,
        Conflict,
        LostReply,
        LateDuplicate(delay),
        Late(delay),
    ]
}

/// What the simulation does at one choice point.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Choice {
    /// Handles one of the events that are due, counting from the oldest. `Take(0)` is the default.
    Take(usize),
    /// Delays the oldest event until the controller has dealt with everything else.
    Postpone,
    /// Runs the script's next step ahead of its time.
    RunStepEarly,
    /// Handles the oldest event, which is a call, and makes that call fail.
    Fail(CallFailure),
}

/// A moment at which events are due, and the strategy chooses what happens next.
#[derive(Clone, Copy)]
pub struct ChoicePoint {
    /// How many events are due.
    pub due: usize,
    /// Whether the oldest due event is a call.
    pub is_call: bool,
    /// Whether the script's next step is still in the future.
    pub can_run_step_early: bool,
}

impl ChoicePoint {
    /// Returns every possible choice other than the default.
    pub fn deviations(self) -> impl Iterator<Item = Choice> {
        let failures = call_failures(3000)
            .into_iter()
            .filter(move |_| self.is_call)
            .map(Choice::Fail);
        (1..self.due)
            .map(Choice::Take)
            .chain([Choice::Postpone])
            .chain(self.can_run_step_early.then_some(Choice::RunStepEarly))
            .chain(failures)
    }
}

#[derive(Clone, Debug)]
pub enum Strategy {
    /// Makes these choices at the choice points with these numbers, and the default at all others.
    Planned(Vec<(usize, Choice)>),
    /// Makes random choices.
    Seeded(Rng),
}

impl Strategy {
    pub fn choose(&mut self, number: usize, point: ChoicePoint) -> Choice {
        match self {
            Self::Planned(plan) => plan
                .iter()
                .find(|(at, _)| *at == number)
                .map_or(Choice::Take(0), |(_, chosen)| *chosen),
            Self::Seeded(random) => match random.u8(..100) {
                0..4 if point.is_call => {
                    let delay = random.u64(..12_000) >> random.u8(..8);
                    Choice::Fail(random.choice(call_failures(delay)).unwrap())
                }
                4..8 => Choice::Postpone,
                _ => Choice::Take(random.usize(..point.due)),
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
