# The front door; CMake does the building. docs/contributing.md explains the targets.

BUILD ?= build
# A prefix that holds llama.cpp and the other libraries. Name your own to build against a CUDA or Metal llama.cpp.
DEPS_PREFIX ?= $(abspath build/env)
LINT_PREFIX ?= $(abspath build/lint)
PREFIX ?= /usr/local
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)

USER_PATH := $(PATH)
export PATH := $(DEPS_PREFIX)/bin:$(PATH)
ENVIRONMENT := $(if $(filter $(abspath build/env),$(DEPS_PREFIX)),$(DEPS_PREFIX)/.ready)
CONFIGURE := cmake -S . -G Ninja -DCMAKE_PREFIX_PATH=$(DEPS_PREFIX) --log-level=WARNING $(CMAKE_FLAGS)

.PHONY: all install uninstall test test-neon sanitize fuzz bench lint format demo clean

all: $(BUILD)/build.ninja
	cmake --build $(BUILD) -j $(JOBS)

$(abspath build/env)/.ready: environment.yml
	cmp -s $< $@ || scripts/environment.sh $< $(@D)
	cp $< $@

$(abspath build/lint)/.ready: environment-lint.yml
	cmp -s $< $@ || scripts/environment.sh $< $(@D)
	cp $< $@

$(BUILD)/build.ninja: $(ENVIRONMENT)
	$(CONFIGURE) -B $(BUILD)

# The shell does not expand the tilde of PREFIX=~/.local everywhere.
install uninstall: export SNUG_PREFIX := $(if $(filter ~/%,$(firstword $(PREFIX))),$(subst ~/,$(HOME)/,$(PREFIX)),$(PREFIX))
install uninstall: export SNUG_USER_PATH := $(USER_PATH)

install: all
	scripts/install.sh $(BUILD) "$$SNUG_PREFIX" $(if $(ENVIRONMENT),$(DEPS_PREFIX))

uninstall:
	scripts/uninstall.sh "$$SNUG_PREFIX"

# TESTS is a regular expression over names such as graph/replay.
test: all
	cmake --build $(BUILD) -j $(JOBS) --target tests
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure --no-tests=error -R '$(or $(TESTS),.)'

test-neon: $(ENVIRONMENT)
	scripts/test-neon.sh $(BUILD) $(DEPS_PREFIX) $(JOBS)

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
	python3 bench/speed.py --snug $(BUILD)/snug --tools $(DEPS_PREFIX)/bin $(BENCH)

# FILES narrows lint and format to the files named.
lint: all $(LINT_PREFIX)/.ready
	PATH="$(LINT_PREFIX)/bin:$$PATH" scripts/lint.sh $(BUILD) $(JOBS) $(FILES)

format: $(LINT_PREFIX)/.ready
	$(LINT_PREFIX)/bin/clang-format -i $(or $(FILES),$$(git ls-files -co --exclude-standard '*.c' '*.cpp' '*.h'))

demo: all
	$(BUILD)/snug fit HuggingFaceTB/SmolLM2-135M-Instruct --size 90MB -o $(BUILD)/small.gguf --force

clean:
	cmake --build $(BUILD) --target clean
