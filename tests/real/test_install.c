/* What `make install` leaves works without the checkout. It may download the libraries, hence this folder. */
#include "base/file.h"
#include "support/ranks.h"
#include "support/tiny_model.h"

#include <string.h>

#define ALONE "env -i HOME=\"$PWD\" PATH=\"$PWD/a prefix/bin:/usr/bin:/bin\" "

static void install(fixture *test) {
    /* Only an environment that `make` created gets a twin. */
    run_ok(
        test,
        "found=$(sed -n 's/^CMAKE_PREFIX_PATH:[A-Z]*=//p' '%2$s/CMakeCache.txt') own=\n"
        "for made in '%1$s'/build/env{,-without-llama}; do [ ! \"$made\" -ef \"$found\" ] || own=$made; done\n"
        "unset XDG_CACHE_HOME; SNUG_USER_PATH=${PATH#*:*:} '%1$s/scripts/install.sh' '%2$s' \"$PWD/a prefix\" \"$own\"",
        SOURCE_FOLDER, BUILD_FOLDER);
}

static void nothing_leads_back_to_the_checkout(fixture *test) {
    const char *loaded = run_ok(test, ALONE "ldd 'a prefix/bin/snug' | sed \"s|$PWD||\"").out;
    assert_contains(loaded, "libsnug.so.0 => /a prefix/");
    assert_contains(loaded, "libllama");
    assert_null(strstr(loaded, "not found"));
    assert_null(strstr(loaded, SOURCE_FOLDER));
}

static void ranks_find_their_module(fixture *test) {
    if (!file_exists(BUILD_FOLDER "/libsnug-mpi.so"))
        return;
    assert_null(strstr(run_ok(test, ALONE "ldd 'a prefix/lib/libsnug-mpi.so' | sed \"s|$PWD||\"").out, SOURCE_FOLDER));
    assert_contains(
        run_ok(test, "PATH=\"$PWD/a prefix/lib/snug/env/bin:$PATH\" " MPIEXEC "2 'a prefix/bin/snug' --version").out,
        "llama.cpp");
}

static void the_example_links_and_runs(fixture *test) {
    tiny_model_write(test, "tiny.gguf", (tiny_model_options){.layers = 1, .width = 64});
    run_ok(test, "mv 'a prefix' plain && ln -s plain 'a prefix' && "
                 "cc -Wall -Werror plain/share/doc/snug/examples/shrink.c "
                 "$(PKG_CONFIG_PATH=$PWD/plain/lib/pkgconfig pkg-config --cflags --libs snug) -o shrink");
    assert_contains(run_ok(test, ALONE "./shrink tiny.gguf 90kB small.gguf 512").out, " bytes, mean KLD 0.");
    assert_contains(run_ok(test, ALONE "snug inspect small.gguf").out, "blk.0.attn_q.weight");
    assert_refused(run(test, ALONE "./shrink absent.gguf 90kB other.gguf"), "absent.gguf");
}

static void an_install_stands_alone_and_can_be_removed(void **state) {
    fixture *test = *state;
    run_ok(test, "mkdir -p 'a prefix/bin' && echo mine > 'a prefix/bin/llama-server'");
    install(test);
    install(test);
    nothing_leads_back_to_the_checkout(test);
    ranks_find_their_module(test);
    run_ok(test, "cd 'a prefix/share' && test -s man/man1/snug.1 -a -s bash-completion/completions/snug -a "
                 "-s zsh/site-functions/_snug -a -s fish/vendor_completions.d/snug.fish -a -s doc/snug/LICENSE");
    the_example_links_and_runs(test);
    run_ok(test, "make -s -C '%s' uninstall PREFIX=\"$PWD/a prefix\"", SOURCE_FOLDER);
    assert_string_equal(run_ok(test, "find plain ! -type d; cat plain/bin/llama-server").out,
                        "plain/bin/llama-server\nmine\n");
}

static void the_conda_recipe_has_the_same_versions(void **state) {
    fixture *test = *state;
    const char *recipe = run_ok(test, "cat '%s/packaging/conda/recipe.yaml'", SOURCE_FOLDER).out;
    assert_contains(recipe, pool_format(&test->memory, "\n  version: %s\n", snug_version()));
    for (const char *const *name = (const char *const[]){"llama.cpp", "onednn", NULL}; *name; name++) {
        const char *version = run_ok(test, "sed -n 's/^  - %s=//p' '%s/environment.yml' | cut -d= -f1 | tr -d '\\n'",
                                     *name, SOURCE_FOLDER)
                                  .out;
        assert_contains(recipe, pool_format(&test->memory, "- %s %s.*", *name, version));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(an_install_stands_alone_and_can_be_removed),
        TEST(the_conda_recipe_has_the_same_versions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
