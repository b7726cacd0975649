PYTHON ?= python3
FUZZ_SECONDS ?= 30
BIN := .venv/bin
READY := .venv/ready
# Tests start the command many times, and compiling it each time would double that cost.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: manifests packages demo test lint e2e e2e-numa e2e-windows churn soak fuzz bench

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: $(READY)
	@PATH="$(CURDIR)/$(BIN):$$PATH" bash examples/demo.sh

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest --quiet --numprocesses=auto --ignore=tests/e2e

# These mostly wait, so the two lots run side by side. Each run has namespaces of its own.
CHURN := tests/e2e/test_churn.py
DRA := $(wildcard tests/e2e/test_dra*.py) tests/e2e/test_slots.py
E2E := $(BIN)/pytest --verbose --durations=10

e2e: $(READY)
	tools/install-chromium.sh
	kubernetes=$$(tools/install-kubernetes.sh) && runtime=$$(tools/install-containerd.sh) && \
	helm=$$(tools/install-helm.sh) && older=$$(tools/install-kubernetes.sh 1.33.4) && \
	grpcurl=$$(tools/install-grpcurl.sh) && prometheus=$$(tools/install-prometheus.sh) && \
	export NUMAWISE_KUBERNETES_1_33="$$older" \
	PATH="$$helm:$$prometheus:$$grpcurl:$$kubernetes:$$runtime:$$PATH" && failed=0 && { \
	$(E2E) $(CHURN) >.venv/churn.log 2>&1 & $(E2E) $(DRA) || failed=1; \
	wait $$! || failed=1; cat .venv/churn.log; \
	$(E2E) $(addprefix --ignore=,$(CHURN) $(DRA)) tests/e2e || failed=1; exit $$failed; }

packages:
	PYTHON=$(PYTHON) tools/check-packages.sh

manifests: $(READY)
	helm=$$(tools/install-helm.sh) && PATH="$$helm:$$PATH" $(BIN)/python -m deploy.generate

e2e-numa: $(READY)
	kubernetes=$$(tools/install-kubernetes.sh) && runtime=$$(tools/install-containerd.sh) && \
	guest=$$(tools/install-guest.sh) && NUMAWISE_GUEST="$$guest" \
	PATH="$$kubernetes:$$runtime:$$PATH" $(BIN)/pytest --verbose --capture=no tests/e2e/numa_guest.py

e2e-windows: $(READY)
	tools/test-windows.sh

churn: $(READY)
	kubernetes=$$(tools/install-kubernetes.sh) && helm=$$(tools/install-helm.sh) && \
	PATH="$$kubernetes:$$helm:$$PATH" NUMAWISE_DRA_CHURN_SECONDS=$${NUMAWISE_DRA_CHURN_SECONDS:-300} \
	$(BIN)/pytest --verbose --capture=no tests/e2e/long_churn.py tests/e2e/gang_churn.py \
		tests/e2e/test_dra.py::test_churn_with_the_scheduler_killed_at_random

soak: $(READY)
	kubernetes=$$(tools/install-kubernetes.sh) && helm=$$(tools/install-helm.sh) && \
	PATH="$$kubernetes:$$helm:$$PATH" $(BIN)/pytest --capture=no --tb=short --show-capture=no tests/e2e/soak/run.py

fuzz: $(READY)
	$(BIN)/pip install --quiet 'atheris>=3'
	$(BIN)/python -m tests.fuzz.run $(FUZZ_SECONDS)

bench: $(READY)
	@failed=0; for name in verdict uncertain peers trace dra gang drain simulate agent colocation audit dumps remedies fleet live scale volcano; do $(BIN)/python -m benchmarks.$$name || failed=1; done; \
	exit $$failed
