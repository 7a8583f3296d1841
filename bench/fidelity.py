"""Mean KLD of `snug fit` over that of llama-quantize's preset of the same size, judged by llama-perplexity.

--tools names a native build of llama.cpp without BLAS. Each fitted file also answers a question in llama-completion.
The default judge's text needs Debian's fortunes, fortunes-de, fortunes-es and dict-jargon. Neither side calibrates on
any of its sources. Baselines are kept in --work, and made again only if they are missing.
"""

import argparse
import gzip
import inspect
import json
import os
import shlex
import statistics
import struct
import tarfile
from pathlib import Path
from pydoc_data.topics import topics

from common import (
    Ran,
    as_gguf,
    baseline_calibration,
    interleave,
    json_lines,
    machine,
    parser,
    require_native_tools,
    run,
)

FORTUNES = Path("/usr/share/games/fortunes")
QUESTION = "What is the capital of France, and which river runs through it?"


def judge_text(options: argparse.Namespace) -> Path:
    """Literature, science, a lexicon, a manual, code, chat prompts, German and Spanish."""

    def fortunes(name: str) -> str:
        return (FORTUNES / name).read_text().replace("\n%\n", "\n\n")

    prompts = json_lines(options.corpora / "mt-bench/question.jsonl")
    sources = [
        fortunes("literature"),
        inspect.getsource(statistics)[20000:] + inspect.getsource(tarfile)[20000:],
        "\n\n".join(turn for row in prompts for turn in row["turns"]),
        " ".join(gzip.decompress(Path("/usr/share/dictd/jargon.dict.dz").read_bytes()).decode().split())[200000:],
        fortunes("de/zitate"),
        "\n".join(topics[name] for name in sorted(topics)),
        fortunes("science"),
        fortunes("es/ciencia.fortunes"),
    ]
    path: Path = options.work / "mixed.txt"
    path.write_text(interleave(sources, piece=1100, rounds=12))
    return path


def untied_copy(options: argparse.Namespace, checkpoint: Path) -> str:
    """The checkpoint with its embedding stored a second time, as a head of its own."""
    folder: Path = options.work / f"{checkpoint.name}-untied"
    folder.mkdir(parents=True, exist_ok=True)
    for file in checkpoint.glob("*.json"):
        (folder / file.name).write_bytes(file.read_bytes())
    config = json.loads((checkpoint / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"tie_word_embeddings": False}))
    stored = (checkpoint / "model.safetensors").read_bytes()
    (length,) = struct.unpack_from("<Q", stored)
    header, data = json.loads(stored[8 : 8 + length]), stored[8 + length :]
    embedding = header["model.embed_tokens.weight"]
    start, end = embedding["data_offsets"]
    header["lm_head.weight"] = embedding | {"data_offsets": [len(data), len(data) + end - start]}
    written = json.dumps(header).encode()
    written += b" " * (-len(written) % 8)
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(written)) + written + data + data[start:end])
    return str(folder)


class Bench:
    def __init__(self, options: argparse.Namespace, model: Path) -> None:
        self.options, self.model = options, model
        self.text: Path = options.judge or judge_text(options)

    def path(self, suffix: str) -> Path:
        return Path(self.options.work, f"{self.model.stem}{suffix}")

    def stock(self, tool: str, model: Path, *words: object) -> Ran:
        return run(self.options.tools / tool, "-m", model, "-c", 512, "-t", self.options.threads, *words)

    def baseline(self, preset: str) -> Path:
        """A preset may carry an embedding type, as in Q4_K_S+Q4_K."""
        matrix, path = self.path(".imatrix.gguf"), self.path(f"-{preset}.gguf")
        if not matrix.exists():
            rows = ["-f", baseline_calibration(self.options), "--chunks", 64, "--no-ppl", "-ofreq", 64]
            self.stock("llama-imatrix", self.model, *rows, "-o", matrix)
        if not path.exists():
            name, _, embedding = preset.partition("+")
            flags = ["--imatrix", matrix, *(["--token-embedding-type", embedding] if embedding else [])]
            run(self.options.tools / "llama-quantize", *flags, self.model, path, name, self.options.threads)
        return path

    def logits(self) -> Path:
        path = self.path(f".{self.text.stem}-{self.options.chunks}.kld")
        if not path.exists():
            flags = ["-f", self.text, "--chunks", self.options.chunks, "--kl-divergence-base", f"{path}.partial"]
            self.stock("llama-perplexity", self.model, *flags)
            os.rename(f"{path}.partial", path)
        return path

    def kld(self, file: Path) -> float:
        note = Path(f"{file}.{self.text.stem}-{self.options.chunks}.judged")
        if not note.exists() or note.stat().st_mtime < file.stat().st_mtime:
            flags = ["--kl-divergence-base", self.logits(), "--kl-divergence"]
            ran = self.stock("llama-perplexity", file, *flags)
            # On a busy machine the tool may exit before its logger has printed the summary.
            if "Mean    KLD:" not in ran.out + ran.err:
                ran = self.stock("llama-perplexity", file, *flags)
            note.write_text(str(ran.number("Mean    KLD:")))
        return float(note.read_text())

    def answer(self, file: Path) -> str:
        flags = ["--jinja", "--single-turn", "--no-display-prompt", "--temp", 0, "-n", 48, "-p", QUESTION]
        return " ".join(self.stock("llama-completion", file, *flags).out.replace("|", "/").split())

    def fit(self, preset: str) -> Path:
        """Its result is kept beside it."""
        extra = shlex.split(self.options.fit)
        path = self.path("-".join(["-snug", preset, *(Path(word).name.lstrip("-") for word in extra)]) + ".gguf")
        if self.options.keep_fits and path.exists():
            return path
        flags = ["--like", self.baseline(preset), "--work", self.options.work / "fit", "-t", self.options.threads]
        ran = run(self.options.snug, "fit", self.model, *flags, *extra, "-o", path, "--force", "--json")
        path.with_suffix(".json").write_text(ran.out)
        return path


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument(
        "models", nargs="*", default=["HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-4.0-350m"]
    )
    flags.add_argument("--untied", type=Path, help="a checkpoint folder, of which an untied copy is measured too")
    flags.add_argument("--presets", default="IQ4_XS,Q4_K_M")
    flags.add_argument("--judge", type=Path, help="other text for the judge")
    flags.add_argument("--chunks", type=int, default=16, help="rows of 512 tokens that the judge reads")
    flags.add_argument("--fit", default="", help="more flags for snug fit")
    flags.add_argument("--keep-fits", action="store_true", help="judge the files of an earlier run again")
    flags.add_argument("--baselines-only", action="store_true")
    options = flags.parse_args()
    require_native_tools(options)

    print(f"{machine()}\n\n| model | size of | MB | preset | snug | ratio | snug's answer |\n" + "|---" * 7 + "|")
    for source in options.models + ([untied_copy(options, options.untied)] if options.untied else []):
        bench = Bench(options, as_gguf(options, source))
        for preset in options.presets.split(","):
            baseline = bench.baseline(preset)
            theirs = bench.kld(baseline)
            cells = [bench.model.stem, preset, f"{baseline.stat().st_size / 1e6:.1f}", f"{theirs:.4f}"]
            if not options.baselines_only:
                fitted = bench.fit(preset)
                ours = bench.kld(fitted)
                cells += [f"{ours:.4f}", f"{ours / theirs:.2f}", bench.answer(fitted)]
            print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
