apiVersion: v2
name: faultline
description: Chaos engineering for Kubernetes, where no fault outlives its experiment
type: application
version: 0.1.0
appVersion: 0.1.0
# Tenancy rests on ValidatingAdmissionPolicy, and the CRDs on validation ratcheting.
kubeVersion: ">=1.30.0-0"
