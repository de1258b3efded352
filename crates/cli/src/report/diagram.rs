//! Lays out a Workflow as boxes and arrows. Groups are flattened, so every arrow joins two steps
//! that do something.

use std::collections::BTreeSet;

use faultline_api::graph::{Graph, StepAction};
use faultline_api::workflow::StepStatus;

pub struct Node {
    pub name: String,
    pub kind: String,
    pub state: String,
    /// A node's column is to the right of every node that it follows.
    pub column: usize,
    pub row: usize,
}

#[derive(Default)]
pub struct Diagram {
    pub nodes: Vec<Node>,
    /// Each arrow's source and destination, as indexes into `nodes`.
    pub arrows: BTreeSet<(usize, usize)>,
}

fn is_flattened(graph: &Graph, index: usize) -> bool {
    matches!(graph.steps[index].action, StepAction::Group)
        && !graph.steps[index].children.is_empty()
}

/// Returns the drawn steps that a step begins with.
fn first(graph: &Graph, index: usize) -> Vec<usize> {
    let free = graph.steps[index]
        .children
        .iter()
        .filter(|child| graph.steps[**child].depends_on.is_empty());
    if is_flattened(graph, index) {
        free.flat_map(|child| first(graph, *child)).collect()
    } else {
        vec![index]
    }
}

/// Returns the drawn steps that a step ends with.
fn last(graph: &Graph, index: usize) -> Vec<usize> {
    let children = &graph.steps[index].children;
    let unfollowed = children
        .iter()
        .filter(|child| graph.dependents(**child).is_empty());
    if children.is_empty() {
        vec![index]
    } else {
        unfollowed.flat_map(|child| last(graph, *child)).collect()
    }
}

impl Diagram {
    pub fn of(graph: &Graph, steps: &[StepStatus]) -> Self {
        let drawn: Vec<usize> = (0..graph.steps.len())
            .filter(|index| !is_flattened(graph, *index))
            .collect();
        let place = |index: usize| drawn.partition_point(|other| *other < index);
        let mut arrows = BTreeSet::new();
        for (index, step) in graph.steps.iter().enumerate() {
            let task = step.parent.filter(|_| step.expression.is_some());
            for from in step
                .depends_on
                .iter()
                .flat_map(|other| last(graph, *other))
                .chain(task)
            {
                arrows.extend(
                    first(graph, index)
                        .into_iter()
                        .map(|to| (place(from), place(to))),
                );
            }
        }
        let mut columns = vec![0; drawn.len()];
        // One pass for each node is enough, because the graph has no cycle.
        for _ in &drawn {
            for (from, to) in &arrows {
                columns[*to] = columns[*to].max(columns[*from] + 1);
            }
        }
        let node = |(place, index): (usize, &usize)| Node {
            name: graph.name(*index).into(),
            kind: graph.steps[*index].template_type.clone(),
            state: steps
                .get(*index)
                .map_or_else(|| "Pending".into(), StepStatus::state),
            column: columns[place],
            row: columns[..place]
                .iter()
                .filter(|column| **column == columns[place])
                .count(),
        };
        Self {
            nodes: drawn.iter().enumerate().map(node).collect(),
            arrows,
        }
    }
}
