# A thin front for CMake, CTest and the scripts. Each target sets up what it needs.

DEPS ?= $(CURDIR)/.deps
PREFIX ?= $(HOME)/.local
JOBS ?= $(shell nproc)
ENV := $(DEPS)/env
CMAKE := $(ENV)/bin/cmake
CTEST := $(ENV)/bin/ctest --output-on-failure --no-tests=error --parallel $(JOBS)
PYTHON := PYTHONPATH=$(CURDIR)/tools:$(CURDIR)/tests:$(CURDIR)/clients/python $(ENV)/bin/python
ZOO_PYTHON := PYTHONPATH=$(CURDIR)/tools:$(CURDIR)/tests $(DEPS)/zoo/bin/python
CONFIGURE := $(CMAKE) -S . -G Ninja -DCMAKE_MAKE_PROGRAM=$(ENV)/bin/ninja -DCMAKE_PREFIX_PATH=$(ENV)

.PHONY: install archive wheel fixtures picture
.PHONY: all setup test test-export test-sanitized lint format clean demo setup-zoo zoo-models zoo zoo-large
.PHONY: backend-suite random-suite calibration
.PHONY: bench bench-accuracy bench-search bench-scaling bench-stack bench-gemm bench-shapes bench-service bench-targets
.PHONY: bench-recurrent bench-layers bench-llm bench-llm-large
.PHONY: chaos fuzz test-threads cuda-bundle

all: build/build.ninja
	@$(CMAKE) --build build --parallel $(JOBS)

setup:
	@scripts/setup.sh environment.yml $(ENV)

build/build.ninja: | setup
	@$(CONFIGURE) -B build

build-sanitized/build.ninja: | setup
	@$(CONFIGURE) -B build-sanitized -DKILN_SANITIZE=address,undefined

build-threads/build.ninja: | setup
	@$(CONFIGURE) -B build-threads -DKILN_SANITIZE=thread -DKILN_CUDA=OFF

build-fuzz/build.ninja: | setup
	@CC=clang CXX=clang++ $(CONFIGURE) -B build-fuzz -DKILN_CUDA=OFF \
		-DKILN_SANITIZE=fuzzer-no-link,address,undefined

build-wheel/build.ninja: | setup
	@scripts/setup.sh environment-wheel.yml $(DEPS)/wheel
	@CC=$(DEPS)/wheel/bin/gcc CXX=$(DEPS)/wheel/bin/g++ $(CONFIGURE) -B build-wheel -DKILN_CUDA=OFF

wheel: build-wheel/build.ninja
	@$(CMAKE) --build build-wheel --parallel $(JOBS) --target kiln kiln_cpu manuals
	@$(ENV)/bin/python scripts/wheel_backend.py $(CMAKE) build-wheel build/dist

install: all
	@$(CMAKE) --install build --prefix "$(PREFIX)" >/dev/null
	@echo "installed $(DESTDIR)$(PREFIX)/bin/kiln"

archive: all
	@$(CMAKE) --build build --target package

test: build/build.ninja
	@scripts/runtimes.sh $(ENV)/bin/python $(DEPS)/runtimes
	@$(CMAKE) --build build --parallel $(JOBS) --target all tests
	@$(CTEST) --test-dir build

test-export: all
	@scripts/setup.sh environment-hf.yml $(DEPS)/hf
	@$(DEPS)/hf/bin/python -m pytest -W ignore tests/export

test-sanitized: build-sanitized/build.ninja
	@$(CMAKE) --build build-sanitized --parallel $(JOBS) --target all tests
	@$(CTEST) --test-dir build-sanitized

# A race in a job's process would only get the job retried, so the reports are gathered in files.
test-threads: build-threads/build.ninja
	@$(CMAKE) --build build-threads --parallel $(JOBS) --target all tests
	@rm -f build-threads/race.*
	@$(CTEST) --test-dir build-threads $(ARGS); status=$$?; \
		! grep -h '' build-threads/race.* 2>/dev/null && exit $$status

fuzz: all build-fuzz/build.ninja
	@$(CMAKE) --build build-fuzz --parallel $(JOBS) --target fuzzers
	@$(PYTHON) -m fuzz.seeds build-fuzz/fuzz/seeds
	@scripts/fuzz.sh build-fuzz $(or $(FUZZ_SECONDS),600) $(ARGS)

demo: all
	@$(PYTHON) -m zoo.demo $(if $(MODEL),--model "$(MODEL)") $(if $(SAMPLES),--samples "$(SAMPLES)") $(ARGS)

fixtures: all
	@$(PYTHON) -m fixtures.make

picture: all
	@$(if $(REPORT),,$(PYTHON) -m zoo.demo --max-error 0.05)
	@scripts/picture.sh "$(or $(REPORT),build/demo/report.json)" docs/report.png

setup-zoo:
	@scripts/setup.sh environment-zoo.yml $(DEPS)/zoo

zoo-models: setup-zoo
	@$(ZOO_PYTHON) -m zoo.fetch $(ARGS)

zoo: all setup-zoo
	@$(ZOO_PYTHON) -m zoo.check $(ARGS)

zoo-large: all
	@$(PYTHON) -m zoo.large $(ARGS)

calibration: all
	@$(PYTHON) -m calibration.run $(ARGS)

backend-suite random-suite: %-suite: all
	@$(CMAKE) --build build --target fuse_driver
	@$(PYTHON) -m support.$*_suite $(ARGS)

bench: all setup-zoo
	@$(ZOO_PYTHON) -m bench.run $(ARGS)
	@$(if $(ARGS),,$(MAKE) --no-print-directory bench-targets bench-gemm bench-stack bench-scaling)

bench-targets: all setup-zoo
	@$(ZOO_PYTHON) -m bench.targets $(ARGS)

bench-layers: all setup-zoo
	@$(ZOO_PYTHON) -m bench.layers $(ARGS)

bench-llm: all setup-zoo
	@scripts/llama_cpp.sh $(ENV)/bin $(DEPS)/llama.cpp
	@$(ZOO_PYTHON) -m bench.llm.run --llama-cpp $(DEPS)/llama.cpp $(ARGS)

bench-llm-large: all setup-zoo
	@$(ZOO_PYTHON) -m bench.llm.large $(ARGS)

bench-accuracy: all setup-zoo
	@$(ZOO_PYTHON) -m bench.accuracy $(ARGS)

bench-search: all setup-zoo
	@$(ZOO_PYTHON) -m bench.search $(ARGS)

bench-recurrent: all setup-zoo
	@$(ZOO_PYTHON) -m bench.recurrent $(ARGS)

bench-scaling: all
	@$(PYTHON) -m bench.scaling

bench-stack: build/build.ninja setup-zoo
	@$(CMAKE) --build build --target stack_library
	@$(ZOO_PYTHON) -m bench.stack_quant $(ARGS)

bench-gemm: build/build.ninja
	@$(CMAKE) --build build --target gemm_bench
	@build/tests/gemm_bench $(or $(ARGS),1 16 128 512)

bench-shapes: all
	@$(CMAKE) --build build --target ops_library
	@$(PYTHON) -m bench.shapes

bench-service: all
	@$(PYTHON) -m bench.service $(ARGS)

chaos: all
	@$(CMAKE) --build build --target broker_simulation_test
	@build/tests/broker_simulation_test 10000
	@for fault in kills full-disk partition sick-worker paused-broker; do \
		$(PYTHON) -m chaos.faults $$fault || exit; done

cuda-bundle: all
	@$(CMAKE) --build build --target cuda_hardware bundle_timer
	@$(PYTHON) -m gpu_bundle.pack build/kiln-cuda.tar.xz

lint format: build/build.ninja
	@scripts/setup.sh environment-lint.yml $(DEPS)/lint
	@$(CMAKE) --build build --target generated
	@scripts/lint.sh $@ $(DEPS) $(FILES)

clean:
	rm -rf build build-sanitized build-threads build-fuzz build-wheel
