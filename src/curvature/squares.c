/* What a calibration keeps for an importance matrix. */
#include "curvature/provider.h"
#include "curvature/sharing.h"

#include <string.h>

static bool read_squares(pool *memory, const char *folder, const tap_site *site, float *out) {
    int64_t floats = site->matrices * site->weights[0]->shape[0];
    const float *totals = curvature_totals(memory, folder, site->index, site->matrices);
    curvature_side squares;
    if (!totals || !curvature_file_read(memory, folder, site->index, "squares", 0, floats, &squares))
        return false;
    for (int64_t matrix = 0; matrix < site->matrices; matrix++)
        out[matrix] = totals[matrix * TOTAL_COUNT + TOTAL_TOKENS];
    memcpy(out + site->matrices, squares.diagonal, floats * sizeof *out);
    return true;
}

const float *curvature_squares(pool *memory, const curvature_provider *provider, const tap_site *site) {
    const model_curvature *curvature = &provider->curvature;
    int64_t floats = site->matrices * (1 + site->weights[0]->shape[0]);
    const int *owners = site_owners(memory, curvature, replay_site_count(provider->run));
    float *values = owners ? POOL_ARRAY(memory, float, floats) : NULL;
    int owner = values ? MAX(owners[site->index], 0) : 0;
    bool ok = values &&
              (!team_takes(memory->context, owner) || read_squares(memory, curvature->folder, site, values)) &&
              team_pass(memory->context, owner, 0, values, floats * sizeof *values);
    return ok ? values : NULL;
}
