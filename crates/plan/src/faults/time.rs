//! Plans a TimeChaos.

use faultline_api::time_chaos::TimeChaos;
use faultline_proto::TimeSkew;
use faultline_proto::definition::Effect;

use super::fault::{Containers, Fault, Plan, PlanInput};

impl Fault for TimeChaos {
    fn containers(&self) -> Containers<'_> {
        Containers::named_or_first(&self.container_names)
    }

    fn plan(&self, input: &PlanInput) -> Plan {
        let clocks: Vec<u32> = self
            .clocks()
            .into_iter()
            .map(|clock| clock as u32)
            .collect();
        Plan::in_containers(input, |container_id| {
            Effect::Time(TimeSkew {
                container_id,
                // A Go duration always fits.
                offset: self.time_offset.0.as_nanos().try_into().unwrap_or(0),
                clocks: clocks.clone(),
            })
        })
    }
}
