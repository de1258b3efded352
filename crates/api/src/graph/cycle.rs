//! Finds cycles among the steps of a DAG template.

use crate::workflow::spec::GraphStep;

/// Finds a cycle in `dependsOn`, and returns the names in it with the first repeated at the end.
pub fn find_cycle(steps: &[GraphStep]) -> Option<Vec<&str>> {
    // Steps with no remaining dependency are removed one by one. Every step that is left then
    // depends on a cycle.
    let mut remaining: Vec<&GraphStep> = steps.iter().collect();
    let blocker = |remaining: &[&GraphStep], step: &GraphStep| {
        remaining
            .iter()
            .position(|other| step.depends_on.contains(&other.name))
    };
    while let Some(free) = remaining
        .iter()
        .position(|step| blocker(&remaining, step).is_none())
    {
        remaining.remove(free);
    }
    let mut walk = Vec::new();
    let mut next = *remaining.first()?;
    while !walk.contains(&&*next.name) {
        walk.push(&*next.name);
        next = remaining[blocker(&remaining, next)?];
    }
    Some(
        walk.into_iter()
            .skip_while(|name| *name != next.name)
            .chain([&*next.name])
            .collect(),
    )
}
