//! Plans a StressChaos.

use std::time::Duration;

use faultline_api::stress_chaos::StressChaos;
use faultline_api::values::MemorySize;
use faultline_proto::definition::Effect;
use faultline_proto::memory_stress::Size;
use faultline_proto::{CpuStress, MemoryStress, Stress};

use super::fault::{Containers, Fault, Plan, PlanInput, Target};

impl Fault for StressChaos {
    fn containers(&self) -> Containers<'_> {
        Containers::named_or_first(&self.container_names)
    }

    fn plan(&self, input: &PlanInput) -> Plan {
        let options = self.options().unwrap_or_default();
        let (cpu, memory) = self.used_stressors();
        let ramp = options
            .ramp
            .and_then(|ramp| Duration::try_from(ramp.0).ok())
            .unwrap_or_default();
        let stress = Stress {
            container_id: String::new(),
            cpu: options.cpu.map(|workers| CpuStress {
                workers,
                percent: cpu.and_then(|cpu| cpu.load).unwrap_or(100),
            }),
            memory: options.memory.map(|workers| MemoryStress {
                workers,
                size: options.memory_size.map(|size| match size {
                    MemorySize::Bytes(bytes) => Size::Bytes(bytes),
                    MemorySize::Percent(percent) => Size::Percent(percent),
                }),
                ramp: ramp.as_nanos().try_into().unwrap_or(u64::MAX),
                oom_score_adjustment: memory.map_or(0, |memory| memory.oom_score_adj),
            }),
            disk_workers: options.disk.unwrap_or(0),
            disk_limit: None,
        };
        let injection = |target: &Target| {
            target.in_container(|container_id| {
                Effect::Stress(Stress {
                    container_id,
                    disk_limit: target
                        .pod
                        .template
                        .storage_limit
                        .filter(|_| stress.disk_workers > 0),
                    ..stress.clone()
                })
            })
        };
        Plan {
            injections: input.targets.iter().map(injection).collect(),
            ..Plan::default()
        }
    }
}
