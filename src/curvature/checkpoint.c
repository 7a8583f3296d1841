/* The file holds the place, the activations' checksums, a word for each site, the sums as they lie in memory, and a
 * seal. */
#include "curvature/checkpoint.h"

#include "base/seal.h"
#include "base/team.h"

#include <string.h>

/* Any other word is the offset of the site's sums. */
enum { SITE_FINISHED, SITE_NOT_BEGUN };
enum { MOST_PARTS = INPUT_PARTS + FIXED_MOMENTS + 4 + SITE_MAX_WEIGHTS, CHUNK_BYTES = 4 << 20 };

typedef struct {
    replay_place place;
    activation_checksums activations;
} checkpoint_head;

/* All that site_sums_add changes. Each is a plain sum over the rows. */
static int list_parts(const site_sums *sums, summed_part *parts) {
    const tap_site *site = sums->site;
    const site_moments *all = &sums->moments;
    input_list_parts(&sums->input, parts);
    int count = INPUT_PARTS;
    parts[count++] = (summed_part){sums->input.scales, sums->input.slots * sizeof(float), TEAM_FLOAT};
    for (int i = 0; i < FIXED_MOMENTS + site->weight_count; i++) {
        const moment *sum = site_moment(all, i);
        parts[count++] = (summed_part){sum->values, moment_floats(sum) * site->matrices * sizeof(float), TEAM_FLOAT};
    }
    parts[count++] = (summed_part){sums->weight_sums, site->matrices * sizeof(double), TEAM_DOUBLE};
    parts[count++] = (summed_part){sums->weight_squares, site->matrices * sizeof(double), TEAM_DOUBLE};
    parts[count++] = (summed_part){
        sums->lookups, site->use == USE_LOOKUP ? site->weights[0]->shape[1] * sizeof(int32_t) : 0, TEAM_INT32};
    return count;
}

bool site_sums_join(site_sums *sums, int owner) {
    snug_context *context = sums->memory.context;
    /* The peaks lie among the totals, but must not be added. */
    uint32_t peaks[TOTAL_COUNT - PEAK_INPUT];
    memcpy(peaks, sums->moments.tokens.values + PEAK_INPUT, sizeof peaks);
    bool ok = team_sum(context, TEAM_PEAK, peaks, sizeof peaks, owner);
    summed_part parts[MOST_PARTS];
    ok = ok && parts_join(context, parts, list_parts(sums, parts), owner);
    memcpy(sums->moments.tokens.values + PEAK_INPUT, peaks, sizeof peaks);
    return ok;
}

static uint64_t word_offset(int site) {
    return sizeof(checkpoint_head) + site * sizeof(uint64_t);
}

static uint64_t saved_word(const curvature_checkpoint *self, int site) {
    uint64_t word = 0;
    memcpy(&word, self->saved.bytes + word_offset(site), sizeof word);
    return word;
}

bool curvature_checkpoint_check(snug_context *context, const char *path, int64_t rows, bool *is_whole) {
    pool memory = {.context = context};
    checkpoint_head head;
    const char *folder = file_parent(&memory, path);
    bool ok = folder && seal_check(context, path, is_whole);
    *is_whole = ok && *is_whole && file_peek(path, &head, sizeof head) == sizeof head;
    ok = ok && (!*is_whole || activations_check(context, folder, rows, &head.place, &head.activations, is_whole));
    pool_free(&memory);
    return ok;
}

bool curvature_checkpoint_open(snug_context *context, curvature_checkpoint *self, replay_place *place) {
    *place = (replay_place){0};
    if (file_exists(self->path) && !file_map(context, self->path, &self->saved))
        return false;
    bool usable = self->saved.size >= word_offset(self->site_count);
    for (int i = 0; usable && i < self->site_count; i++)
        usable = !self->wanted[i] || saved_word(self, i) != SITE_FINISHED;
    if (usable)
        memcpy(place, self->saved.bytes, sizeof *place);
    else
        curvature_checkpoint_close(self);
    return true;
}

bool curvature_checkpoint_restore(snug_context *context, curvature_checkpoint *self, int site) {
    uint64_t offset = self->saved.bytes ? saved_word(self, site) : SITE_NOT_BEGUN;
    summed_part parts[MOST_PARTS];
    int count = offset == SITE_NOT_BEGUN ? 0 : list_parts(&self->sums[site], parts);
    for (int i = 0; i < count; offset += parts[i++].size) {
        if (offset > self->saved.size || parts[i].size > self->saved.size - offset)
            return fail(context, "%s is damaged; remove it", self->path);
        for (uint64_t done = 0; done < parts[i].size; done += CHUNK_BYTES) {
            uint64_t step = MIN(CHUNK_BYTES, parts[i].size - done);
            memcpy((char *)parts[i].bytes + done, self->saved.bytes + offset + done, step);
            file_release_pages(self->saved.bytes, self->saved.size);
        }
    }
    return true;
}

static bool write_site(const curvature_checkpoint *self, int site, output_file *file) {
    const site_sums *sums = &self->sums[site];
    uint64_t word = !self->wanted[site] ? SITE_FINISHED : sums->site ? file->size : SITE_NOT_BEGUN;
    summed_part parts[MOST_PARTS];
    int count = word > SITE_NOT_BEGUN ? list_parts(sums, parts) : 0;
    bool ok = output_write_at(file, word_offset(site), &word, sizeof word);
    for (int i = 0; ok && i < count; i++)
        ok = output_write(file, parts[i].bytes, parts[i].size);
    return ok;
}

bool curvature_checkpoint_save(snug_context *context, curvature_checkpoint *self, const replay_place *place) {
    curvature_checkpoint_close(self);
    /* The checksums go on from those of the last checkpoint, if there is one. */
    checkpoint_head head = {0};
    file_peek(self->path, &head, sizeof head);
    head.place = *place;
    output_file file;
    const char *folder = output_open(context, self->path, &file) ? file_parent(&file.memory, self->path) : NULL;
    bool ok = folder && activations_sum(context, folder, self->rows, place, &head.activations) &&
              output_write(&file, &head, sizeof head) && output_resize(&file, word_offset(self->site_count));
    for (int i = 0; ok && i < self->site_count; i++)
        ok = write_site(self, i, &file);
    ok = ok && seal_append(&file) && output_commit(&file);
    output_close(&file);
    return ok;
}

void curvature_checkpoint_close(curvature_checkpoint *self) {
    file_unmap(&self->saved);
    self->saved = (mapped_file){0};
}
