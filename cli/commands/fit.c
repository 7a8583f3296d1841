#include "serving_flags.h"
#include "shared_flags.h"

#define AT(member) offsetof(snug_fit_options, member)

static const flag FLAGS[] = {
    {"MODEL", NULL, FLAG_STRING, AT(model), "a GGUF, a folder of safetensors, or a name on the hub"},
    {"-o --output", "PATH", FLAG_STRING, AT(output), "a file or a folder (default: MODEL-snug-PRESET.gguf)"},
    {"--effort", "LEVEL", FLAG_STRING, AT(effort),
     "fast, default or max: 8k, 32k or 64k tokens; max also corrects for earlier errors"},
    {"--activations", "KIND", FLAG_STRING, AT(activations),
     "q8 if the file will run on a CPU (the default); float, which is nearer to a GPU"},
    HEADING("Target (one at most, or a machine: see --ram below; default: this machine)"),
    {"--size", "SIZE", FLAG_STRING, AT(sizes), "the most that the file may take: 3.5GiB; 3GB,4GB makes two files"},
    {"--bpw", "BITS", FLAG_STRING, AT(bits_per_weight), "the same in bits per weight; 3,4,5 makes three files"},
    {"--like", "LIST", FLAG_STRING, AT(like), "the sizes of these presets or GGUFs, as in IQ4_XS,Q4_K_M,Q6_K"},
    {"--max-kld", "X", FLAG_REAL, AT(max_kld), "the smallest file whose mean KLD is at most X"},
    {"--rule", "RULE", FLAG_STRING, AT(rule), "the smallest file that passes this rule"},
    HEADING("A release"),
    {"--baseline", NULL, FLAG_SWITCH, AT(baseline),
     "also score llama-quantize's presets of those sizes, with an imatrix"},
    {"--card", NULL, FLAG_SWITCH, AT(card), "add the result, a model card, a plot and a page to the folder of -o"},
    {"--repo", "OWNER/NAME", FLAG_STRING, AT(repository),
     "where it will lie on the hub, for the card's links and commands"},
    HEADING("Types"),
    {"--types", "LIST", FLAG_STRING, AT(types), "use only these, as in q4_k,q6_k,q8_0"},
    {"--recipe", "FILE", FLAG_STRING, AT(recipe), "regex=type rules that pin their tensors"},
    {"--dry-run", NULL, FLAG_SWITCH, AT(dry_run), "stop once the types are chosen, and print the recipe"},
    CALIBRATION_FLAGS(snug_fit_options, "by --effort"),
    {"--imatrix", "FILE", FLAG_STRING, AT(imatrix), "use this in place of calibration: quick, and less faithful"},
    HEADING("Proof"),
    {"--held-out", "FILE", FLAG_STRINGS, AT(held_out), "text for the proof; may repeat (default: built in)"},
    {"--held-out-tokens", "N", FLAG_COUNT, AT(held_out_tokens), "its tokens (default: 8k)"},
    HEADING("Large models"),
    {"--split-max-size", "SIZE", FLAG_SIZE, AT(split_max_size), "write a larger file in parts of at most this size"},
    {"--checkpoint-every", "SECONDS", FLAG_REAL, AT(calibration.checkpoint_seconds),
     "save calibration this often (default: 45, or less often if slow)"},
    HEADING("The machine to fit"),
    {0},
};

COMMAND(fit_command, snug_fit, snug_fit_options, .name = "fit",
        .summary = "make the most faithful GGUF that fits a size or a machine",
        .example = "snug fit HuggingFaceTB/SmolLM2-135M-Instruct --size 90MB -o small.gguf",
        .more_flags = SERVING_FLAGS_BUT_DEVICE, .more_offset = AT(serving), .splits = true,
        .words_offset = AT(arguments));
