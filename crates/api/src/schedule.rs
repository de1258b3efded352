//! The spec, status and CustomResourceDefinition of a Schedule.

use std::collections::BTreeMap;

use chrono_tz::Tz;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::crd::{self, column};
use crate::cron_schedule::{self, CronSchedule};
use crate::kinds::{KINDS, Kind, UNSUPPORTED_TEMPLATE, unsupported_templates};
use crate::run_history::{RecentRun, VerdictCounts};
use crate::schema::{self, RULES, rule, rule_on};
use crate::status_parts::{ChildReference, Verdict, is_default};
use crate::values::Time;
use crate::{Invalid, ensure, workflow};

pub const KIND: &str = "Schedule";
/// The label on each child that holds its Schedule's name, shortened to fit a label value.
pub const MANAGED_BY: &str = "managed-by";
/// The annotation on each child that holds the time of the tick that created it.
pub const SCHEDULED_AT: &str = "faultline/scheduled-at";
/// The annotation on a child that was triggered during a pause, and that the Schedule leaves running.
pub const IGNORES_PAUSE: &str = "faultline/ignores-schedule-pause";

const TWO_ZONES_ADVICE: &str =
    "give the zone either here or in the schedule's CRON_TZ= prefix, not in both";

/// Creates an experiment or a Workflow at each tick of a cron schedule.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    rule_on(
        "timeZone",
        "!has(self.timeZone) || !self.schedule.matches('^ *(CRON_)?TZ=')",
        TWO_ZONES_ADVICE,
    )
]))]
pub struct ScheduleSpec {
    /// When to run. Give five cron fields, or six with seconds first; a descriptor such as @hourly;
    /// or @every and a duration. Any of these may follow the prefix CRON_TZ=ZONE.
    #[schemars(length(max = 1024), extend("x-kubernetes-validations" = cron_schedule::rules()))]
    pub schedule: String,
    /// The IANA time zone of the schedule, such as Europe/Paris. The default is the chart's
    /// timezone value.
    #[schemars(length(min = 1, max = 64), extend("x-kubernetes-validations" = [
        rule(cron_schedule::zone_rule("self"), cron_schedule::ZONE_ADVICE)
    ]))]
    pub time_zone: Option<String>,
    /// The kind of experiment to create, or Workflow.
    #[serde(rename = "type")]
    #[schemars(extend("enum" = types()))]
    pub kind: String,
    /// What happens at a tick while an earlier run is unfinished. Forbid, the default, waits for
    /// that run. Allow starts a new run beside it. Replace ends it and then starts a new run.
    #[serde(default)]
    pub concurrency_policy: ConcurrencyPolicy,
    /// The number of finished runs to keep, besides those that failedHistoryLimit covers. The
    /// default is 3.
    pub history_limit: Option<u32>,
    /// The number of runs to keep that failed or were aborted, other than by this Schedule's
    /// own pause. The default is historyLimit.
    pub failed_history_limit: Option<u32>,
    /// Sets suspend when a run fails or is aborted, unless the run was deleted or this Schedule had
    /// paused it.
    #[serde(default)]
    pub suspend_on_failure: bool,
    /// Sets requireEffect in every run.
    #[serde(default)]
    pub require_effect: bool,
    /// How many seconds after its tick a run may still start. Without this limit, the most recent
    /// missed tick runs however late it is.
    #[schemars(range(min = 1))]
    pub starting_deadline_seconds: Option<u32>,
    /// Stops new runs and pauses those in progress, as the pause annotation does.
    #[serde(default)]
    pub suspend: bool,
    #[serde(flatten)]
    #[schemars(skip)]
    templates: BTreeMap<String, Value>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[schemars(extend("enum" = ["Forbid", "Allow", "Replace", ""]))]
pub enum ConcurrencyPolicy {
    // Chaos Mesh's Go types send an empty string when this is not set.
    #[default]
    #[serde(alias = "")]
    Forbid,
    Allow,
    Replace,
}

fn types() -> Vec<&'static str> {
    ScheduledKind::all().map(|kind| kind.name).collect()
}

fn template_advice(kind: ScheduledKind) -> String {
    format!(
        "type {} needs the experiment's spec in {}",
        kind.name, kind.template_field
    )
}

impl ScheduleSpec {
    pub fn timetable(&self, default_zone: Tz) -> Result<CronSchedule, Invalid> {
        let zone = self
            .time_zone
            .as_deref()
            .map(cron_schedule::zone)
            .transpose()
            .map_err(|advice| Invalid::new("timeZone", advice))?;
        ensure(
            zone.is_none() || !self.schedule.contains("TZ="),
            "timeZone",
            TWO_ZONES_ADVICE,
        )?;
        CronSchedule::parse(&self.schedule, zone.unwrap_or(default_zone))
            .map_err(|advice| Invalid::new("schedule", advice))
    }

    /// Returns the kind and the spec of the Schedule's children. A Workflow's spec is not validated
    /// here, but in `validation::schedule_template`.
    pub fn template(&self) -> Result<(ScheduledKind, &Value), Invalid> {
        let kind = ScheduledKind::named(&self.kind).ok_or_else(|| {
            Invalid::new(
                "type",
                format!(
                    "Faultline has no {}; it has {}",
                    self.kind,
                    types().join(", ")
                ),
            )
        })?;
        let template = self
            .templates
            .get(kind.template_field)
            .ok_or_else(|| Invalid::new(kind.template_field, template_advice(kind)))?;
        if let Some(experiment) = Kind::named(kind.name) {
            (experiment.parse)(template).map_err(|invalid| invalid.under(kind.template_field))?;
        }
        Ok((kind, template))
    }

    /// Returns the spec of a new run.
    pub fn run_spec(&self, template: &Value) -> Value {
        let mut spec = template.clone();
        if let Some(fields) = spec.as_object_mut().filter(|_| self.require_effect) {
            fields.insert("requireEffect".into(), true.into());
        }
        spec
    }

    pub fn warnings(&self) -> Vec<String> {
        let used = ScheduledKind::named(&self.kind).map(|kind| kind.template_field);
        let unused = self
            .templates
            .keys()
            .filter(|field| Some(field.as_str()) != used);
        unused
            .map(|field| format!("spec.{field} has no effect with type {}", self.kind))
            .collect()
    }
}

/// The Schedule's last and next runs. Only the controller writes the status.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ScheduleStatus {
    /// The state of the Schedule, in one word. Waiting means that a tick is due but cannot start
    /// yet.
    #[serde(skip_serializing_if = "is_default")]
    pub phase: Option<SchedulePhase>,
    /// Why the Schedule is not Active.
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    /// When the last run was created.
    #[serde(skip_serializing_if = "is_default")]
    pub time: Option<Time>,
    /// The time of the tick that created the last run.
    #[serde(skip_serializing_if = "is_default")]
    pub last_schedule_time: Option<Time>,
    /// The time of the next tick. It is absent while the Schedule is paused.
    #[serde(skip_serializing_if = "is_default")]
    pub next_schedule_time: Option<Time>,
    /// The most recent tick that did not create a run.
    #[serde(skip_serializing_if = "is_default")]
    pub last_skipped: Option<Skipped>,
    /// Every tick up to this time has been handled, and will not create another run.
    #[serde(skip_serializing_if = "is_default")]
    pub handled_until: Option<Time>,
    /// The cron schedule and time zone in effect. When either changes, ticks are counted from the
    /// time of the change.
    #[serde(skip_serializing_if = "is_default")]
    pub timetable: String,
    /// Every run that still exists, finished or not, sorted by name.
    #[serde(skip_serializing_if = "is_default")]
    pub active: Vec<ChildReference>,
    /// The verdict of the run that finished last.
    #[serde(skip_serializing_if = "is_default")]
    pub last_verdict: Option<Verdict>,
    /// The last 100 runs that have finished, oldest first. They stay here after they are deleted.
    #[serde(skip_serializing_if = "is_default")]
    pub recent_runs: Vec<RecentRun>,
    /// The number of runs with each verdict, over the Schedule's whole life.
    #[serde(skip_serializing_if = "is_default")]
    pub verdicts: VerdictCounts,
    /// The runs that are being deleted because they found nothing to inject before the next tick.
    #[serde(skip_serializing_if = "is_default")]
    pub replacing: Vec<String>,
    /// The run for which suspendOnFailure has suspended the Schedule.
    #[serde(skip_serializing_if = "is_default")]
    pub suspended_by: String,
    /// Problems that do not stop the Schedule from running.
    #[serde(skip_serializing_if = "is_default")]
    pub warnings: Vec<String>,
    /// The metadata.generation that this status describes.
    pub observed_generation: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SchedulePhase {
    Active,
    Waiting,
    Paused,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Skipped {
    /// The time of the skipped tick.
    pub time: Time,
    /// Why the tick was skipped, in one word.
    pub reason: SkipReason,
    /// Why the tick was skipped, in one sentence.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SkipReason {
    StillRunning,
    Paused,
    TooLate,
    Missed,
}

pub(crate) fn crd() -> Value {
    let mut spec = schema::of::<ScheduleSpec>();
    for kind in ScheduledKind::all() {
        let field = kind.template_field;
        let present = rule_on(
            field,
            format!("self.type != '{}' || has(self.{field})", kind.name),
            &template_advice(kind),
        );
        schema::merge(
            &mut spec,
            json!({"properties": {field: (kind.spec_schema)()}, RULES: [present]}),
        );
    }
    for field in unsupported_templates(KINDS) {
        spec["properties"][field] = schema::nested(UNSUPPORTED_TEMPLATE);
    }
    let columns = [
        column("Schedule", "string", ".spec.schedule", 0),
        column("Type", "string", ".spec.type", 0),
        column("Phase", "string", ".status.phase", 0),
        column("Last run", "date", ".status.time", 0),
        column("Next run", "string", ".status.nextScheduleTime", 0),
        column("Last skip", "string", ".status.lastSkipped.reason", 0),
        column("Age", "date", ".metadata.creationTimestamp", 0),
        column("Last verdict", "string", ".status.lastVerdict", 0),
        column("Message", "string", ".status.message", 1),
    ];
    crd::crd(KIND, &spec, &schema::of::<ScheduleStatus>(), &[], &columns)
}

/// A kind that a Schedule can create: an experiment or a Workflow.
#[derive(Clone, Copy)]
pub struct ScheduledKind {
    pub name: &'static str,
    pub template_field: &'static str,
    pub spec_schema: fn() -> Value,
}

impl ScheduledKind {
    pub fn all() -> impl Iterator<Item = Self> {
        let experiments = KINDS.iter().map(|kind| Self {
            name: kind.name,
            template_field: kind.template_field,
            spec_schema: kind.spec_schema,
        });
        experiments.chain([Self {
            name: workflow::KIND,
            template_field: "workflow",
            spec_schema: schema::of::<workflow::WorkflowSpec>,
        }])
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|kind| kind.name == name)
    }
}
