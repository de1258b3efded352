//! A file operation that one or more rules have hit, from its start until its result.
//!
//! Rules are looked up again at each step, so that one that has ended meanwhile does nothing.

use std::cell::LazyCell;
use std::time::Duration;

use faultline_ledger::BootTime;
use faultline_proto::io_fault::Action;

use super::arch::{AUDIT_ARCHITECTURE, Registers};
use super::io::calls::{self, Data, FileCall};
use super::io::mistake::{self, WrittenFile};
use super::io::rule::{IoRule, failed_after_running};
use super::io::{paths, stat};
use super::rules::{Rule, Rules};
use crate::clock;
use crate::kernel::container_root::ContainerRoot;
use crate::kernel::ptrace::{Call, Tid};
use crate::kernel::seccomp::{self, Verdict};
use crate::kernel::threads;

const MAX_BUFFERS: u64 = 1024;

pub struct Operation {
    tid: Tid,
    arguments: [u64; 6],
    call: FileCall,
    /// The IDs of the rules.
    hit_by: Vec<u64>,
    began: BootTime,
    /// The result of a call that was skipped.
    failure: Option<i64>,
}

/// Says why no call of a stopped thread may be skipped, if that is so. Seccomp sees a skipped call
/// as number -1.
pub fn objection_to_skipping(
    tid: Tid,
    registers: &Registers,
    arguments: [u64; 6],
) -> Option<String> {
    let call = Call {
        number: -1,
        arguments,
    };
    let verdict = seccomp::predict(tid, AUDIT_ARCHITECTURE, registers.instruction(), &call);
    (verdict == Verdict::Harmful).then(|| {
        format!(
            "the seccomp filter of {} could kill it when a call is made to fail: use the \
             RuntimeDefault profile, or another action",
            threads::name(tid)
        )
    })
}

impl Operation {
    /// Returns `None` unless the call is a file operation that some rule hits.
    pub fn begin(tid: Tid, call: &Call, rules: &mut Rules, root: &ContainerRoot) -> Option<Self> {
        let read_word = |address| tid.read_words(address, 1).pop().unwrap_or(0);
        let file_call = calls::decode(call, read_word)?;
        let files = file_call.files.map(|file| {
            file.map(|(methods, name)| {
                (
                    methods,
                    LazyCell::new(move || paths::resolve(tid, name, root)),
                )
            })
        });
        let is_hit = |rule: &IoRule| {
            let covers = files.iter().flatten().any(|(methods, path)| {
                methods.overlaps(rule.methods)
                    && path.as_ref().is_some_and(|path| rule.files.contains(path))
            });
            covers && fastrand::f64() < rule.probability
        };
        let mut hit_by = Vec::new();
        for rule in rules
            .live_mut()
            .filter(|rule| rule.io().is_some_and(is_hit))
        {
            hit_by.push(rule.id);
            rule.hits += u64::from(matches!(action(rule), Some(Action::Delay(_))));
        }
        (!hit_by.is_empty()).then(|| Self {
            tid,
            arguments: call.arguments,
            call: file_call,
            hit_by,
            began: clock::now(),
            failure: None,
        })
    }

    /// Returns when the thread may go on, if it must wait at all.
    pub fn delay_end(&self, rules: &Rules) -> Option<BootTime> {
        let hits = rules.live().filter(|rule| self.hit_by.contains(&rule.id));
        let delays = hits.filter_map(|rule| match action(rule)? {
            Action::Delay(nanos) => Some(nanos),
            _ => None,
        });
        let total = delays.reduce(u64::saturating_add)?;
        Some(clock::plus(self.began, Duration::from_nanos(total)))
    }

    fn first_error<'a>(&self, rules: &'a mut Rules) -> Option<(&'a mut Rule, i64)> {
        let mut hits = rules
            .live_mut()
            .filter(|rule| self.hit_by.contains(&rule.id));
        hits.find_map(|rule| match action(rule)? {
            Action::Errno(errno) => Some((rule, -i64::from(errno))),
            _ => None,
        })
    }

    pub fn was_skipped(&self) -> bool {
        self.failure.is_some()
    }

    fn is_failed_after_running(&self) -> bool {
        self.call.methods().is_within(failed_after_running())
    }

    /// Keeps the call from running, if a rule fails it. The thread must be stopped at its entry.
    pub fn enter(&mut self, rules: &mut Rules) {
        let error = self
            .first_error(rules)
            .filter(|_| !self.is_failed_after_running());
        let Some((rule, result)) = error else { return };
        let Ok(Some(registers)) = Registers::of(self.tid) else {
            return;
        };
        // A program may have installed a filter since the rule started.
        if let Some(reason) = objection_to_skipping(self.tid, &registers, self.arguments) {
            rule.object(&reason);
        } else if registers.skip_call(self.tid, result).is_ok() {
            rule.hits += 1;
            self.failure = Some(result);
        }
    }

    /// Alters the result or the data of the call, which has returned `result`.
    pub fn finish(&self, process: Tid, result: i64, rules: &mut Rules, root: &ContainerRoot) {
        // A seccomp filter may have replaced the error with its own.
        if let Some(failure) = self.failure {
            return self.set_result(failure);
        }
        let Ok(length) = u64::try_from(result) else {
            return;
        };
        if let Some((rule, failure)) = self
            .first_error(rules)
            .filter(|_| self.is_failed_after_running())
        {
            rule.hits += 1;
            return self.set_result(failure);
        }
        for rule in rules
            .live_mut()
            .filter(|rule| self.hit_by.contains(&rule.id))
        {
            let is_altered = rule
                .io()
                .is_some_and(|rule| self.falsify(process, length, rule, root));
            rule.hits += u64::from(is_altered);
        }
    }

    fn set_result(&self, result: i64) {
        if let Ok(Some(mut registers)) = Registers::of(self.tid) {
            registers.set_result(result);
            _ = registers.write(self.tid);
        }
    }

    fn falsify(&self, process: Tid, length: u64, rule: &IoRule, root: &ContainerRoot) -> bool {
        let tid = self.tid;
        match (&rule.action, self.call.data) {
            (Action::Attributes(attributes), Data::Stat(address)) => {
                stat::rewrite(tid, address, &stat::STAT, attributes)
            }
            (Action::Attributes(attributes), Data::Statx(address)) => {
                stat::rewrite(tid, address, &stat::STATX, attributes)
            }
            _ if length == 0 => false,
            (Action::Mistake(mistake), Data::ReadInto(address)) => {
                mistake::spoil_read(tid, &[[address, length]], length, mistake).is_ok()
            }
            (Action::Mistake(mistake), Data::ReadIntoVector { address, count }) => {
                let words = tid.read_words(address, count.min(MAX_BUFFERS) as usize * 2);
                mistake::spoil_read(tid, words.as_chunks().0, length, mistake).is_ok()
            }
            (Action::Mistake(mistake), Data::Written { descriptor, offset }) => {
                let file =
                    WrittenFile::borrow(process, descriptor, offset, length, &rule.files, root);
                file.and_then(|file| file.spoil(mistake)).is_ok()
            }
            _ => false,
        }
    }
}

fn action(rule: &Rule) -> Option<Action> {
    rule.io().map(|rule| rule.action)
}
