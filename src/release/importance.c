#include "release/importance.h"

#include "base/size.h"
#include "base/team.h"
#include "imatrix/collect.h"

#include <string.h>

const char *importance_dataset(const curvature_provider *provider) {
    return provider->settings.text.count ? "PRIVATE" : "snug's calibration text";
}

bool importance_find(curvature_provider *provider) {
    snug_context *context = provider->memory.context;
    if (!provider->row_count || !team_leads(context))
        return true;
    imatrix *matrix = &provider->importance;
    int64_t tokens = 0, longest = longest_of_rows(provider->rows, provider->row_count);
    for (size_t i = 0; i < provider->row_count; i++)
        tokens += provider->rows[i].length;
    *matrix = (imatrix){{.context = context},
                        provider->model->paths[0],
                        .chunk_count = divide_up(tokens, MAX(longest, 1)),
                        .chunk_size = longest};
    const char *dataset = importance_dataset(provider);
    imatrix_setback setback = {0};
    return imatrix_add_dataset(matrix, dataset, strlen(dataset)) &&
           imatrix_collect(provider->model, provider->rows, provider->row_count, false, matrix, &setback) &&
           (!setback.cause || fail(context, "%s", setback.cause));
}
