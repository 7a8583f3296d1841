# The front door; CMake does the building. docs/contributing.md explains the targets.

BUILD ?= build
# A llama.cpp of your own: a built checkout, or a prefix. The build remembers it, until `make LLAMA=` returns to conda-forge's.
KEPT_LLAMA := $(shell cat $(BUILD)/llama-choice 2>/dev/null)
LLAMA ?= $(KEPT_LLAMA)
unexport LLAMA
# Of conda-forge's llama.cpp: cpu, which has Vulkan too, or cuda. The default is the one installed, or cuda if a card answers.
KEPT_VARIANT := $(shell sed -n 's/^  - llama.cpp=.*=\(.*\)\*$$/\1/p' build/env/.ready 2>/dev/null)
LLAMA_VARIANT ?= $(or $(KEPT_VARIANT),$(shell nvidia-smi -L 2>/dev/null | grep -q '^GPU' && echo cuda),cpu)
OWN_ENVIRONMENT := $(abspath build/env$(if $(LLAMA),-without-llama))
# A prefix that holds the other libraries, and llama.cpp unless LLAMA is given. With one of your own, nothing is downloaded.
DEPS_PREFIX ?= $(OWN_ENVIRONMENT)
LINT_PREFIX ?= $(abspath build/lint)
PREFIX ?= /usr/local
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)

# macOS's make would look for programs on the PATH that it started with.
ifeq ($(shell uname),Darwin)
SHELL := /usr/bin/env sh
endif
USER_PATH := $(PATH)
export PATH := $(DEPS_PREFIX)/bin:$(PATH)
ENVIRONMENT := $(if $(filter $(OWN_ENVIRONMENT),$(DEPS_PREFIX)),$(DEPS_PREFIX)/.ready)
# The shell does not expand the tilde of PREFIX=~/.local everywhere.
at_home = $(if $(filter ~/%,$(firstword $1)),$(subst ~/,$(HOME)/,$1),$1)
export SNUG_LLAMA := $(call at_home,$(LLAMA))
CONFIGURE := cmake -S . -G Ninja -DCMAKE_PREFIX_PATH=$(DEPS_PREFIX) -DSNUG_LLAMA="$$SNUG_LLAMA" --log-level=WARNING $(CMAKE_FLAGS)

.PHONY: all install uninstall tests test test-neon test-darwin sanitize fuzz bench gpu-kit lint format demo clean

all: $(BUILD)/build.ninja
	cmake --build $(BUILD) -j $(JOBS)

$(abspath build/env)/.ready: PACKAGES = sed '/- llama.cpp=/s/cpu/$(LLAMA_VARIANT)/' environment.yml
$(abspath build/env-without-llama)/.ready: PACKAGES = sed '/- llama.cpp=/d' environment.yml
$(abspath build/env)/.ready $(abspath build/env-without-llama)/.ready: environment.yml
	mkdir -p build && $(PACKAGES) >$(@D).yml
	cmp -s $(@D).yml $@ || scripts/environment.sh $(@D).yml $(@D)
	mv $(@D).yml $@
ifneq ($(LLAMA_VARIANT),$(KEPT_VARIANT))
.PHONY: $(abspath build/env)/.ready
endif

$(abspath build/lint)/.ready: environment-lint.yml
	cmp -s $< $@ || scripts/environment.sh $< $(@D)
	cp $< $@

$(BUILD)/build.ninja: $(ENVIRONMENT)
	rm -f $@
	$(CONFIGURE) -B $(BUILD)
	printf %s "$$SNUG_LLAMA" >$(BUILD)/llama-choice
# Another llama.cpp may bring another environment, so CMake must forget where it found the libraries.
ifneq ($(SNUG_LLAMA),$(KEPT_LLAMA))
.PHONY: $(BUILD)/build.ninja
CONFIGURE += --fresh
endif

install uninstall: export SNUG_PREFIX := $(call at_home,$(PREFIX))
install uninstall: export SNUG_USER_PATH := $(USER_PATH)

install: all
	scripts/install.sh $(BUILD) "$$SNUG_PREFIX" $(if $(ENVIRONMENT),$(DEPS_PREFIX))

uninstall:
	scripts/uninstall.sh "$$SNUG_PREFIX"

tests: $(BUILD)/build.ninja
	cmake --build $(BUILD) -j $(JOBS) --target all tests

# TESTS is a regular expression over names such as graph/replay.
test: tests
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure --no-tests=error -R '$(or $(TESTS),.)'

test-neon: $(BUILD)/build.ninja
	scripts/test-neon.sh $(BUILD) $(JOBS)

ZIG := build/zig-0.17.1
$(ZIG):
	python3 -m pip install --quiet --no-compile --only-binary :all: --upgrade --target $@.partial ziglang==$(@:build/zig-%=%)
	mv $@.partial $@

test-darwin: all $(ZIG)
	python3 scripts/test-darwin.py $(BUILD) $(ZIG)/ziglang $(JOBS)

sanitize: $(ENVIRONMENT)
	$(CONFIGURE) -B $(BUILD)/sanitize -DSNUG_SANITIZE=ON
	cmake --build $(BUILD)/sanitize -j $(JOBS) --target tests
	ctest --test-dir $(BUILD)/sanitize -j $(JOBS) --output-on-failure --no-tests=error -E '^real/|^cli/documented' -R '$(or $(TESTS),.)'

# SECONDS is for each parser; PARSERS narrows them to the names given.
fuzz: all
	cmake --build $(BUILD) -j $(JOBS) --target fuzz_seeds
	$(BUILD)/fuzz_seeds
	$(CONFIGURE) -B $(BUILD)/fuzz -DSNUG_FUZZ=ON -DCMAKE_C_COMPILER=clang -DCMAKE_BUILD_TYPE=Debug
	cmake --build $(BUILD)/fuzz -j $(JOBS) --target fuzz
	scripts/fuzz.sh $(BUILD) $(or $(SECONDS),60) $(PARSERS)

# BENCH holds flags for bench/speed.py, as in BENCH='--rows whole --tools ../llama.cpp/build/bin'.
bench: all
	cmake --build $(BUILD) -j $(JOBS) --target bench_products
	python3 bench/speed.py --snug $(BUILD)/snug --tools $(BUILD)/llama-tools $(BENCH)

gpu-kit: $(BUILD)/build.ninja
	cmake --build $(BUILD) -j $(JOBS) --target gpu_kit
	python3 bench/gpu_kit/pack.py $(BUILD)

# FILES narrows lint and format to the files named.
lint: all $(LINT_PREFIX)/.ready
	PATH="$(LINT_PREFIX)/bin:$$PATH" scripts/lint.sh $(BUILD) $(JOBS) $(FILES)

format: $(LINT_PREFIX)/.ready
	$(LINT_PREFIX)/bin/clang-format -i $(or $(FILES),$$(git ls-files -co --exclude-standard '*.c' '*.cpp' '*.h'))

demo: all
	$(BUILD)/snug fit HuggingFaceTB/SmolLM2-135M-Instruct --size 90MB -o $(BUILD)/small.gguf --force

clean:
	cmake --build $(BUILD) --target clean
