//! One run of the simulation. Events are taken from a queue one at a time, and the controllers run
//! until they are idle after each.

mod calls;
mod event_loop;
mod responses;
mod state;
mod steps;
mod watches;

pub use self::state::World;
