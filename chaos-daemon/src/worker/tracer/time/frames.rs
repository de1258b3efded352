//! Finds the places in its code to which a stopped thread will return from signal handlers.

use crate::kernel::ptrace::Tid;
use crate::worker::tracer::arch::{FRAME_ALTERNATE_STACK, is_signal_frame};

/// A handler that uses more stack than this is not noticed.
const SEARCHED_WORDS: usize = 8 << 10;
const MAX_STACKS: usize = 3;

/// The result may include a frame whose handler has returned, if nothing has overwritten it.
pub fn interrupted_instructions(tid: Tid, stack: u64) -> Vec<u64> {
    let mut found = Vec::new();
    let mut stacks = vec![stack];
    for _ in 0..MAX_STACKS {
        let Some(stack) = stacks.pop() else { break };
        let start = stack & !7;
        let frames = search(&tid.read_words(start, SEARCHED_WORDS), start);
        found.extend(frames.iter().map(|frame| frame.instruction));
        stacks.extend(frames.iter().filter_map(|frame| frame.other_stack));
    }
    found
}

#[derive(Debug, PartialEq)]
struct Frame {
    instruction: u64,
    /// The stack that the thread was on, if the handler runs on the alternate one.
    other_stack: Option<u64>,
}

/// `words` is the memory at `start`, which is the stack pointer.
fn search(words: &[u64], start: u64) -> Vec<Frame> {
    let frame = |index: usize| {
        let rest = *words
            .get(index..)?
            .first_chunk()
            .filter(|rest| is_signal_frame(**rest))?;
        let &[base, _, size] = words
            .get(index.checked_sub(FRAME_ALTERNATE_STACK)?..)?
            .first_chunk()?;
        let is_alternate = |address: u64| address.wrapping_sub(base) < size;
        let saved_stack = words[index - 1];
        let is_on_alternate = is_alternate(start + index as u64 * 8);
        // Go keeps its alternate stacks among the others, with their old frames.
        (!is_on_alternate || is_alternate(start)).then(|| Frame {
            instruction: rest[0],
            other_stack: Some(saved_stack).filter(|saved| is_on_alternate && !is_alternate(*saved)),
        })
    };
    (0..words.len()).filter_map(frame).collect()
}
