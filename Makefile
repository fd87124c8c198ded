BIN := .venv/bin
DEPLOY_TESTS := tests/acceptance/deploy tests/acceptance/benchmarks \
	tests/integration/images/test_build.py tests/integration/images/test_registry.py
OCI_TESTS := tests/integration/oci
ENGINE_TESTS := tests/contract/engines tests/integration/cases tests/integration/sessions \
	tests/integration/docker/test_gvisor.py tests/integration/docker/test_operator_runtimes.py \
	tests/acceptance/benchmarks/test_chaos.py
RUNC_TESTS := tests/contract/engines/test_hardening.py tests/contract/engines/test_limits.py \
	$(OCI_TESTS)/test_like_docker.py $(OCI_TESTS)/test_shared_files.py
CURRENT_RUNC_TESTS := tests/contract/engines/test_hardening.py $(OCI_TESTS)/test_like_docker.py
BROWSER_TESTS := tests/acceptance/playground
CLUSTER_TESTS := tests/acceptance/kubernetes
LANGUAGE_TESTS := tests/acceptance/languages
FRAMEWORK_TESTS := tests/frameworks
FURTHER_TESTS := $(DEPLOY_TESTS) $(OCI_TESTS) $(BROWSER_TESTS) $(CLUSTER_TESTS) $(LANGUAGE_TESTS) \
	$(FRAMEWORK_TESTS)
POD_TESTS := $(addprefix tests/contract/engines/,test_limits.py test_hardening.py test_isolation.py)

# The tests start hundreds of Python processes, and each would compile sandpool anew.
unexport PYTHONDONTWRITEBYTECODE

# Targets share one virtual environment and one package manager.
.NOTPARALLEL:
.PHONY: help demo test test-unit test-deploy test-oci test-cluster test-languages test-frameworks \
	test-all test-vm bench bench-evals lint format check constraints venv

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-15s %s\n", $$1, $$2}' Makefile

demo: ## Set up this machine, then run an example job
	@deploy/setup.sh demo
	$(BIN)/python examples/demo.py

test: ## Set up this machine, then run the tests (ARGS="-k name" goes to pytest)
	@deploy/setup.sh test
	$(BIN)/pytest $(addprefix --ignore=,$(FURTHER_TESTS)) $(ARGS)

test-deploy: ## Test image builds, Compose, Helm, systemd, the alerts, chaos and the playground
	@deploy/setup.sh test
	@deploy/setup.sh browser
	@deploy/setup.sh eval-peers
	$(BIN)/pytest $(DEPLOY_TESTS) $(BROWSER_TESTS) $(ARGS)

test-oci: ## Test the OCI engine, as root: on crun, and its limits and guards on runc too
	@deploy/setup.sh oci
	$(BIN)/pytest --engine oci $(OCI_TESTS) $(ENGINE_TESTS) $(ARGS)
	$(BIN)/pytest --engine oci --oci-runtime runc $(RUNC_TESTS) $(ARGS)
	$(BIN)/pytest --engine oci --oci-runtime "$(CURDIR)/.venv/current-runc/bin/runc" \
		$(CURRENT_RUNC_TESTS) $(ARGS)

# One test needs the large python-data image, which is not worth copying to the node. The order is
# kept, so that the tests that mostly wait come first.
test-cluster: ## Test the Kubernetes engine and the chart, as root, on a one-node cluster
	@deploy/setup.sh cluster
	$(BIN)/python -m tests.support.cluster --runtimes python,bash,c -k "not preloaded" \
		--no-loadscope-reorder $(CLUSTER_TESTS) $(POD_TESTS) $(ARGS)

test-languages: ## Build the twelve optional languages' images, and test them
	@deploy/setup.sh test
	$(BIN)/pytest $(LANGUAGE_TESTS) $(ARGS)

test-frameworks: ## Run deepagents' and Inspect AI's own suites on their adapters
	@deploy/setup.sh frameworks
	.venv/frameworks/bin/pytest -n 2 -p no:benchmark --asyncio-mode=auto \
		--allow-hosts=127.0.0.1 --allow-unix-socket $(FRAMEWORK_TESTS) $(ARGS)

test-all: test test-oci test-deploy test-cluster test-languages test-frameworks ## Run those six

test-vm: ## Test both engines in a Debian 13 guest, with cgroup v2 and AppArmor. Not part of CI
	@deploy/setup.sh vm
	tests/vm/run.sh $(ARGS)

test-unit: venv ## Run the tests that need neither Docker nor Redis, in under a minute
	$(BIN)/pytest tests/unit -n auto $(ARGS)

bench: ## Measure sandpool beside its peers (ARGS="--share 0.2 small" for a part, in short)
	@deploy/setup.sh bench
	$(BIN)/python -m benchmarks.speed $(ARGS)

bench-evals: ## Measure rewards through a worker's death, and EvalPlus beside its own package
	@deploy/setup.sh test
	@deploy/setup.sh eval-peers
	$(BIN)/python -m benchmarks.rewards $(ARGS)
	$(BIN)/python -m benchmarks.plus_evals $(ARGS)

lint: venv ## Check style, formatting, types and the layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: venv ## Sort imports and format the code
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .

check: lint test-all ## Run lint, then test-all

constraints: ## Rewrite constraints.txt from .venv, after adding what pyproject.toml asks for
	@deploy/setup.sh constraints

venv: ## Set up .venv alone
	@deploy/setup.sh venv
