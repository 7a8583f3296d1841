#include "report/claims.h"

#include <math.h>
#include <string.h>

/* Sizes within this share of each other count as the same. */
static const double SAME_SIZE = 0.02;

double measurement_kld(const measurement *item) {
    return snug_result_number(item->statistics, "kld.infinite") > 0 ? INFINITY
                                                                    : snug_result_number(item->statistics, "kld.mean");
}

/* A figure that libllama contradicts proves nothing. */
static bool is_sound(const measurement *item) {
    double kld = measurement_kld(item);
    return kld > 0 && isfinite(kld) && item->file->bytes > 0 &&
           !json_is_false(result_get(item->statistics, "confirmed.agrees"));
}

const measurement *rival_of_same_size(const trial *scored, const measurement *ours) {
    const measurement *nearest = NULL;
    double least = SAME_SIZE;
    for (const measurement *item = scored->items; is_sound(ours) && item < scored->items + scored->count; item++) {
        double distance = fabs(ours->file->bytes / item->file->bytes - 1);
        if (item->file->ours || !is_sound(item) || !(distance <= SAME_SIZE))
            continue;
        if (*item->file->preset && word_is(ours->file->fit, "output.like", item->file->preset))
            return item;
        if (distance <= least) {
            least = distance;
            nearest = item;
        }
    }
    return nearest;
}

/* The items come in order of size. */
static saving saving_against(const trial *scored, const measurement *rival) {
    for (const measurement *item = scored->items; !rival->file->ours && is_sound(rival) && item < rival; item++) {
        double share = 1 - item->file->bytes / rival->file->bytes;
        if (item->file->ours && is_sound(item) && share > SAME_SIZE && measurement_kld(item) <= measurement_kld(rival))
            return (saving){item, rival, share};
    }
    return (saving){0};
}

saving trial_saving(const trial *scored) {
    saving best = {0};
    for (const measurement *rival = scored->items; rival < scored->items + scored->count; rival++) {
        saving found = saving_against(scored, rival);
        if (found.ours && strstr(rival->file->name, "Q4_K_M"))
            return found;
        best = found.share > best.share ? found : best;
    }
    return best;
}

kld_ratios trial_ratios(const trial *scored) {
    kld_ratios ratios = {0, INFINITY, 0, true};
    for (const measurement *item = scored->items; item < scored->items + scored->count; item++) {
        const measurement *rival = item->file->ours ? rival_of_same_size(scored, item) : NULL;
        if (!rival)
            continue;
        double ratio = measurement_kld(item) / measurement_kld(rival);
        ratios = (kld_ratios){ratios.pairs + 1, fmin(ratios.least, ratio), fmax(ratios.most, ratio),
                              ratios.are_presets && *rival->file->preset};
    }
    return ratios;
}
