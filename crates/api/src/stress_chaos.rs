//! StressChaos.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::experiment::KindSpec;
use crate::schema::rule_on;
use crate::values::{GoDuration, MemorySize, StressArguments, StressOptions};
use crate::{Invalid, ensure};

const STRESSORS_ADVICE: &str = "needs at least one worker, such as stressors: {cpu: {workers: 1}}";
const SIZE_ADVICE: &str = "memory workers need a size, such as size: 256MB or --vm-bytes 256m";

/// Loads the CPU, memory or disk from inside a container's limits.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rule_on(
    "stressors",
    "has(self.stressors) && (has(self.stressors.cpu) || has(self.stressors.memory)) || has(self.stressngStressors) && self.stressngStressors != ''",
    STRESSORS_ADVICE,
)]))]
pub struct StressChaos {
    /// The containers to load in each chosen pod. The default is the first.
    #[serde(default)]
    #[schemars(length(max = 64), inner(length(max = 63)))]
    pub container_names: Vec<String>,
    #[serde(default)]
    pub stressors: Stressors,
    /// In place of stressors, in stress-ng's words: --cpu, --vm, --vm-bytes, --hdd, --time and --timeout.
    #[serde(default)]
    pub stressng_stressors: StressArguments,
}

/// The load to make.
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
    /// How many threads. 0 turns it off.
    #[schemars(range(max = 8192))]
    pub workers: u32,
    /// The percentage of one processor that each uses. The default is 100.
    #[schemars(range(max = 100))]
    pub load: Option<u32>,
    /// In stress-ng's words. They override the other fields.
    #[serde(default)]
    #[schemars(length(max = 16))]
    pub options: Vec<StressArguments>,
}

/// Fills memory and holds it.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Memory {
    /// How many threads share the size. 0 turns it off.
    #[schemars(range(max = 8192))]
    pub workers: u32,
    /// In all, such as 256MB. A percentage is of the container's limit, or else of the node's memory.
    pub size: Option<MemorySize>,
    /// For the workers. -1000 makes the kernel kill the application instead. The default is the container's own.
    #[serde(default)]
    #[schemars(range(min = -1000, max = 1000))]
    pub oom_score_adj: i32,
    /// In stress-ng's words. They override the other fields, and --time grows the memory steadily.
    #[serde(default)]
    #[schemars(length(max = 16))]
    pub options: Vec<StressArguments>,
}

impl StressChaos {
    /// The stressors, unless `stressngStressors` takes their place.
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

    /// The fields and the options together.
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
        let (options, (cpu, memory)) = (self.options().unwrap_or_default(), self.used_stressors());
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
