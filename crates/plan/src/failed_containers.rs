//! Follows a failed pod's containers, so that the fault begins and ends when its status says.
//!
//! After the swap, the kubelet sends each container SIGTERM, and SIGKILL at the end of the pod's
//! grace period, even if the images have been restored by then. So the daemon kills those that do
//! not stop soon. After the restore, the kubelet may wait before it starts them again.

use std::collections::BTreeSet;
use std::time::Duration;

use faultline_api::values::Time;

use crate::cluster::pod::Pod;
use crate::pod_failure::{Failure, RunningContainer};

/// How long a container has to stop by itself.
const KILL_AFTER: Duration = Duration::from_secs(2);
/// A `preStop` sleep keeps the kubelet from reporting. The daemon's word is enough after this long.
const KUBELET_TIMEOUT: Duration = Duration::from_secs(10);
/// The kubelet's back-off is at most five minutes.
const RESTART_TIMEOUT: Duration = Duration::from_mins(6);

/// What has come of killing one container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kill {
    Pending,
    Done,
    Impossible(String),
}

/// What a recovery waits for, once the images are restored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    ForRestart,
    /// It waits only until no container is left for the kubelet to kill later.
    ForKills,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    Pending,
    /// The pod is down. Any text says what still runs.
    Down(String),
    /// The pod is not down, for this reason.
    StillUp(String),
    /// The images are restored, and the pod does not run again yet, for this reason.
    Restarting(String),
    Recovered,
    /// The wait for the restart is over, with this warning.
    NotRestarted(String),
}

/// One experiment's memory of one pod. A new leader builds it again from the cache.
#[derive(Default)]
pub struct Containers {
    swapped_at: Option<Time>,
    restored_at: Option<Time>,
    /// The IDs of the containers that ran while the images were swapped.
    stopping: BTreeSet<String>,
}

fn applied<'a>(pod: &'a Pod, holder: &str) -> Option<&'a Failure> {
    pod.failure
        .as_deref()
        .filter(|failure| failure.is_applied_for(holder))
}

/// Returns the name and ID of each container that is reported as running.
fn running(pod: &Pod) -> impl Iterator<Item = (&str, &str)> {
    let long_running = pod.containers();
    let all = pod.failure.iter().flat_map(|failure| &failure.running);
    let all = all.map(|container| (&*container.name, &*container.id));
    long_running.chain(all).filter(|(_, id)| !id.is_empty())
}

impl Containers {
    /// Records that the API server has accepted the swap. The cache may not show it yet.
    pub fn swapped(&mut self, pod: &Pod, now: Time) {
        if self.restored_at.take().is_some() || self.swapped_at.is_none() {
            self.swapped_at = Some(now);
            self.stopping = running(pod).map(|(_, id)| id.to_owned()).collect();
        }
    }

    pub fn restored(&mut self, now: Time) {
        self.restored_at.get_or_insert(now);
    }

    /// Takes note of the pod as the cache has it.
    pub fn see(&mut self, pod: &Pod, holder: &str, now: Time) {
        if applied(pod, holder).is_some() {
            self.swapped_at.get_or_insert(now);
            self.stopping
                .extend(running(pod).map(|(_, id)| id.to_owned()));
        }
    }

    fn still_stopping<'a>(&self, pod: &'a Pod) -> impl Iterator<Item = (&'a str, &'a str)> {
        running(pod).filter(|(_, id)| self.stopping.contains(*id))
    }

    fn since_swap(&self, now: Time) -> Duration {
        self.swapped_at.map_or(Duration::ZERO, |at| now.since(at))
    }

    /// Returns the IDs of the containers that the daemon must kill now.
    pub fn to_kill<'a>(&self, pod: &'a Pod, is_recovering: bool, now: Time) -> BTreeSet<&'a str> {
        let is_due = is_recovering || self.since_swap(now) >= KILL_AFTER;
        self.still_stopping(pod)
            .filter(|_| is_due)
            .map(|(_, id)| id)
            .collect()
    }

    /// Whether time alone may change the progress.
    pub fn is_waiting(&self, pod: &Pod) -> bool {
        self.restored_at.is_some() || self.still_stopping(pod).next().is_some()
    }

    pub fn after_swap(
        &self,
        pod: &Pod,
        holder: &str,
        now: Time,
        kill: &dyn Fn(&str) -> Kill,
    ) -> Progress {
        let Some(Failure { running, .. }) = applied(pod, holder) else {
            return Progress::Pending;
        };
        if running.is_empty() && !pod.is_ready {
            return Progress::Down(String::new());
        }
        if self.since_swap(now) < KILL_AFTER {
            return Progress::Pending;
        }
        let mut survivors: Vec<(&RunningContainer, String)> = Vec::new();
        for container in running {
            match kill(&container.id) {
                Kill::Pending => return Progress::Pending,
                Kill::Done => {}
                Kill::Impossible(why) => survivors.push((container, why)),
            }
        }
        match survivors
            .iter()
            .min_by_key(|(container, _)| container.is_sidecar)
        {
            None if self.since_swap(now) >= KUBELET_TIMEOUT => Progress::Down(String::new()),
            None => Progress::Pending,
            // Before Kubernetes 1.32, the kubelet does not stop a sidecar whose image has changed.
            Some((sidecar, why)) if sidecar.is_sidecar => Progress::Down(format!(
                "the sidecar {} of {} still runs, and cannot be killed: {why}",
                sidecar.name, pod.name
            )),
            Some((container, why)) => Progress::StillUp(format!(
                "the container {} still runs, and cannot be killed: {why}",
                container.name
            )),
        }
    }

    /// `took_effect` is whether the record shows an injection that is not yet recovered.
    pub fn after_restore(
        &self,
        pod: &Pod,
        holder: &str,
        (wait, took_effect): (Wait, bool),
        now: Time,
        kill: &dyn Fn(&str) -> Kill,
    ) -> Progress {
        let elapsed = self.restored_at.map_or(Duration::ZERO, |at| now.since(at));
        // The kubelet has certainly killed whatever it meant to by the end of the grace period.
        let grace = Duration::from_secs(pod.template.grace_seconds.into()) + KUBELET_TIMEOUT;
        let mut stopping = None;
        for (name, id) in self.still_stopping(pod) {
            match kill(id) {
                Kill::Pending if elapsed < RESTART_TIMEOUT => return Progress::Pending,
                Kill::Impossible(_) if elapsed >= grace => {}
                _ => stopping = Some(name),
            }
        }
        let is_seen = applied(pod, holder).is_none();
        let is_held_by_another = is_seen
            && pod
                .failure
                .as_ref()
                .is_some_and(|failure| failure.images_swapped);
        let was_touched = took_effect || !self.stopping.is_empty();
        if wait == Wait::ForKills || !was_touched || is_held_by_another || pod.terminating {
            return Progress::Recovered;
        }
        let stopped = pod.containers().find(|(_, id)| id.is_empty());
        let why = match (stopping, stopped) {
            (Some(name), _) => format!("the container {name} has yet to be replaced"),
            (None, Some((name, _))) if pod.is_backing_off => {
                format!("the kubelet's restart back-off keeps the container {name} down")
            }
            (None, Some((name, _))) => format!("the container {name} has not started yet"),
            (None, None) => return Progress::Recovered,
        };
        if elapsed < RESTART_TIMEOUT {
            Progress::Restarting(format!("its images are restored, and {why}"))
        } else {
            Progress::NotRestarted(format!(
                "{} did not run again within 6 minutes of its recovery: {why}",
                pod.name
            ))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::pod_failure::{ANNOTATION, PLACEHOLDER};
    use crate::testing::{at, pod};

    /// Returns a pod whose containers app, proxy (a sidecar) and init run with the IDs given.
    fn pod_with(is_swapped: bool, ids: [&str; 3]) -> Pod {
        let image = if is_swapped { PLACEHOLDER } else { "app:1" };
        let status = |name, id: &str| match id {
            "" => json!({"name": name, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}),
            id => json!({"name": name, "containerID": id, "state": {"running": {}}}),
        };
        let undo = is_swapped.then_some(r#"{"holders":["us"],"images":{}}"#);
        let sidecar = json!({"name": "proxy", "image": image, "restartPolicy": "Always"});
        pod(
            "a",
            &json!({
                "metadata": {"annotations": {ANNOTATION: undo}},
                "spec": {
                    "containers": [{"name": "app", "image": image}],
                    "initContainers": [sidecar, {"name": "init", "image": image}],
                },
                "status": {
                    "containerStatuses": [status("app", ids[0])],
                    "initContainerStatuses": [status("proxy", ids[1]), status("init", ids[2])],
                },
            }),
        )
    }

    fn impossible() -> Kill {
        Kill::Impossible("no daemon".into())
    }

    #[track_caller]
    fn assert_starts(progress: &Progress, start: &str) {
        assert!(
            format!("{progress:?}").starts_with(start),
            "{progress:?} is not {start}"
        );
    }

    #[test]
    fn a_pod_is_down_only_when_its_containers_are() {
        for (ids, second, kill, expected) in [
            (["", "", ""], 0, impossible(), "Down(\"\")"),
            (["1", "", ""], 1, impossible(), "Pending"),
            (["1", "", ""], 60, Kill::Pending, "Pending"),
            (["1", "", ""], 3, Kill::Done, "Pending"),
            (["1", "", ""], 10, Kill::Done, "Down(\"\")"),
            (
                ["1", "2", ""],
                3,
                impossible(),
                "StillUp(\"the container app",
            ),
            (
                ["", "", "3"],
                3,
                impossible(),
                "StillUp(\"the container init",
            ),
            (["", "2", ""], 3, impossible(), "Down(\"the sidecar proxy"),
        ] {
            let pod = pod_with(true, ids);
            let mut containers = Containers::default();
            containers.see(&pod, "us", at(0));
            assert_starts(
                &containers.after_swap(&pod, "us", at(second), &|_| kill.clone()),
                expected,
            );
        }
    }

    #[test]
    fn only_what_ran_during_the_swap_is_killed_and_at_once_if_the_fault_ends() {
        let mut containers = Containers::default();
        let swapped = pod_with(true, ["1", "2", "3"]);
        containers.see(&swapped, "another", at(0));
        assert!(containers.to_kill(&swapped, true, at(9)).is_empty());
        containers.see(&swapped, "us", at(0));
        assert!(containers.to_kill(&swapped, false, at(1)).is_empty());
        assert_eq!(containers.to_kill(&swapped, false, at(2)).len(), 3);
        let restored = pod_with(false, ["4", "2", ""]);
        containers.see(&restored, "us", at(1));
        assert_eq!(containers.to_kill(&restored, true, at(1)), ["2"].into());
    }

    #[test]
    fn a_recovery_waits_for_the_restart_within_a_bound_and_a_deletion_only_for_the_kills() {
        use Wait::*;
        for (app, wait, second, kill, expected) in [
            ("new", ForRestart, 0, Kill::Done, "Recovered"),
            (
                "",
                ForRestart,
                359,
                Kill::Done,
                "Restarting(\"its images are restored, and the kubelet's",
            ),
            ("", ForRestart, 360, Kill::Done, "NotRestarted"),
            ("", ForKills, 0, Kill::Done, "Recovered"),
            ("old", ForKills, 0, Kill::Pending, "Pending"),
            ("old", ForKills, 0, impossible(), "Recovered"),
            ("old", ForRestart, 50, Kill::Done, "Restarting"),
            ("old", ForRestart, 39, impossible(), "Restarting"),
            ("old", ForRestart, 40, impossible(), "Recovered"),
        ] {
            let mut containers = Containers::default();
            containers.swapped(&pod_with(false, ["old", "", ""]), at(0));
            containers.restored(at(0));
            let pod = pod_with(false, [app, "2", ""]);
            let progress =
                containers.after_restore(&pod, "us", (wait, true), at(second), &|_| kill.clone());
            assert_starts(&progress, expected);
        }
    }
}
