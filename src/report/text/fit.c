#include "base/size.h"
#include "report/baseline.h"
#include "report/file_table.h"
#include "report/grade_text.h"
#include "report/render.h"
#include "report/tensor_names.h"
#include "report/verdict.h"
#include "types/overflow.h"

#include "report/stored.h"

#include <math.h>

extern const text_renderer ledger_text;

static void add_kinds(text *out, const json_t *file) {
    const char *name, *type;
    json_t *kind, *count;
    text_printf(out, "\n%-22s %10s %6s  %s\n", "kind", "size", "bits", "types");
    json_object_foreach(result_get(file, "kinds"), name, kind) {
        double bytes = snug_result_number(kind, "bytes");
        text_add_printable(out, name, 22);
        text_printf(out, " %10s %6.2f ", size_describe((uint64_t)bytes).text,
                    8 * bytes / snug_result_number(kind, "weights"));
        json_object_foreach(result_get(kind, "types"), type, count) {
            text_add_between(out, " ", type, "");
            text_printf(out, " ×%.0f", json_number_value(count));
        }
        text_printf(out, "\n");
    }
}

static void add_overflows(text *out, const json_t *file, const char *prefix, const char *backend, bool exceeds) {
    const json_t *overflows = result_get(file, "overflows");
    json_t *names = json_array();
    for (size_t i = 0; i < json_array_size(overflows); i++) {
        const json_t *entry = json_array_get(overflows, i);
        if (word_is(entry, "backend", backend) && json_is_true(result_get(entry, "exceeds")) == exceeds)
            json_array_append(names, result_get(entry, "tensor"));
    }
    if (json_array_size(names)) {
        text_printf(out, "%s%s F16 on %s: ", prefix, exceeds ? "Overflows" : "On other text, may overflow", backend);
        text_add_tensor_names(out, names);
    }
    json_decref(names);
}

/* Each line starts with `prefix`, so that a dry run stays a valid recipe. */
static void add_exceptions(text *out, const json_t *file, const char *prefix) {
    /* A tensor is listed if it has the key, with this word if there is one. */
    static const struct {
        const char *key, *word, *lead;
    } kinds[] = {
        {"passed_over_by_line", NULL, "Never quantized, though a rule of the recipe takes them"},
        {"chosen_by", "safety", "Given a safe type, since nothing measures their effect"},
        {"chosen_by", "range", "Kept in BF16, since their activations could overflow other types on a GPU"},
        {"measured_directly", NULL, "Measured one at a time, since no gradient reaches them"},
        {"rounded_without_feedback", NULL, "Rounded again without error feedback, which had harmed them"},
        {"repriced", NULL, "Priced again, since they cost far more than was predicted"},
    };
    const json_t *tensors = result_get(file, "tensors");
    for (size_t k = 0; k < COUNT_OF(kinds); k++) {
        json_t *names = json_array();
        for (size_t i = 0; i < json_array_size(tensors); i++) {
            const json_t *tensor = json_array_get(tensors, i);
            if (kinds[k].word ? word_is(tensor, kinds[k].key, kinds[k].word) : !!result_get(tensor, kinds[k].key))
                json_array_append(names, result_get(tensor, "name"));
        }
        if (json_array_size(names)) {
            text_printf(out, "%s%s: ", prefix, kinds[k].lead);
            text_add_tensor_names(out, names);
        }
        json_decref(names);
    }
    for (int exceeds = 1; exceeds >= 0; exceeds--)
        for (backend_kind backend = 0; backend < BACKEND_COUNT; backend++)
            add_overflows(out, file, prefix, backend_kind_name(backend), exceeds);
    char lead[64];
    snprintf(lead, sizeof lead, "%sGradients stop at the op ", prefix);
    text_add_each(out, lead, result_get(file, "ops_without_gradients"), ", for which snug has no reverse rule.\n");
}

static void add_size(text *out, const json_t *file) {
    double bytes = snug_result_number(file, "output.bytes"), target = snug_result_number(file, "output.target_bytes");
    text_printf(out, "%s (%.0f bytes), %.2f bits per weight", size_describe((uint64_t)bytes).text, bytes,
                snug_result_number(file, "output.bits_per_weight"));
    if (!isnan(target))
        text_printf(out, ", %.2f%% of the target", 100 * bytes / target);
    text_printf(out, "\n");
}

static void add_proof(text *out, const json_t *result, const json_t *proof) {
    text_printf(out, "\nAgainst %s on %.0f positions, with %s activations (exposure: ", baseline_name(result),
                snug_result_number(proof, "positions"),
                word_is(result, "settings.activations", "float") ? "float" : "8-bit");
    text_add_printable(out, snug_result_string(proof, "exposure.label"), 0);
    text_printf(out, ")\n  mean KLD          %.5f", snug_result_number(proof, "kld.mean"));
    if (json_is_array(result_get(proof, "kld.ci95")))
        text_printf(out, "  (95%%: %.5f to %.5f)", snug_result_number(proof, "kld.ci95.0"),
                    snug_result_number(proof, "kld.ci95.1"));
    text_printf(out, "\n  99th percentile   %.5f\n  top-1 agreement   %.2f%%\n", snug_result_number(proof, "kld.p99"),
                100 * snug_result_number(proof, "top1"));
    if (result_get(proof, "routing_changed"))
        text_printf(out, "  routing changed   %.2f%% of the choices of experts\n",
                    100 * snug_result_number(proof, "routing_changed"));
    verdict_add_confirmation(out, "  ", 17, result_get(proof, "confirmed"));
}

static void add_speed(text *out, const json_t *file, const char *prefix) {
    const json_t *speed = result_get(file, "speed"), *here = result_get(speed, "this_machine");
    const json_t *shares = json_object_get(result_get(speed, "shares"), word_at(speed, "cpu"));
    if (!shares)
        return;
    /* A GPU reads the prompts, and its share of generation is not predicted. */
    bool has_gpu = isnan(snug_result_number(shares, "prompt"));
    text_printf(out, "%sPredicted rates %s", prefix, has_gpu ? "of the CPU's part, " : "on a CPU ");
    text_add_field(out, "with ", speed, "cpu", ", as shares of ");
    text_add_field(out, "", speed, "preset", "'s: ");
    if (!has_gpu)
        text_printf(out, "prompts %.2f, ", snug_result_number(shares, "prompt"));
    text_printf(out, "generation %.2f (%.2f on many cores)\n", snug_result_number(shares, "generation"),
                snug_result_number(shares, "memory_bound"));
    if (json_is_null(result_get(speed, "asked")) &&
        fmin(snug_result_number(shares, "prompt"), snug_result_number(shares, "generation")) < 0.8)
        text_printf(out, "%sFor a faster file that is less faithful, add --speed 0.9.\n", prefix);
    if (!here)
        return;
    text_printf(out, "%sOn this machine at -t %.0f, a native %s should generate %s %.1f tokens a second", prefix,
                snug_result_number(here, "threads"), result_get(file, "output.runtime") ? "ik_llama.cpp" : "llama.cpp",
                has_gpu ? "at most" : "about", snug_result_number(here, "generation"));
    if (!has_gpu)
        text_printf(out, ", and read about %.0f", snug_result_number(here, "prompt"));
    text_printf(out, ".\n");
}

static void add_dry_run(text *out, const json_t *file) {
    text_printf(out, "# ");
    add_size(out, file);
    if (!isnan(snug_result_number(file, "predicted_kld")))
        text_printf(out, "# Predicted KLD %.5f. Predictions rank choices well, but held-out KLD is usually higher.\n",
                    snug_result_number(file, "predicted_kld"));
    if (result_get(file, "output.runtime"))
        text_printf(out, "# The file would need ik_llama.cpp.\n");
    add_speed(out, file, "# ");
    add_exceptions(out, file, "# ");
    text_printf(out, "%s", snug_result_string(file, "recipe.recipe"));
}

static void add_file(text *out, const json_t *result, const json_t *file) {
    if (!result_get(file, "held_out")) {
        add_dry_run(out, file);
        return;
    }
    text_add_field(out, "Wrote ", file, "output.path", "");
    if (result_get(file, "output.parts"))
        text_printf(out, " (%zu parts)", json_array_size(result_get(file, "output.parts")));
    text_printf(out, ": ");
    add_size(out, file);
    if (result_get(file, "output.runtime"))
        text_printf(out, "It needs ik_llama.cpp: llama.cpp, Ollama and LM Studio do not load it.\n");
    add_speed(out, file, "");
    add_kinds(out, file);
    add_exceptions(out, file, "");
    add_proof(out, result, result_get(file, "held_out"));
    text_add_grade(out, result_get(file, "grade"));
}

static void add_verdict(text *out, const json_t *result) {
    text_printf(out, "\n");
    verdict_add_rule(out, result, "rule");
    verdict_add_checks(out, result_get(result, "checks"));
    text_printf(out, "%s, on rows that the search never saw\n", snug_result_string(result, "verdict"));
}

static void render(text *out, const json_t *result) {
    const json_t *others = result_get(result, "other_files");
    add_file(out, result, result);
    for (size_t i = 0; i < json_array_size(others); i++) {
        text_printf(out, "\n");
        add_file(out, result, json_array_get(others, i));
    }
    if (result_get(result, "experts.count") && result_get(result, "held_out"))
        text_printf(
            out, "\nCalibration reached %.0f of %.0f experts, with %.0f tokens at the median and %.0f at the least.\n",
            snug_result_number(result, "experts.count") - snug_result_number(result, "experts.unreached"),
            snug_result_number(result, "experts.count"), snug_result_number(result, "experts.median_tokens"),
            snug_result_number(result, "experts.least_tokens"));
    if (result_get(result, "verdict"))
        add_verdict(out, result);
    if (result_get(result, "ledger")) {
        double work = snug_result_number(result, "speed_trade.cpu_work_ratio");
        if (work < 0.995)
            text_printf(out,
                        "\nQuicker types save the CPU an estimated %.0f%% of its work, for %.0f%% more "
                        "predicted KLD.\n",
                        100 * (1 - work), 100 * (snug_result_number(result, "speed_trade.kld_ratio") - 1));
        text_printf(out, "\n");
        ledger_text(out, result_get(result, "ledger"));
    }
    if (result_get(result, "baseline_imatrix"))
        text_add_field(out, "\nWrote ", result, "baseline_imatrix.path", ", the importance matrix of the presets.\n");
    const json_t *card = result_get(result, "card");
    for (size_t i = 0; i < json_array_size(card); i++)
        text_add_field(out, i ? ", " : "\nWrote ", json_array_get(card, i), "path",
                       i + 1 < json_array_size(card) ? "" : ".\n");
    text_add_file_table(out, result);
}

const text_renderer fit_text = render;
