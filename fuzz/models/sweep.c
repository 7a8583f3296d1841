/* `fuzz_models [ARCHITECTURE [KEY...]]`: damages each key and tensor of the tiny models in turn, or only the keys
 * named, and gives each such model to the commands that load one. It lists the deaths, which `snug` would have reported
 * as a crash: each is a case for engine/screening.c, or a fault in snug. */
#include "format/model_file.h"
#include "support/damage.h"
#include "support/short_text.h"
#include "support/tiny_model.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_SECONDS = 3, MOST_KILOBYTES = 1 << 20 };
typedef enum { INSPECT, PANEL, LEDGER, COMPARE, ENGINE, BENCH, FIT, STEP_COUNT } step;

static const char *const STEP_NAMES[] = {"inspect",          "panel build", "ledger", "compare",
                                         "compare --engine", "bench",       "fit"};
static const char *const DAMAGED = "damaged.gguf", *const TEXT = "text.txt";

typedef struct {
    fixture *test;
    snug_strings words;
    const char *architecture;
    step *under_way; /* shared with the child */
    int models, deaths;
} sweep;

static snug_result *run_step(snug_context *context, step which) {
    snug_strings model = {&DAMAGED, 1}, prose = {&TEXT, 1};
    snug_serving serving = {.context_length = {true, 32}, .micro_batch = 16, .devices = "none"};
    switch (which) {
    case INSPECT:
        return snug_inspect(context, &(snug_inspect_options){DAMAGED, false});
    case PANEL:
        return snug_panel_build(context, &(snug_panel_build_options){DAMAGED, prose, .output = "panel.json"});
    case LEDGER:
        return snug_ledger(context, &(snug_ledger_options){DAMAGED, .serving = serving});
    case BENCH:
        return snug_bench(context, &(snug_bench_options){model, .generate = 2, .serving = serving});
    case FIT:
        return snug_fit(context, &(snug_fit_options){
                                     DAMAGED, "out.gguf", .bits_per_weight = "16", .types = "q8_0", .effort = "fast",
                                     .calibration = {prose, .tokens = 16, .row_length = 16}, .dry_run = true});
    default:
        return snug_compare(context, &(snug_compare_options){DAMAGED,
                                                             model,
                                                             {.text = prose, .row_length = 16, .tokens = 16},
                                                             {.engine = which == ENGINE},
                                                             .rows_output = NULL});
    }
}

/* How many of them gave a result. */
static int run_steps(sweep *state) {
    snug_context *context = state->test->context;
    int results = 0;
    for (; *state->under_way < STEP_COUNT; ++*state->under_way) {
        snug_result *result = run_step(context, *state->under_way);
        free(result ? snug_result_text(result) : NULL);
        results += result != NULL;
        snug_result_free(result);
    }
    return results;
}

/* A fork inherits the loaded libraries and their tables, which take longer to set up than the commands take to run. */
static const char *run_steps_apart(sweep *state) {
    fflush(stdout);
    pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CPU, &(struct rlimit){MOST_SECONDS, MOST_SECONDS + 1});
        setrlimit(RLIMIT_DATA, &(struct rlimit){UINT64_C(4096) * MOST_KILOBYTES, RLIM_INFINITY});
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        for (int number = 1; number < SIGSYS; number++)
            signal(number, SIG_DFL);
        run_steps(state);
        _exit(0);
    }
    int status = 0;
    struct rusage used;
    assert_int_equal(wait4(child, &status, 0, &used), child);
    return WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : used.ru_maxrss > MOST_KILOBYTES ? "Greedy" : NULL;
}

static void try_damage(sweep *state, damage change) {
    damage_model(state->test, "whole.gguf", DAMAGED, change);
    state->models++;
    for (*state->under_way = INSPECT; *state->under_way < STEP_COUNT; ++*state->under_way) {
        const char *death = run_steps_apart(state);
        if (!death)
            continue;
        printf("%s: %s in %s, with {\"%s\", %d, %.10g, %d, \"%s\"}\n", state->architecture, death,
               STEP_NAMES[MIN(*state->under_way, FIT)], change.name, change.kind, change.value, change.length,
               change.word ? change.word : "");
        state->deaths++;
    }
}

static void damage_key(sweep *state, const char *key, const model_entry *entry) {
    static const char *const WORDS[] = {"", "none", "llama", "bert", "t5", "rwkv", "plamo2", "gemma4", "yarn"};
    double value = model_entry_number(entry, 0, 2), last = model_entry_number(entry, entry ? entry->count - 1 : 0, 2);
    const double counts[] = {0, 1, value + 1, 2 * value, 1 << 24, UINT32_MAX, floor(value / 2)}, reals[] = {0, -1, NAN};
    enum gguf_type type = entry ? entry->type : GGUF_TYPE_UINT32;
    if (entry)
        try_damage(state, (damage){.name = key, .kind = REMOVE});
    if (entry && entry->is_array) {
        for (size_t i = 0; i < COUNT_OF(counts) && type != GGUF_TYPE_STRING; i++)
            try_damage(state, (damage){key, SET_LIST, counts[i], (int)entry->count, NULL});
        try_damage(state, (damage){key, SET_LIST, last, 1, NULL});
    } else if (type == GGUF_TYPE_STRING) {
        for (size_t i = 0; i < COUNT_OF(WORDS); i++)
            try_damage(state, (damage){key, SET_WORD, .word = WORDS[i]});
    } else if (type == GGUF_TYPE_FLOAT32) {
        for (size_t i = 0; i < COUNT_OF(reals); i++)
            try_damage(state, (damage){key, SET_REAL, .value = reals[i]});
    } else {
        for (size_t i = 0; i < COUNT_OF(counts) - (value < 4); i++)
            if (!entry || counts[i] != value)
                try_damage(state, (damage){key, SET_COUNT, .value = counts[i]});
    }
}

static void damage_tensor(sweep *state, const model_tensor *tensor) {
    const char *name = tensor->name;
    int last = tensor->dimensions - 1;
    try_damage(state, (damage){.name = name, .kind = REMOVE});
    try_damage(state, (damage){name, SET_EXTENT, (double)tensor->shape[last] + 1, last, NULL});
    try_damage(state, (damage){name, SET_EXTENT, 2, MIN(last + 1, 3), NULL});
    try_damage(state, (damage){name, SET_TYPE, .value = tensor->shape[0] % 32 ? GGML_TYPE_BF16 : GGML_TYPE_Q8_0});
    try_damage(state, (damage){name, SET_WEIGHTS, .value = NAN});
}

static bool is_first_of_its_kind(const model_file *model, const model_tensor *tensor) {
    for (const model_tensor *earlier = model->tensors; earlier < tensor; earlier++)
        if (strcmp(model_tensor_role(earlier->name).kind, model_tensor_role(tensor->name).kind) == 0)
            return false;
    return true;
}

static void sweep_architecture(sweep *state, bool with_tokenizer) {
    fixture *test = state->test;
    tiny_model_write(test, "whole.gguf", (tiny_model_options){state->architecture, .width = 64});
    run_ok(test, "cp whole.gguf %s", DAMAGED);
    *state->under_way = INSPECT;
    assert_int_equal(run_steps(state), STEP_COUNT);
    model_file model;
    assert_ok(test, model_open(test->context, "whole.gguf", MODEL_HEADER_ONLY, &model));
    for (size_t i = 1; i < state->words.count; i++)
        damage_key(state, state->words.items[i], model_find_entry(&model, state->words.items[i]));
    for (size_t i = 0; state->words.count < 2 && i < model.entry_count; i++)
        if (with_tokenizer || strncmp(model.entries[i].key, state->architecture, strlen(state->architecture)) == 0)
            damage_key(state, model.entries[i].key, &model.entries[i]);
    for (size_t i = 0; state->words.count < 2 && i < model.tensor_count; i++)
        if (is_first_of_its_kind(&model, &model.tensors[i]))
            damage_tensor(state, &model.tensors[i]);
    model_close(&model);
}

int main(int count, char **words) {
    void *test = NULL;
    step *shared = mmap(NULL, sizeof(step), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED || fixture_setup(&test) != 0)
        return 2;
    sweep state = {test, {(const char **)words + 1, count - 1}, .under_way = shared};
    snug_configure(state.test->context, &(snug_settings){.threads = 2, .force = true});
    setenv("GGML_NO_BACKTRACE", "1", 1);
    write_string(TEXT, "A ferry left the harbour at dawn <s>, and was back — 2 hours before the tide had turned.");
    for (size_t i = 0; (state.architecture = TINY_ARCHITECTURES[i]); i++)
        if (count < 2 || strcmp(words[1], state.architecture) == 0)
            sweep_architecture(&state, i == 0);
    printf("%d damaged models, %d deaths\n", state.models, state.deaths);
    fixture_teardown(&test);
    return state.deaths > 0;
}
