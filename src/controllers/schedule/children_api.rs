//! Finds, creates, pauses and deletes the children of one Schedule.

use faultline_api::schedule::{MANAGED_BY, ScheduleStatus, ScheduledKind};
use faultline_api::{PAUSED_BY_SCHEDULE, resource};
use faultline_client::{Error, listing, request};
use kube::Api;
use kube::api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions};
use serde_json::json;

use super::child::{self, Child, State};
use super::input::Schedule;
use crate::controllers::context::Context;

pub struct ChildrenApi<'a> {
    pub context: &'a Context,
    pub schedule: &'a Schedule<'a>,
}

impl ChildrenApi<'_> {
    fn api(&self, kind: &str) -> Api<DynamicObject> {
        Api::namespaced_with(
            self.context.client.clone(),
            self.schedule.namespace,
            &resource(kind),
        )
    }

    fn child(&self, kind: ScheduledKind, object: &DynamicObject) -> Option<Child> {
        Child::of(kind, object, self.schedule.name, self.schedule.uid)
    }

    /// The children as the cache has them, which may lack the newest.
    pub async fn cached(&self) -> Result<Vec<Child>, Error> {
        let mut children = Vec::new();
        {
            let cache = self.context.cache.read();
            for kind in ScheduledKind::all() {
                let Some(store) = cache.objects.get(kind.name) else {
                    continue;
                };
                let objects = store.within(self.schedule.namespace);
                children.extend(objects.filter_map(|(_, object)| self.child(kind, object)));
            }
        }
        self.add_missing(children, self.schedule.stored).await
    }

    /// The children as the API server has them now.
    pub async fn listed(&self) -> Result<Vec<Child>, Error> {
        let selector = format!("{MANAGED_BY}={}", child::label(self.schedule.name));
        let template = self
            .schedule
            .spec
            .ok()
            .and_then(|spec| spec.template().ok());
        let mut children = Vec::new();
        for kind in ScheduledKind::all() {
            let add = |object: Result<_, _>| {
                children.extend(object.ok().and_then(|object| self.child(kind, &object)))
            };
            let is_needed = template.is_some_and(|(needed, _)| needed.name == kind.name);
            match listing::list(&self.api(kind.name), &selector, add).await {
                // Runs of another kind are left only by an edit, and `add_missing` asks for those.
                Err(error) if !is_needed && matches!(error.refusal(), Some(403 | 404)) => {}
                result => _ = result?,
            }
        }
        self.add_missing(children, self.schedule.stored).await
    }

    /// Asks the API server for each child that `status.active` lists and `children` lacks.
    ///
    /// A child that left `status.active` while it still existed would be deleted as a duplicate.
    async fn add_missing(
        &self,
        mut children: Vec<Child>,
        stored: &ScheduleStatus,
    ) -> Result<Vec<Child>, Error> {
        for listed in &stored.active {
            if children.iter().any(|child| child.uid == listed.uid) {
                continue;
            }
            let Some(kind) = ScheduledKind::named(&listed.kind) else {
                continue;
            };
            let found = request(self.api(kind.name).get_opt(&listed.name)).await?;
            let found = found.and_then(|object| self.child(kind, &object));
            children.extend(found.filter(|child| child.uid == listed.uid));
        }
        Ok(children)
    }

    pub async fn create(
        &self,
        kind: ScheduledKind,
        manifest: &DynamicObject,
    ) -> Result<Option<Child>, Error> {
        let created = request(self.api(kind.name).create(&PostParams::default(), manifest)).await?;
        Ok(self.child(kind, &created))
    }

    pub async fn set_paused(&self, child: &Child, paused: bool) -> Result<(), Error> {
        let annotations = json!({PAUSED_BY_SCHEDULE: paused.then_some("true")});
        let patch = json!({"metadata": {"uid": child.uid, "annotations": annotations}});
        let api = self.api(child.kind);
        request(api.patch(&child.name, &PatchParams::default(), &Patch::Merge(patch))).await?;
        Ok(())
    }

    pub async fn delete(&self, child: &Child) -> Result<(), Error> {
        // A stalled child that has changed since it was read may have found a pod, and must stay.
        let resource_version = (child.state == State::Stalled).then(|| child.version.clone());
        let options = DeleteParams::default().preconditions(Preconditions {
            uid: Some(child.uid.clone()),
            resource_version,
        });
        request(self.api(child.kind).delete_opt(&child.name, &options)).await?;
        Ok(())
    }
}
