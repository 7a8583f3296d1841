#include "convert/config.h"

#include <float.h>
#include <inttypes.h>

const json_t *config_value(const config_reader *config, const char *key) {
    const json_t *value = json_object_get(config->object, key);
    return json_is_null(value) ? NULL : value;
}

int64_t config_count(config_reader *config, const char *key, int64_t absent, int64_t most) {
    const json_t *value = config_value(config, key);
    if (!value && absent != CONFIG_REQUIRED)
        return absent;
    double number = json_is_number(value) ? json_number_value(value) : -1;
    if (number >= (absent != 0) && number <= (double)most && number == floor(number))
        return (int64_t)number;
    config->ok =
        fail(config->context, "config.json needs %s, a whole number from %d to %" PRId64, key, absent != 0, most);
    return 1;
}

double config_real(config_reader *config, const char *key, double absent) {
    const json_t *value = config_value(config, key);
    double number = value ? json_number_value(value) : absent;
    if (number >= FLT_MIN && number <= FLT_MAX)
        return number;
    config->ok = fail(config->context, "config.json needs %s, a number above 0", key);
    return 1;
}

bool config_flag(config_reader *config, const char *key, bool absent) {
    const json_t *value = config_value(config, key);
    if (value && !json_is_boolean(value))
        config->ok = fail(config->context, "in config.json, %s must be true or false", key);
    return value ? json_is_true(value) : absent;
}

const char *config_string(config_reader *config, const char *key, const char *absent) {
    const json_t *value = config_value(config, key);
    if (value && !json_is_string(value))
        config->ok = fail(config->context, "in config.json, %s must be a string", key);
    return json_is_string(value) ? json_string_value(value) : absent;
}

void config_refuse_if(config_reader *config, bool refused, const char *what, const char *value) {
    if (refused)
        config->ok =
            fail(config->context, "llama.cpp would not compute what transformers does for a model with %s%s%.80s", what,
                 value ? " " : "", value ? value : "");
}

void config_defer_if(config_reader *config, bool deferred, const char *what, const char *value) {
    if (!deferred || !config->ok)
        return;
    config->is_foreign = true;
    config->ok = fail(config->context, "%s %.80s, which snug does not convert itself", what, value);
}
