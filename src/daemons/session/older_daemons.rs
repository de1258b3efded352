//! What a daemon of an earlier release may be sent. It ignores the fields that it does not know,
//! and would then report a different fault as the one that was asked for.

use faultline_proto::definition::Effect;

/// Says why a daemon of this `protocol_version` cannot apply an effect, if it cannot.
pub fn objection(effect: &Effect, protocol_version: u32) -> Option<String> {
    let field = match effect {
        _ if protocol_version > 0 => return None,
        Effect::Network(fault) if fault.reject => "partitionBehavior",
        Effect::Http(fault) if fault.respond.is_some() => "respond",
        Effect::Http(fault) if fault.reset_existing => "existingConnections",
        Effect::Http(fault)
            if fault
                .when
                .as_ref()
                .is_some_and(|when| when.except_kubelet_probes) =>
        {
            "exemptKubeletProbes"
        }
        _ => return None,
    };
    Some(format!(
        "the node's daemon is older than the controller, and does not know {field}: finish the upgrade"
    ))
}

/// Leaves out the rules that the daemon would apply in every pod, though they are meant for few.
pub fn adapt(mut effect: Effect, protocol_version: u32) -> Effect {
    if let (Effect::Network(fault), 0) = (&mut effect, protocol_version) {
        fault.egress.retain(|rule| !rule.is_behind_service);
        fault.ingress.retain(|rule| !rule.is_behind_service);
    }
    effect
}
