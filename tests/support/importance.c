#include "importance.h"

#include "base/random.h"

#include <math.h>

void stock_imatrix(fixture *test, const char *model, const char *output, int chunks, uint64_t seed, const char *flags) {
    char words[2048] = {0};
    for (size_t i = 0; i + 1 < sizeof words; i++)
        words[i] = (char)(i % 6 == 5 ? ' ' : 'a' + random_below(&seed, 26));
    write_string("text.txt", words);
    run_ok(test,
           "llama-imatrix -m %s -f text.txt -o %s -c 64 -b 64 --chunks %d -t 1 --no-ppl -fa off -ctk f32 -ctv f32 %s",
           model, output, chunks, flags);
}

imatrix_difference compare_imatrices(fixture *test, const char *path, const char *other_path) {
    imatrix ours, theirs;
    assert_ok(test, imatrix_open(test->context, path, 0, &ours));
    assert_ok(test, imatrix_open(test->context, other_path, 0, &theirs));
    imatrix_difference worst = {0};
    for (size_t i = 0; i < MIN(ours.count, theirs.count); i++) {
        const imatrix_entry *a = &ours.entries[i], *b = &theirs.entries[i];
        assert_string_equal(a->name, b->name);
        assert_int_equal(a->columns * a->matrices, b->columns * b->matrices);
        for (int64_t j = 0; j < a->columns * a->matrices; j++) {
            if (a->means[j] != b->means[j])
                worst.mean = fmax(worst.mean, fabs((double)a->means[j] - b->means[j]) / b->means[j]);
            worst.tokens = fmax(worst.tokens, fabs(a->counts[j / a->columns] - b->counts[j / b->columns]));
        }
    }
    assert_int_equal(ours.count, theirs.count);
    imatrix_free(&ours);
    imatrix_free(&theirs);
    return worst;
}
