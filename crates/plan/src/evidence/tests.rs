//! Runs a check against a model service, ten times a second, from a fault that begins at second 0.

use std::ops::Range;

use fastrand::Rng;
use faultline_api::check::Conclusion::{Failed, Passed, Undecided};
use faultline_api::testing::{at, merged};
use serde_json::{Value, json};

use super::*;

/// Times are in tenths of a second.
#[derive(Clone, Debug, Default)]
struct Run {
    check: Value,
    end: u64,
    is_kill: bool,
    /// When the service refuses, or with `hangs` answers only once it is back.
    down: Range<u64>,
    hangs: bool,
    no_controller: Range<u64>,
}

fn time(tenths: u64) -> Time {
    at(0).plus(Duration::from_millis(tenths * 100))
}

impl Run {
    fn of(check: Value, end: u64) -> Self {
        Self {
            check,
            end,
            ..Self::default()
        }
    }

    fn down(self, down: Range<u64>) -> Self {
        Self { down, ..self }
    }

    fn hung(self, down: Range<u64>) -> Self {
        Self {
            down,
            hangs: true,
            ..self
        }
    }

    fn away(self, no_controller: Range<u64>) -> Self {
        Self {
            no_controller,
            ..self
        }
    }

    fn kill(self) -> Self {
        Self {
            is_kill: true,
            ..self
        }
    }

    fn judge(&self) -> CheckSummary {
        let check: Check = faultline_api::parse(&self.check).unwrap();
        let judge = Judge {
            check: &check,
            is_kill: self.is_kill,
            is_exposed: true,
        };
        let mut summary = CheckSummary::default();
        let mut probes = Probes::default();
        open(&mut summary, time(0));
        summary.next_probe_at = Some(time(0));
        for tenths in 0..10_000 {
            let now = time(tenths);
            if self.no_controller.contains(&tenths) {
                probes = Probes::default();
                continue;
            }
            let last = probes
                .pending_since
                .or(probes.results.last().map(|last| last.time));
            let is_due = probes.pending_since.is_none()
                && last.is_none_or(|last| now.since(last) >= check.interval());
            if is_due || last < judge.probe_since(&summary, now) {
                probes.pending_since = Some(now);
            }
            let is_down = self.down.contains(&tenths);
            let has_ended =
                |began: &mut Time| !(is_down && self.hangs) || now.since(*began) >= check.timeout();
            if let Some(began) = probes.pending_since.take_if(has_ended) {
                let result = if is_down { Err("down".into()) } else { Ok(()) };
                probes.results.push(ProbeResult {
                    time: began,
                    ended: now,
                    value: None,
                    result,
                });
            }
            if tenths >= self.end {
                close(&mut summary, time(self.end).minus(DEADLINE_MARGIN));
            }
            judge.update(&mut summary, &probes, now);
            if summary.is_settled() {
                return summary;
            }
        }
        panic!("{self:?} never settles: {summary:#?}");
    }
}

fn every_second(change: &Value) -> Value {
    merged(&json!({"intervalSeconds": 1}), change)
}

#[test]
fn a_pass_needs_probes_that_cover_the_window() {
    let default = |end| Run::of(json!({}), end);
    let quick = |end| Run::of(every_second(&json!({})), end);
    let strict = |end| {
        Run::of(
            every_second(&json!({"failureThreshold": 1, "timeoutSeconds": 30})),
            end,
        )
    };
    for (run, result, words) in [
        (default(5), Passed, ""),
        (default(0), Undecided, "lengthen the duration"),
        (
            default(150).down(0..150),
            Undecided,
            "healthy for 0.0 s of 14.9 s; lower intervalSeconds",
        ),
        (default(150).down(10..150), Undecided, "healthy for 5.0 s"),
        (default(220).down(199..201), Passed, ""),
        (
            Run::of(json!({"timeoutSeconds": 30}), 150).hung(10..150),
            Undecided,
            "healthy for 5.0 s",
        ),
        (
            default(250).down(50..250),
            Undecided,
            "failing at the end, under its threshold (down)",
        ),
        (default(600).down(50..600), Failed, "down"),
        (
            Run::of(every_second(&json!({"failureThreshold": 30})), 100).down(0..85),
            Undecided,
            "only as the fault ended",
        ),
        (quick(100).down(40..60), Passed, ""),
        (quick(100).down(90..100), Passed, ""),
        (
            quick(100).down(90..200),
            Undecided,
            "its next probe failed too",
        ),
        (strict(250).hung(0..250), Undecided, "no answer at the end"),
        (strict(250).hung(50..250), Undecided, "healthy for 4.5 s"),
        (strict(250).hung(240..260), Passed, ""),
        (strict(250).away(50..65), Passed, ""),
        (
            strict(250).away(50..100),
            Undecided,
            "no controller probed it for 6.0 s",
        ),
        (
            strict(250).away(50..900),
            Undecided,
            "no controller probed it for 20.9 s",
        ),
        (strict(250).away(245..900), Passed, ""),
        (quick(250).away(50..85), Passed, ""),
        (
            quick(250).down(30..50).away(50..85),
            Undecided,
            "could have hidden a failure",
        ),
        (quick(250).down(30..80).away(50..60), Failed, "down"),
        (default(1200).away(50..250), Passed, ""),
        (
            default(300).away(10..280),
            Undecided,
            "for 18.0 s of 29.9 s",
        ),
    ] {
        let summary = run.judge();
        assert!(
            summary.result == Some(result) && summary.message.contains(words),
            "{run:?}: {summary:?}"
        );
    }
}

#[test]
fn a_recovery_check_may_fail_until_its_deadline_and_measures_the_time() {
    let with = |change: Value, end| {
        Run::of(
            merged(&every_second(&json!({"recoverWithin": "20s"})), &change),
            end,
        )
    };
    let run = |end| with(json!({}), end);
    for (run, result, found) in [
        (run(100), Passed, "0.000s"),
        (run(100).down(0..140), Passed, "4.050s"),
        (run(100).down(0..400), Failed, "within 20s: down"),
        (run(100).down(0..140).away(50..250), Passed, "15.050s"),
        (
            run(100).away(50..400),
            Undecided,
            "not known to have recovered",
        ),
        (run(600).kill(), Passed, "0.000s"),
        (run(600).kill().down(5..25), Passed, "3.000s"),
        (run(600).kill().down(5..250), Failed, "within 20s: down"),
        (run(600).kill().down(300..310), Passed, "0.000s"),
        (run(600).kill().down(300..400), Failed, "down"),
        (run(100).kill().down(5..150), Passed, "15.000s"),
        (
            run(100).kill().down(5..300).away(5..400),
            Undecided,
            "no controller probed it",
        ),
        (
            with(json!({"timeoutSeconds": 30}), 600).kill().hung(5..80),
            Passed,
            "8.000s",
        ),
        (
            with(json!({"intervalSeconds": 60}), 100).down(0..200),
            Passed,
            "19.050s",
        ),
        (
            with(json!({"successThreshold": 5}), 100).down(0..280),
            Passed,
            "18.050s",
        ),
        (
            with(json!({"failureThreshold": 99}), 600)
                .kill()
                .down(5..250),
            Failed,
            "within 20s",
        ),
    ] {
        let summary = run.judge();
        let text = if result == Passed {
            &summary.time_to_recover
        } else {
            &summary.message
        };
        assert!(
            summary.result == Some(result) && text.contains(found),
            "{run:?}: {summary:?}"
        );
    }
}

#[test]
fn no_long_outage_passes_and_a_healthy_service_does() {
    for seed in 0..3000 {
        let mut random = Rng::with_seed(seed);
        let interval = random.u64(1..6);
        let timeout = random.u64(1..8);
        let threshold = random.u64(1..4);
        let end = random.u64(2..400);
        let mut span = || {
            let start = random.u64(..end).saturating_sub(50);
            start..start + random.u64(..300) * random.u64(..2)
        };
        let check = json!({"intervalSeconds": interval, "timeoutSeconds": timeout, "failureThreshold": threshold});
        let run = Run {
            hangs: seed % 2 == 0,
            ..Run::of(check, end).down(span()).away(span())
        };
        let passed = run.judge().result == Some(Passed);

        let outage = run.down.end.min(end).saturating_sub(run.down.start);
        let period = if run.hangs {
            interval.max(timeout)
        } else {
            interval
        };
        let mut allowed = 10 * (threshold * period + if run.hangs { interval } else { 0 });
        if !run.no_controller.is_empty() {
            allowed += 20;
        }
        assert!(
            !passed || (outage <= allowed && outage < end),
            "seed {seed}: {run:?}"
        );
        assert!(
            passed || !run.down.is_empty() || !run.no_controller.is_empty(),
            "seed {seed}: {run:?}"
        );
    }
}

#[test]
fn a_long_series_keeps_its_ends_its_spike_and_its_failure() {
    let mut points = Vec::new();
    for second in 0..5000 {
        let probe = ProbeResult {
            time: at(second),
            ended: at(second),
            value: Some(if second == 1234 { 0.912_345_678 } else { 0.002 }),
            result: if second == 3000 {
                Err("no".into())
            } else {
                Ok(())
            },
        };
        series::add(&mut points, &probe, false);
    }
    let failed: Vec<_> = points
        .iter()
        .filter(|point| point.failed)
        .map(|point| point.time)
        .collect();
    assert_eq!(points.len(), series::MAX_POINTS);
    assert_eq!(
        (points[0].time, points[59].time, failed),
        (at(0), at(4999), vec![at(3000)])
    );
    assert!(points.iter().any(|point| point.value == "0.912346"));
    assert!(
        points
            .windows(2)
            .all(|pair| pair[1].time.since(pair[0].time).as_secs() < 300)
    );
}

#[test]
fn a_leader_with_a_slower_clock_still_counts_its_probes() {
    let check = faultline_api::parse(&every_second(&json!({}))).unwrap();
    let judge = Judge {
        check: &check,
        is_kill: false,
        is_exposed: true,
    };
    let mut summary = CheckSummary::default();
    let seen = |results| Probes {
        results: crate::testing::probe_results(results),
        pending_since: None,
    };
    judge.update(&mut summary, &seen("++++++"), at(5));
    judge.update(&mut summary, &seen("---"), at(2));
    assert_eq!(summary.result, Some(Failed));
}
