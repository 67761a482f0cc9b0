BIN := .venv/bin
# The tests mostly wait for brokers, so more workers than cores is faster.
PYTEST := $(BIN)/pytest -n 4 --dist loadfile

.PHONY: demo test test-long test-debian13 test-newest faults truth diagnoses drills bench pictures

demo:
	@scripts/set-up.sh demo
	$(BIN)/queuedeck demo

test:
	@scripts/set-up.sh test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(PYTEST) -m "not long"

test-long:
	@scripts/set-up.sh test
	$(PYTEST) -m long

test-debian13:
	@scripts/set-up.sh debian
	scripts/with-debian.sh trixie redis-server $(PYTEST)
	scripts/with-debian.sh trixie valkey-server $(PYTEST)

test-newest:
	@scripts/set-up.sh debian
	scripts/with-debian.sh sid valkey-server $(PYTEST)

faults:
	@scripts/set-up.sh test
	FAULT_ROUNDS=200 $(BIN)/pytest -n 3 tests/faults

truth:
	@scripts/set-up.sh test
	$(BIN)/python -m tests.truth 500
	$(BIN)/python -m tests.truth.tasks 160
	$(BIN)/python -m tests.truth.remedies 200
	DELETIONS=60 $(BIN)/pytest tests/truth/test_deleting.py

diagnoses:
	@scripts/set-up.sh test
	$(BIN)/python -m tests.diagnoses

drills:
	@scripts/set-up.sh test
	DRILL_ROUNDS=10 $(BIN)/pytest -n 2 --dist loadfile tests/browser/test_drills.py tests/browser/test_scenarios.py

bench:
	@scripts/set-up.sh bench
	$(BIN)/python -m benchmarks $(ONLY)

pictures:
	@scripts/set-up.sh test
	$(BIN)/python -m scripts.pictures
