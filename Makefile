# Each target installs the programs that it needs. Those that start the sandbox need root.

SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c
export PATH := $(shell . scripts/tools && echo "$$PATH")

LOCAL_IMAGE := localhost/faultline:$(shell sed -n 's/^appVersion: //p' helm/Chart.yaml)
SANDBOX_SCRIPT := tests/sandbox/sandbox
SHELL_SCRIPTS := .ci/run $(wildcard tests/e2e/run* scripts/* tests/kernel/* tests/monitoring/run tests/sandbox/*)
# Cargo leaves these out unless they are named.
ROOT_SUITES := --test conformance --test e2e
# With its own storage, so that it changes nothing outside target/.
BUILDAH := buildah --root $(CURDIR)/target/buildah --runroot $(CURDIR)/target/buildah/run --storage-driver vfs

.PHONY: help demo up shell dashboard down test test-platforms bench bench-latency fuzz check generate binaries image push kind root

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile

demo: root image ## Run real experiments in a throwaway cluster, and show their effect
	SANDBOX=demo $(SANDBOX_SCRIPT) with scripts/demo

up: root image ## Start the sandbox cluster with Faultline installed
	$(SANDBOX_SCRIPT) up
	$(SANDBOX_SCRIPT) install
	@echo "The sandbox is up. For kubectl and faultline: make shell$(if $(SANDBOX), SANDBOX=$(SANDBOX))"
	@echo "For the dashboard, with an example application to aim at: make dashboard$(if $(SANDBOX), SANDBOX=$(SANDBOX))"

shell: root ## Open a shell in which kubectl, helm and faultline reach the sandbox
	@$(SANDBOX_SCRIPT) run env PATH="$(CURDIR)/target/dist:$$PATH" bash -c 'PS1="sandbox> " bash --norc; true'

dashboard: root ## Start the example shop in the sandbox, and serve the dashboard on PORT, 2333 by default
	scripts/tools socat
	tests/sandbox/dashboard $(PORT)

down: ## Stop the sandbox cluster
	$(SANDBOX_SCRIPT) down

test: root image ## Run every test
	scripts/tools chromium curl docker-registry javac prometheus redis-server script socat
	scripts/cargo-static test --workspace --no-run --lib --bins --test simulation $(ROOT_SUITES)
	scripts/cargo-static test --workspace --lib --bins
	tests/monitoring/run
	scripts/cargo-static test --workspace --test simulation -- --include-ignored --test-threads 1 --nocapture
	tests/kernel/conform relay
	tests/kernel/conform netem
	tests/e2e/run

test-platforms: root image ## Run one table of faults on other networks, nodes and versions, or only on PLATFORMS
	scripts/cargo-static test --workspace --no-run --test e2e
	tests/e2e/run-platforms $(PLATFORMS)

bench: root image ## Measure the relay, the tracer and the operator
	scripts/tools chromium dnsmasq haproxy redis-benchmark redis-server strace
	BACKEND=relay scripts/cargo-static bench --config "target.'cfg(all())'.runner = ['$(CURDIR)/tests/kernel/isolated']" --workspace --bench relay --bench tracing
	scripts/cargo-static bench --workspace --bench operator --no-run
	SANDBOX=bench $(SANDBOX_SCRIPT) with scripts/cargo-static bench --offline --workspace --bench operator -- $(PARTS)

bench-latency: ## Time whichever chaos operator runs in the kubeconfig's CONTEXT, on 52 pods of POD_IMAGE
	$(if $(CONTEXT),,$(error Name the cluster: make bench-latency CONTEXT=kind-kind))
	scripts/tools cargo cc
	BENCH_CONTEXT="$$CONTEXT" BENCH_IMAGE="$${POD_IMAGE:-registry.k8s.io/pause:3.10}" scripts/cargo-static bench --workspace --bench operator

fuzz: ## Fuzz each parser for FUZZ_SECONDS, 60 by default, or only those in TARGETS
	scripts/fuzz $(TARGETS)

check: ## Check formatting, lints, the chart and generated files
	scripts/tools biome cargo cargo-clippy cargo-deny cargo-fmt cc helm node shellcheck tsc
	cargo fmt --all --check
	shellcheck --external-sources $(SHELL_SCRIPTS)
	biome ci --error-on-warnings
	tsc --project crates/cli/src/dashboard/assets
	helm lint --strict helm
	! grep -rw lookup helm/templates
	cargo deny --locked check licenses
	cargo clippy --locked --workspace --all-targets -- --deny warnings
	cargo clippy --locked --workspace $(ROOT_SUITES) -- --deny warnings
	shipped=$$(cargo tree --locked --workspace --edges normal,features --invert tokio); ! grep test-util <<<"$$shipped"
	$(MAKE) binaries
	rm -rf target/crds && mkdir target/crds && target/dist/faultline crds --output-dir target/crds
	diff -ru crds target/crds && diff -ru helm/definitions target/crds \
		&& target/dist/faultline crds --reference | diff -u docs/reference.md - || { echo "Run 'make generate'." >&2; exit 1; }

generate: binaries ## Write the CRDs and the API reference from the Rust types
	for folder in crds helm/definitions; do rm -f $$folder/*; target/dist/faultline crds --output-dir $$folder; done
	target/dist/faultline crds --reference >docs/reference.md

binaries: ## Build static binaries into target/dist
	scripts/tools cargo cc
	scripts/build --workspace

image: binaries ## Write the image to target/image.tar
	scripts/tools buildah
	rm -rf target/buildah target/image.tar
	$(BUILDAH) build --quiet --isolation chroot --pull-never --build-context binaries=target/dist --tag $(LOCAL_IMAGE) .
	$(BUILDAH) push --quiet $(LOCAL_IMAGE) docker-archive:target/image.tar:$(LOCAL_IMAGE)

push: image ## Push the image to IMAGE, such as registry.example.com/faultline:0.1.0
	$(if $(IMAGE),,$(error Name the image: make push IMAGE=registry.example.com/faultline:0.1.0))
	$(BUILDAH) push --quiet --digestfile target/image.digest $(PUSH_FLAGS) $(LOCAL_IMAGE) docker://$(IMAGE)

kind: ## Build with Docker, and install into the kind cluster named KIND, which is created if need be
	scripts/kind "$(or $(KIND),kind)" $(LOCAL_IMAGE)

root:
	@((EUID == 0)) || { echo "The sandbox needs root to make namespaces and cgroups: run 'sudo -E env PATH=\"\$$PATH\" make $(MAKECMDGOALS)'." >&2; exit 1; }
