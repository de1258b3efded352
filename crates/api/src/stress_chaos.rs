//! The spec of a StressChaos.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::experiment::KindSpec;
use crate::schema::{rule_on, unless_stored};
use crate::values::{
    GoDuration, MemorySize, OPTION_VALUES_ADVICE, StressArguments, StressOptions, options_pattern,
};
use crate::{Invalid, ensure};

const STRESSORS_ADVICE: &str = "needs at least one worker, such as stressors: {cpu: {workers: 1}}";
const SIZE_ADVICE: &str = "memory workers need a size, such as size: 256MB or --vm-bytes 256m";

/// Loads the CPU, memory or disk from inside a container's limits.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = StressChaos::rules()))]
pub struct StressChaos {
    /// The containers to load in each selected pod. The default is the pod's first container.
    #[serde(default)]
    #[schemars(length(max = 64), inner(length(max = 63)))]
    pub container_names: Vec<String>,
    #[serde(default)]
    pub stressors: Stressors,
    /// The load to generate, as stress-ng options. This replaces stressors. The supported options
    /// are --cpu, --vm, --vm-bytes, --hdd, --time and --timeout.
    #[serde(default)]
    pub stressng_stressors: StressArguments,
}

/// The load to generate.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Stressors {
    pub cpu: Option<Cpu>,
    pub memory: Option<Memory>,
}

/// Keeps processors busy.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cpu {
    /// The number of threads to run. A value of 0 turns the CPU load off.
    #[schemars(range(max = 8192))]
    pub workers: u32,
    /// The percentage of one processor that each worker uses. The default is 100.
    #[schemars(range(max = 100))]
    pub load: Option<u32>,
    /// Options in the syntax of stress-ng. They override the other fields.
    #[serde(default)]
    #[schemars(length(max = 16))]
    pub options: Vec<StressArguments>,
}

/// Fills memory and holds it.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Memory {
    /// The number of threads that share the size. A value of 0 turns the memory load off.
    #[schemars(range(max = 8192))]
    pub workers: u32,
    /// The total memory to fill, such as 256MB. A percentage refers to the container's memory
    /// limit, or to the node's memory if there is no limit.
    pub size: Option<MemorySize>,
    /// The OOM score adjustment of the workers. With -1000, the kernel kills the application
    /// instead of the workers. The default is the container's own adjustment.
    #[serde(default)]
    #[schemars(range(min = -1000, max = 1000))]
    pub oom_score_adj: i32,
    /// Options in the syntax of stress-ng. They override the other fields. With --time, the memory
    /// grows steadily over that time.
    #[serde(default)]
    #[schemars(length(max = 16))]
    pub options: Vec<StressArguments>,
}

impl StressChaos {
    fn rules() -> Vec<Value> {
        let replaced = r"has(self.stressngStressors) && self.stressngStressors.matches(r'\S')";
        let is_used = |name| {
            format!(
                "(has(self.stressors) && has(self.stressors.{name}) \
                 && self.stressors.{name}.workers > 0)"
            )
        };
        let options_match = |name, pattern: &str| {
            format!("self.stressors.{name}.options.join(' ').matches(r'{pattern}')")
        };
        let has_options = |name| format!("{} && has(self.stressors.{name}.options)", is_used(name));
        let sets_size = |name| format!("{} && {}", has_options(name), options_match(name, "-vm"));
        let valid = options_pattern();
        let of_options = ["cpu", "memory"].map(|name| {
            rule_on(
                &format!("stressors.{name}.options"),
                format!(
                    "{replaced} || !({}) || {}",
                    has_options(name),
                    options_match(name, &valid)
                ),
                OPTION_VALUES_ADVICE,
            )
        });
        let others = [
            rule_on(
                "stressors",
                format!(
                    r"{replaced} ? self.stressngStressors.matches(r'-(cpu|vm|hdd)[=\s]') : {} || {}",
                    is_used("cpu"),
                    is_used("memory"),
                ),
                STRESSORS_ADVICE,
            ),
            rule_on(
                "stressors.memory.size",
                format!(
                    "{replaced} || !{} || has(self.stressors.memory.size) || {} || {}",
                    is_used("memory"),
                    sets_size("memory"),
                    sets_size("cpu"),
                ),
                SIZE_ADVICE,
            ),
            rule_on(
                "stressngStressors",
                format!("!({replaced}) || self.stressngStressors.matches(r'{valid}')"),
                OPTION_VALUES_ADVICE,
            ),
        ];
        others
            .into_iter()
            .chain(of_options)
            .map(unless_stored)
            .collect()
    }

    /// Returns the stressors that have workers, or none if `stressngStressors` replaces them.
    pub fn used_stressors(&self) -> (Option<&Cpu>, Option<&Memory>) {
        let is_used = self.stressng_stressors.0.trim().is_empty();
        (
            self.stressors
                .cpu
                .as_ref()
                .filter(|cpu| is_used && cpu.workers > 0),
            self.stressors
                .memory
                .as_ref()
                .filter(|memory| is_used && memory.workers > 0),
        )
    }

    /// Returns the load that results from the fields and the stress-ng options together.
    pub fn options(&self) -> Result<StressOptions, Invalid> {
        let (cpu, memory) = self.used_stressors();
        let mut options = StressOptions {
            cpu: cpu.map(|cpu| cpu.workers),
            memory: memory.map(|memory| memory.workers),
            memory_size: memory.and_then(|memory| memory.size),
            ..StressOptions::default()
        };
        for (field, arguments) in [
            ("stressors.cpu.options", cpu.map(|cpu| &cpu.options[..])),
            (
                "stressors.memory.options",
                memory.map(|memory| &memory.options[..]),
            ),
            (
                "stressngStressors",
                Some(std::slice::from_ref(&self.stressng_stressors)),
            ),
        ] {
            options
                .add(arguments.unwrap_or_default())
                .map_err(|advice| Invalid::new(field, advice))?;
        }
        Ok(options)
    }
}

impl KindSpec for StressChaos {
    const KIND: &str = "StressChaos";
    const TEMPLATE_FIELD: &str = "stressChaos";
    const PARAMETERS: &[&str] = &["stressors", "stressngStressors"];

    fn max_duration(&self) -> Option<GoDuration> {
        self.options().ok()?.timeout
    }

    fn warnings(&self) -> Vec<String> {
        let options = self.options().unwrap_or_default();
        let (cpu, memory) = self.used_stressors();
        let unused = |field| {
            format!(
                "spec.stressors.{field} has no effect with 0 workers, or beside stressngStressors"
            )
        };
        [
            (self.stressors.cpu.is_some() && cpu.is_none()).then(|| unused("cpu")),
            (self.stressors.memory.is_some() && memory.is_none()).then(|| unused("memory")),
            (options.memory.is_none() && (options.memory_size.is_some() || options.ramp.is_some()))
                .then(|| "--vm-bytes and --time have no effect without memory workers".into()),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    fn validate(&self) -> Result<(), Invalid> {
        let options = self.options()?;
        ensure(
            options.cpu.or(options.memory).or(options.disk).is_some(),
            "stressors",
            STRESSORS_ADVICE,
        )?;
        ensure(
            options.memory.is_none() || options.memory_size.is_some(),
            "stressors.memory.size",
            SIZE_ADVICE,
        )
    }
}
