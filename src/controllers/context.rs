//! What all the controllers share: the client, the cache, the daemons and the settings.

use std::sync::Arc;
use std::time::Duration;

use chrono_tz::Tz;
use faultline_api::resource;
use faultline_plan::pod_failure::TrackedPods;
use faultline_plan::safety::Safety;
use kube::Client;
use kube::api::DynamicObject;
use parking_lot::{Mutex, RwLock};

use crate::daemons::{self, Daemons};
use crate::probes::{Guard, Network, Prober, ProberSettings};
use crate::runtime::cache::Cache;
use crate::runtime::health::{HALTS, Health, NAMESPACES};
use crate::runtime::ownership;
use crate::runtime::reflector::Reflectors;
use crate::runtime::resolver::LOOKUPS_PER_NAMESPACE;
use crate::runtime::share::Share;
use crate::runtime::term::Term;
use crate::runtime::triggers::Triggers;
use crate::runtime::victim_events::VictimEvents;

pub struct Settings {
    pub daemons: daemons::Settings,
    /// What HTTP and Prometheus probes connect through.
    pub network: Box<dyn Network>,
    /// The time zone of Schedules that name none.
    pub default_zone: Tz,
    pub safety: Safety,
    /// The namespaces, besides ours, where a Chaos Mesh controller makes Faultline stand by.
    pub chaos_mesh_namespaces: Vec<String>,
    /// Whether a kill that has struck is shown as Chaos Mesh shows it.
    pub chaos_mesh_status: bool,
    /// Whether victims get Events.
    pub victim_events: bool,
    /// Whether to recover every fault and start none, as `helm uninstall` needs.
    pub uninstalling: bool,
    pub health: Arc<Health>,
}

pub struct Context {
    pub(super) client: Client,
    /// The namespace that Faultline is installed in.
    pub(super) namespace: String,
    pub(super) default_zone: Tz,
    pub(super) safety: Safety,
    pub(super) chaos_mesh_namespaces: Vec<String>,
    pub(super) chaos_mesh_status: bool,
    pub(super) uninstalling: bool,
    /// This is `None` if Events on victims are turned off.
    pub(super) victim_events: Option<Arc<VictimEvents>>,
    pub cache: Arc<RwLock<Cache>>,
    pub health: Arc<Health>,
    /// How long a node keeps a fault without hearing from the controller.
    pub(super) lease: Duration,
    pub(super) triggers: Arc<Triggers>,
    pub(super) daemons: Arc<Daemons>,
    pub(super) prober: Arc<Prober>,
    /// The lookups of experiments' host names. Those of checks have a share of their own.
    pub(super) target_lookups: Arc<Share>,
    /// The Tasks whose logs are being read and matched.
    pub(super) task_logs: Share,
    /// The pods that experiments will restore themselves. `orphaned_pods` restores all others.
    pub(super) failed_pods: Mutex<TrackedPods>,
}

impl Context {
    /// `client` must be guarded by `term`, so that nothing is written after the Lease is lost.
    pub fn new(client: Client, term: Term, settings: Settings) -> Arc<Self> {
        let triggers = Arc::<Triggers>::default();
        let cache = Arc::<RwLock<Cache>>::default();
        let guard = Guard {
            allows_local: settings.safety.allow_local_probes,
        };
        let prober = Prober::new(ProberSettings {
            client: client.clone(),
            network: settings.network,
            cache: cache.clone(),
            triggers: triggers.clone(),
            health: settings.health.clone(),
            guard,
            records_values: !settings.safety.omit_check_values,
        });
        Arc::new(Self {
            client,
            namespace: settings.daemons.namespace.clone(),
            default_zone: settings.default_zone,
            safety: settings.safety,
            chaos_mesh_namespaces: settings.chaos_mesh_namespaces,
            chaos_mesh_status: settings.chaos_mesh_status,
            uninstalling: settings.uninstalling,
            victim_events: settings.victim_events.then(Arc::default),
            cache,
            lease: settings.daemons.lease,
            daemons: Daemons::new(
                settings.daemons,
                term,
                triggers.clone(),
                settings.health.clone(),
            ),
            health: settings.health,
            triggers,
            prober: Arc::new(prober),
            target_lookups: Arc::new(Share::new(LOOKUPS_PER_NAMESPACE)),
            task_logs: Share::new(1),
            failed_pods: Mutex::default(),
        })
    }

    /// Stores what the next leader needs. Call it before releasing the Lease.
    pub async fn hand_over(&self) {
        if let Some(events) = &self.victim_events {
            // After an uninstall, nobody is waiting to lead.
            let seconds = if self.uninstalling { 10 } else { 1 };
            events.flush(Duration::from_secs(seconds)).await;
        }
        self.prober.hand_over().await;
    }

    /// Why no fault may be in force anywhere in the cluster, if that is so.
    pub(super) fn halt(&self) -> Option<String> {
        if self.uninstalling {
            return Some("Faultline was uninstalled".into());
        }
        let cache = self.cache.read();
        if let Some(reason) = cache.halts.all().next() {
            return Some(reason.clone());
        }
        let Some(pod) = cache.chaos_mesh_controllers.first() else {
            // A controller that cannot see the emergency stop must act as if it were on.
            return self.health.first_lost([HALTS]);
        };
        Some(format!(
            "standing by while Chaos Mesh's controller {pod} runs"
        ))
    }

    /// Why an object that needs these resources may have no fault in force, if that is so.
    pub(super) fn halt_for(&self, object: &DynamicObject, needs: &[String]) -> Option<String> {
        self.halt().or_else(|| self.first_lost(object, needs))
    }

    /// Names the first resource that the object needs and that cannot be read. It also needs its
    /// parent's kind, or it would outlive the parent's pause or deletion.
    pub(super) fn first_lost(&self, object: &DynamicObject, needs: &[String]) -> Option<String> {
        let of_parent = ownership::parent(object).map(|parent| resource(&parent.kind).plural);
        // Without the filter, namespaces only improve a message.
        let is_needed = |need: &&String| *need != NAMESPACES || self.safety.filter_namespaces;
        let needs = needs.iter().chain(&of_parent).filter(is_needed);
        self.health.first_lost(needs.map(String::as_str))
    }

    pub(super) fn reflectors(&self) -> Reflectors {
        Reflectors {
            cache: self.cache.clone(),
            health: self.health.clone(),
            triggers: self.triggers.clone(),
        }
    }

    pub(super) fn is_chaos_mesh_running(&self) -> bool {
        !self.cache.read().chaos_mesh_controllers.is_empty()
    }
}
