/* snug's presets against those of the linked llama-quantize, to the byte. */
#include "release/preset_file.h"
#include "support/tiny_model.h"

#include <stdlib.h>
#include <string.h>

enum { MOST = 4 };

/* `names` ends with NULL. */
static void assert_same_bytes(fixture *test, const char *source, const char *matrix_path, const char *const *names) {
    model_file model;
    imatrix matrix;
    assert_ok(test, model_open(test->context, source, MODEL_WITH_DATA, &model) &&
                        imatrix_open(test->context, matrix_path, 0, &matrix) && imatrix_match_model(&matrix, &model));
    imatrix_record record = imatrix_record_of(&matrix, matrix_path);
    preset_file plans[MOST];
    output_file files[MOST];
    const preset_file *plan_list[MOST];
    output_file *file_list[MOST];
    size_t count = 0;
    for (; names[count]; count++) {
        plan_list[count] = &plans[count];
        file_list[count] = &files[count];
        assert_ok(test, preset_file_plan(&test->memory, &model, preset_named(names[count]), record, &plans[count]) &&
                            output_open(test->context, names[count], &files[count]));
        assert_null(preset_file_obstacle(&plans[count], &matrix));
    }
    assert_ok(test, preset_files_write(plan_list, file_list, count, &matrix, record));
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(files[i].size, plans[i].bytes);
        run_ok(test, "llama-quantize --allow-requantize --imatrix %s %s stock.gguf %s 1 && cmp stock.gguf %s",
               matrix_path, source, names[i], files[i].partial_path);
        output_close(&files[i]);
    }
    imatrix_free(&matrix);
    model_close(&model);
}

static void write_model(fixture *test, tiny_model_options options, const char *matrix_path) {
    tiny_model_write(test, "m.gguf", options);
    run_ok(test, "snug imatrix make m.gguf --tokens 64 --row-length 32 -o %s", matrix_path);
}

static void a_dense_model_in_parts(void **state) {
    write_model(*state, (tiny_model_options){.layers = 1, .untied = true, .type = GGML_TYPE_BF16}, "i.gguf");
    run_ok(*state, "llama-gguf-split --split-max-tensors 8 m.gguf part");
    assert_same_bytes(*state, "part-00001-of-00002.gguf", "i.gguf",
                      (const char *[]){"Q2_K_S", "q4_k", "Q4_K_S", "Q6_K", NULL});
}

/* K types do not fit its rows. */
static void experts_whose_types_fall_back(void **state) {
    write_model(*state, (tiny_model_options){.architecture = "granitemoe", .width = 96, .experts = 8}, "i.gguf");
    assert_same_bytes(*state, "m.gguf", "i.gguf", (const char *[]){"IQ4_XS", "Q4_K_M", "MXFP4_MOE", NULL});
}

/* Only with a matrix does Q4_0 give the first of eight layers Q4_1. */
static void a_quantized_source_and_an_older_matrix(void **state) {
    write_model(*state, (tiny_model_options){.layers = 8, .width = 64, .type = GGML_TYPE_Q8_0}, "i.dat");
    assert_same_bytes(*state, "m.gguf", "i.dat", (const char *[]){"Q4_0", "Q8_0", "F16", NULL});
}

static void a_type_that_needs_a_missing_entry_is_an_obstacle(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.layers = 1});
    model_file model;
    preset_file low, usual;
    imatrix empty = {.memory = {.context = test->context}};
    imatrix_record record = {.file = "i.gguf"};
    assert_ok(test, model_open(test->context, "m.gguf", MODEL_WITH_DATA, &model) &&
                        preset_file_plan(&test->memory, &model, preset_named("IQ2_XXS"), record, &low) &&
                        preset_file_plan(&test->memory, &model, preset_named("Q4_K_M"), record, &usual) &&
                        imatrix_add(&empty, "other.weight", 1, 1) && imatrix_index(&empty));
    assert_contains(preset_file_obstacle(&low, &empty)->name, "blk.0.");
    assert_null(preset_file_obstacle(&usual, &empty));
    imatrix_free(&empty);
    model_close(&model);
}

static void every_name_has_the_number_that_llama_quantize_lists(void **state) {
    fixture *test = *state;
    const char *listed =
        run_ok(test, "(llama-quantize --help || true) | awk '$2 == \"or\" { print $1, $3 }' | tr -d :").out;
    int count = 0;
    for (char *at = (char *)listed; *at; count++) {
        long number = strtol(at, &at, 10);
        size_t length = strcspn(++at, "\n");
        const preset *known = preset_named(pool_string(&test->memory, at, length));
        assert_non_null(known);
        assert_int_equal(known->file_type, number);
        at += length + 1;
    }
    assert_true(count > 30);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_dense_model_in_parts),
        TEST(experts_whose_types_fall_back),
        TEST(a_quantized_source_and_an_older_matrix),
        TEST(a_type_that_needs_a_missing_entry_is_an_obstacle),
        TEST(every_name_has_the_number_that_llama_quantize_lists),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
