//! The fields that Faultline reads, for the resources that tenants write.
//!
//! Every other field is dropped before an object is decoded, so nothing in it can fail the
//! decoding, take memory or reach a log. Code that reads another field must add it here.

/// The fields to keep of a map, or of each map in a list.
pub struct Fields {
    /// These are kept with all that is in them.
    pub whole: &'static [&'static str],
    pub nested: &'static [(&'static str, &'static Fields)],
}

const fn only(whole: &'static [&'static str]) -> Fields {
    Fields { whole, nested: &[] }
}

const PORT: Fields = only(&["port"]);

const PROBE: Fields = Fields {
    whole: &[],
    nested: &[("grpc", &PORT), ("httpGet", &PORT), ("tcpSocket", &PORT)],
};

const RESOURCES: Fields = Fields {
    whole: &[],
    nested: &[("limits", &only(&["ephemeral-storage"]))],
};

const CONTAINER: Fields = Fields {
    whole: &["image", "name", "restartPolicy"],
    nested: &[
        ("livenessProbe", &PROBE),
        ("ports", &only(&["containerPort", "name"])),
        ("readinessProbe", &PROBE),
        ("resources", &RESOURCES),
        ("startupProbe", &PROBE),
    ],
};

const CONTAINER_STATE: Fields = Fields {
    whole: &[],
    nested: &[
        ("running", &only(&[])),
        ("terminated", &only(&["containerID", "exitCode", "reason"])),
        ("waiting", &only(&["message", "reason"])),
    ],
};

const CONTAINER_STATUS: Fields = Fields {
    whole: &["containerID", "name"],
    nested: &[("lastState", &CONTAINER_STATE), ("state", &CONTAINER_STATE)],
};

const POD_SPEC: Fields = Fields {
    whole: &[
        "activeDeadlineSeconds",
        "hostNetwork",
        "nodeName",
        "restartPolicy",
        "runtimeClassName",
        "schedulerName",
        "serviceAccountName",
        "terminationGracePeriodSeconds",
    ],
    nested: &[("containers", &CONTAINER), ("initContainers", &CONTAINER)],
};

const POD_STATUS: Fields = Fields {
    whole: &["nominatedNodeName", "phase", "podIP", "podIPs"],
    nested: &[
        (
            "conditions",
            &only(&["message", "reason", "status", "type"]),
        ),
        ("containerStatuses", &CONTAINER_STATUS),
        ("initContainerStatuses", &CONTAINER_STATUS),
    ],
};

const SERVICE_SPEC: Fields = only(&["clusterIPs", "externalIPs", "externalName", "ports", "type"]);
const SERVICE_STATUS: Fields = only(&["loadBalancer"]);
const BUDGET_STATUS: Fields = only(&["disruptionsAllowed"]);

/// Returns what to keep of a top-level field of a resource, or `None` to keep all of it.
pub fn of(resource: &str, field: &str) -> Option<&'static Fields> {
    match (resource, field) {
        ("pods", "spec") => Some(&POD_SPEC),
        ("pods", "status") => Some(&POD_STATUS),
        ("services", "spec") => Some(&SERVICE_SPEC),
        ("services", "status") => Some(&SERVICE_STATUS),
        ("poddisruptionbudgets", "status") => Some(&BUDGET_STATUS),
        _ => None,
    }
}
