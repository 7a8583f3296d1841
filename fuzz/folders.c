/* Parsers of several files at once. Where the files are text, the input is a JSON object of them. */
#include "harness.h"

#include "convert/conversion.h"
#include "convert/tokenizer/sentencepiece.h"
#include "curvature/checkpoint.h"
#include "work/journal.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Without `content` there is no such file. */
static void write_value(pool *memory, const char *name, const json_t *content) {
    const char *path = pool_format(memory, "checkpoint.d/%s", name), *bytes = value_as_text(memory, content);
    if (content)
        write_file(path, bytes, strlen(bytes));
    else
        unlink(path);
}

/* The weights stay as seeds.c wrote them, a file for each seed, and the index chooses among them. */
static void read_checkpoint(const input *in) {
    json_t *files = json_loads(in->bytes, 0, NULL);
    if (!files)
        return;
    for (int i = 0; i < CHECKPOINT_FILE_COUNT; i++)
        write_value(in->memory, CHECKPOINT_FILE_NAMES[i], json_object_get(files, CHECKPOINT_FILE_NAMES[i]));
    const json_t *adapter = json_object_get(files, CHECKPOINT_FILE_NAMES[CHECKPOINT_ADAPTER_CONFIG]);
    conversion_input where = {.folder = adapter ? "adapter.d" : "checkpoint.d",
                              .base = adapter ? "checkpoint.d" : NULL};
    write_value(in->memory, "../adapter.d/adapter_config.json", adapter);
    write_value(in->memory, CHECKPOINT_INDEX, json_object_get(files, CHECKPOINT_INDEX));
    /* Filling a vocabulary of millions takes a second, and finds nothing new. */
    double vocabulary = snug_result_number(json_object_get(files, "config.json"), "vocab_size");
    json_decref(files);
    if (vocabulary > 4096 && vocabulary < 1e7)
        return;
    conversion job;
    if (conversion_open(in->context, where, "name", &job) && !job.foreign_cause)
        conversion_write(&job, "converted.gguf");
    conversion_close(&job);
}

static void read_sentencepiece(const input *in) {
    sentencepiece_parse(in->memory, (const uint8_t *)in->bytes, in->size, &(sentencepiece_model){0});
}

/* The input is a list of results. */
static void read_results(const input *in) {
    const char *paths[] = {"0.json", "1.json", "2.json"}, *outputs[] = {"a.html", "a.md", "a.svg"};
    json_t *results = json_loads(in->bytes, 0, NULL);
    snug_strings given = {paths, MIN(json_array_size(results), COUNT_OF(paths))};
    for (size_t i = 0; i < given.count; i++) {
        const char *bytes = value_as_text(in->memory, json_array_get(results, i));
        write_file(paths[i], bytes, strlen(bytes));
    }
    json_decref(results);
    /* A plot is refused for most kinds of result, and then nothing is written. */
    if (given.count) {
        snug_result_free(snug_report(in->context, &(snug_report_options){given, {outputs, COUNT_OF(outputs)}, NULL}));
        snug_result *verified = snug_verify(in->context, given);
        free(verified ? snug_result_text(verified) : NULL);
        snug_result_free(verified);
    }
}

static void read_journal(const input *in) {
    journal finished;
    char record[8];
    const digest purpose = {"purpose"};
    /* The journal itself says where it lies. */
    if (!journal_open(in->context, "work.d", &purpose, &finished))
        abort();
    const char *path = pool_format(in->memory, "%s", finished.file.partial_path);
    journal_close(&finished, true);
    write_file(path, in->bytes, in->size);
    if (journal_open(in->context, "work.d", &purpose, &finished))
        journal_recall(&finished, journal_key_of("a"), record,
                       MIN(journal_size_of(&finished, journal_key_of("a")), sizeof record));
    journal_close(&finished, true);
}

static void read_calibration_checkpoint(const input *in) {
    const tap_site site = {.weights = {&(model_tensor){.name = "a.weight", .dimensions = 2, .shape = {4, 4, 1, 1}}},
                           .weight_count = 1,
                           .matrices = 1};
    site_sums sums = {0};
    curvature_checkpoint saved = {.path = in->path, .site_count = 1, .wanted = &(bool){true}, .sums = &sums};
    if (curvature_checkpoint_open(in->context, &saved, &(replay_place){0}) &&
        site_sums_start(in->context, input_shape(&site, 4, KEPT_ROWS), 4, &sums))
        curvature_checkpoint_restore(in->context, &saved, 0);
    curvature_checkpoint_close(&saved);
    pool_free(&sums.memory);
}

/* The one input stands for each file of a work folder in turn. */
static void read_work_folder(const input *in) {
    read_journal(in);
    read_calibration_checkpoint(in);
    curvature_file_read(in->memory, "work.d", 0, "input", 0, 4, &(curvature_side){0});
}

const harness FOLDER_HARNESSES[] = {
    {"checkpoint", read_checkpoint, "input.json"},
    {"sentencepiece", read_sentencepiece, "tokenizer.model"},
    {"results", read_results, "input.json"},
    {"work_folder", read_work_folder, "work.d/site-00000.gguf"},
    {0},
};
