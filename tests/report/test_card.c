/* What a card claims and advises, from results with chosen figures. */
#include "base/result.h"
#include "support/support.h"

#include <string.h>

typedef struct {
    const char *name; /* a preset's makes it a baseline; NULL ends the list */
    double gigabytes, kld;
} figures;

static json_t *account_of(fixture *test, figures file) {
    json_t *proof = json_pack("{s:{s:f}, s:f, s:i}", "kld", "mean", file.kld, "top1", 0.9, "positions", 100);
    json_t *described = json_pack("{s:s, s:f}", "sha256", file.name, "bytes", file.gigabytes * 1e9);
    if (strstr(file.name, ".gguf")) {
        json_object_set_new(described, "path", json_string(file.name));
        return json_pack("{s:o, s:o, s:{s:i, s:f}}", "output", described, "held_out", proof, "serving", "context", 8192,
                         "memory_bytes", (file.gigabytes + 1) * 1e9);
    }
    json_object_update_new(described,
                           json_pack("{s:s, s:s, s:o}", "preset", file.name, "name",
                                     pool_format(&test->memory, "Model-8B-%s.gguf", file.name), "held_out", proof));
    return described;
}

static const char *card_of(fixture *test, const figures *files) {
    json_t *result = account_of(test, *files);
    json_object_update_new(
        result, json_pack("{s:s, s:[], s:[], s:[]}", "schema", "snug.fit/1", "inputs", "other_files", "baselines"));
    while ((++files)->name)
        json_array_append_new(json_object_get(result, strstr(files->name, ".gguf") ? "other_files" : "baselines"),
                              account_of(test, *files));
    assert_int_equal(json_dump_file(result, "fit.json", 0), 0);
    json_decref(result);
    return run_ok(test, "snug report fit.json -o card.md --force && cat card.md").out;
}

static void opens_with_a_saving_that_a_real_file_makes(void **state) {
    const char *card = card_of(*state, (figures[]){{"Model-8B-snug-IQ3_S.gguf", 3, 0.2},
                                                   {"Model-8B-snug-IQ4_XS.gguf", 4, 0.04},
                                                   {"Model-8B-snug-Q4_K_M.gguf", 5, 0.02},
                                                   {"Model-8B-snug-Q8_0.gguf", 8.5, 0.001},
                                                   {"IQ4_XS", 4, 0.064},
                                                   {"Q4_K_M", 5.02, 0.05},
                                                   {"Q6_K", 7, 0.021},
                                                   {0}});
    assert_contains(card, "\n\n**Q4_K_M's fidelity in 20% fewer bytes.** Model-8B-snug-IQ4_XS.gguf has");
    assert_contains(card, "37% to 60% less KLD than presets of the same size.");
    assert_contains(
        card,
        "With 6 GB, take **snug-IQ4_XS**. With 8 GB, take **snug-Q4_K_M**. With 12 GB or more, take **snug-Q8_0**.");
    assert_contains(card, "[Model-8B-snug-Q4_K_M.gguf](./Model-8B-snug-Q4_K_M.gguf) | 5.00 GB | 5.59 GiB | 0.0200 | "
                          "90.0% | Q4_K_M: 0.0500 |");
    assert_contains(card, "\necho 'FROM ./Model-8B-snug-Q4_K_M.gguf' > Modelfile\n");
    assert_contains(card, "<details><summary>Model-8B-snug-Q8_0.gguf</summary>\n\n| Kind of tensor");
}

static void claims_nothing_that_the_figures_do_not_show(void **state) {
    const char *card =
        card_of(*state, (figures[]){{"a.gguf", 4, 0.06}, {"b.gguf", 5, 0.055}, {"Q4_K_M", 5, 0.05}, {0}});
    assert_contains(card, "The KLD is 1.10 times that of a preset of the same size.");
    assert_null(strstr(card, "fewer bytes"));
    card = card_of(*state, (figures[]){{"a.gguf", 3, 0.2}, {"Q4_K_M", 5, 0.05}, {0}});
    assert_null(strstr(card, "same size"));
}

static void labels_keep_what_differs(void **state) {
    const char *card =
        card_of(*state, (figures[]){{"Some-Long-Model-Name-8B-Instruct-2507-snug-4bpw.gguf", 4, 0.06},
                                    {"Some-Long-Model-Name-8B-Instruct-2507-snug-5bpw.gguf", 5, 0.03},
                                    {"Another-Publishers-Long-Name-For-It-8B-Instruct-UD-Q4_K_XL.gguf", 6, 0.02},
                                    {"x.gguf", 7, 0.01},
                                    {0}});
    assert_contains(card, "\n| 4bpw |");
    assert_contains(card, "\n| 5bpw |");
    assert_contains(card, "\n| …Name-For-It-8B-Instruct-UD-Q4_K_XL |");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(opens_with_a_saving_that_a_real_file_makes),
        TEST(claims_nothing_that_the_figures_do_not_show),
        TEST(labels_keep_what_differs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
