version: 2
updates:
  - package-ecosystem: cargo
    directory: /
    schedule:
      interval: weekly
    groups:
      # These must agree on one version of the Kubernetes types.
      kubernetes:
        patterns: ["kube", "kube-*", "k8s-openapi"]
      compatible:
        update-types: [minor, patch]
  - package-ecosystem: github-actions
    directory: /
    schedule:
      interval: weekly
