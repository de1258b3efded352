# The template to start with.
entry: main
templates:
  # Serial runs its children in order. Parallel and DAG are the others.
  - name: main
    templateType: Serial
    children: [slow, healthy]
  - name: slow
    templateType: NetworkChaos
    # In a Workflow, the deadline is the fault's duration.
    deadline: 1m
    networkChaos:
      action: delay
      delay: {latency: 100ms}
      $SELECTION
  - name: healthy
    templateType: StatusCheck
    statusCheck:
      type: Kubernetes
      kubernetes:
        minReady: 1
        labelSelectors:
          $LABELS
