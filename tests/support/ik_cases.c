#include "ik_cases.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static FILE *open_case(fixture *test, const char *name, const char *ending) {
    FILE *file = fopen(shared_path(test, pool_format(&test->memory, "cases/ik-types/%s.%s", name, ending)), "rbe");
    assert_non_null(file);
    return file;
}

static void *read_case(fixture *test, const char *name, const char *ending, size_t size) {
    FILE *file = open_case(test, name, ending);
    void *bytes = pool_alloc(&test->memory, size + 1, 1);
    assert_int_equal(fread(bytes, 1, size + 1, file), size);
    fclose(file);
    return bytes;
}

ik_cases ik_cases_read(fixture *test) {
    size_t floats = sizeof(float) * IK_CASE_ROWS * IK_CASE_COLUMNS;
    ik_cases cases = {.source = read_case(test, "source", "f32", floats)};
    FILE *list = open_case(test, "types", "tsv");
    char line[128];
    assert_non_null(fgets(line, sizeof line, list));
    while (cases.count < IK_CASE_COUNT && fgets(line, sizeof line, list)) {
        ik_case *item = &cases.items[cases.count++];
        item->error = strtod(strrchr(line, '\t'), NULL);
        line[strcspn(line, "\t")] = 0;
        assert_ok(test, tensor_type_parse(test->context, line, &item->type));
        item->bytes = read_case(test, line, "bin", IK_CASE_ROWS * tensor_type_row_bytes(&item->type, IK_CASE_COLUMNS));
        item->values = read_case(test, line, "f32", floats);
    }
    fclose(list);
    assert_int_equal(cases.count, IK_CASE_COUNT);
    return cases;
}
