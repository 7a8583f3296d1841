/* Rotary positions and their scaling. transformers 4 spells them rope_theta and rope_scaling; 5, rope_parameters. */
#include "convert/architecture.h"

#include <string.h>

static const char ORIGINAL_LENGTH[] = "original_max_position_embeddings", PART[] = "partial_rotary_factor";

/* Llama 3.1 slows long waves by `factor`, keeps short ones, and blends by turns per original context in between. */
static void scale_as_llama3(config_reader *rope, model_writer *writer, architecture *model, double base,
                            int64_t original_length) {
    config_refuse_if(rope, !(model->family->traits & TAKES_ROPE_FACTORS), "the rope scaling llama3 in the architecture",
                     model->name);
    double factor = config_real(rope, "factor", CONFIG_REQUIRED);
    double low = config_real(rope, "low_freq_factor", 1), high = config_real(rope, "high_freq_factor", 4);
    float *factors = POOL_ARRAY(&writer->memory, float, model->sizes[N_HEAD_WIDTH] / 2);
    rope->ok = rope->ok && factors;
    for (int64_t i = 0; rope->ok && i < model->sizes[N_HEAD_WIDTH] / 2; i++) {
        double turns =
            (double)original_length * pow(base, -2.0 * (double)i / (double)model->sizes[N_HEAD_WIDTH]) / (2 * M_PI);
        double kept = turns <= low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
        factors[i] = (float)(1 / (kept + (1 - kept) / factor));
    }
    model->rope_factors = factors;
}

static double yarn_magnitude(double factor, double weight) {
    return 1 + 0.1 * weight * log(factor);
}

/* YaRN (Peng and others, 2023). llama.cpp applies the paper's magnitude itself, so the file holds any ratio to it. */
static void scale_as_yarn(config_reader *rope, model_writer *writer, const architecture *model,
                          int64_t original_length) {
    double factor = config_real(rope, "factor", (double)model->sizes[N_CONTEXT] / (double)original_length);
    config_refuse_if(rope,
                     factor < 1 || config_real(rope, "beta_fast", 32) != 32 || config_real(rope, "beta_slow", 1) != 1 ||
                         !(config_flag(rope, "truncate", true) || model->family->traits & TAKES_UNTRUNCATED_YARN),
                     "YaRN and an unusual", "factor, beta_fast, beta_slow or truncate");
    double usual = yarn_magnitude(factor, 1), magnitude = usual;
    double weight = json_number_value(config_value(rope, "mscale"));
    double weight_of_all = json_number_value(config_value(rope, "mscale_all_dim"));
    if (weight != 0 && weight_of_all != 0)
        magnitude = yarn_magnitude(factor, weight) / yarn_magnitude(factor, weight_of_all);
    magnitude = config_real(rope, "attention_factor", magnitude);
    if (model->family->traits & TAKES_YARN_MULTIPLIER && weight_of_all > 0 && weight_of_all < 1e6) {
        architecture_set_real(writer, model, "rope.scaling.yarn_log_multiplier", weight_of_all);
        usual /= yarn_magnitude(factor, weight_of_all);
    }
    model_set_string(writer, architecture_key(writer, model, "rope.scaling.type"), "yarn");
    architecture_set_real(writer, model, "rope.scaling.factor", factor);
    architecture_set_count(writer, model, "rope.scaling.original_context_length", original_length);
    if (magnitude != usual)
        architecture_set_real(writer, model, "rope.scaling.attn_factor", magnitude / usual);
}

/* Only the fastest waves turn. llama.cpp has no key for that, so the others are slowed to a standstill. */
static void scale_as_proportional(config_reader *rope, model_writer *writer, architecture *model, double part) {
    config_refuse_if(rope, !(model->family->traits & TAKES_ROPE_FACTORS), "the rope scaling", "proportional");
    int64_t waves = model->sizes[N_HEAD_WIDTH] / 2;
    float *factors = POOL_ARRAY(&writer->memory, float, waves), factor = (float)config_real(rope, "factor", 1);
    rope->ok = rope->ok && factors;
    for (int64_t i = 0; rope->ok && i < waves; i++)
        factors[i] = (double)(i + 1) <= part * (double)waves ? factor : 1e30F;
    model->rope_factors = factors;
}

static void rotate_part(config_reader *rope, model_writer *writer, const architecture *model, double part) {
    int64_t rotated = (int64_t)(fmin(part, 1) * (double)model->sizes[N_HEAD_WIDTH]);
    config_refuse_if(rope, !(model->family->traits & ROTATES_PART) || part > 1 || !rotated || rotated % 2, "this",
                     PART);
    architecture_set_count(writer, model, "rope.dimension_count", rotated);
}

/* Returns the parameters of the other layers. */
static const json_t *read_sliding_rope(config_reader *config, model_writer *writer, const architecture *model,
                                       const json_t *by_type) {
    config_reader sliding = {config->context, json_object_get(by_type, "sliding_attention"), true};
    const char *type = config_string(&sliding, "rope_type", "default");
    config_refuse_if(config, strcmp(type, "default") != 0 || config_real(&sliding, PART, 1) != 1,
                     "scaled or partial rope in its sliding layers", NULL);
    architecture_set_real(writer, model, "rope.freq_base_swa",
                          config_real(&sliding, "rope_theta", config_real(config, "rope_local_base_freq", 1e4)));
    config->ok = config->ok && sliding.ok;
    const json_t *full = json_object_get(by_type, "full_attention");
    return full || sliding.object ? full : by_type;
}

void rope_read(config_reader *config, model_writer *writer, architecture *model) {
    config_reader newer = {config->context, config_value(config, "rope_parameters"), true};
    if (model->family->traits & SLIDING_LAYERS_HAVE_OWN_ROPE)
        newer.object = read_sliding_rope(config, writer, model, newer.object);
    /* Model cards tell users to add rope_scaling by hand, so it wins where both are present. */
    const json_t *older = config_value(config, "rope_scaling");
    config_reader *rope = &(config_reader){config->context, older ? older : newer.object, true};
    config_refuse_if(rope, rope->object && (!json_is_object(rope->object) || config_value(rope, "full_attention")),
                     "rope parameters of another form than one flat object", NULL);
    double part = config_real(rope, PART, config_real(&newer, PART, config_real(config, PART, 1)));
    double base =
        config_real(rope, "rope_theta", config_real(&newer, "rope_theta", config_real(config, "rope_theta", 1e4)));
    architecture_set_real(writer, model, "rope.freq_base", base);
    int64_t original_length = config_count(
        config, ORIGINAL_LENGTH, config_count(rope, ORIGINAL_LENGTH, model->sizes[N_CONTEXT], INT32_MAX), INT32_MAX);
    const char *type = config_string(rope, "rope_type", config_string(rope, "type", "default"));
    if (part != 1 && strcmp(type, "proportional") != 0)
        rotate_part(rope, writer, model, part);
    if (strcmp(type, "proportional") == 0) {
        scale_as_proportional(rope, writer, model, part);
    } else if (strcmp(type, "llama3") == 0) {
        scale_as_llama3(rope, writer, model, base, original_length);
    } else if (strcmp(type, "yarn") == 0) {
        scale_as_yarn(rope, writer, model, original_length);
    } else if (strcmp(type, "linear") == 0) {
        model_set_string(writer, architecture_key(writer, model, "rope.scaling.type"), "linear");
        architecture_set_real(writer, model, "rope.scaling.factor", config_real(rope, "factor", CONFIG_REQUIRED));
    } else {
        /* Dynamic scaling changes nothing within max_position_embeddings. */
        config_refuse_if(rope, strcmp(type, "default") != 0 && strcmp(type, "dynamic") != 0, "the rope scaling", type);
    }
    config->ok = config->ok && rope->ok && newer.ok;
}
