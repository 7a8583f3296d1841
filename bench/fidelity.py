"""Mean KLD of `snug fit` over that of llama-quantize's preset of the same size, judged by llama-perplexity.

--tools names a native build of llama.cpp without BLAS. Each fitted file also answers a question in llama-completion.
The default judge's text needs Debian's fortunes, fortunes-de, fortunes-es and dict-jargon. Neither side calibrates on
any of its sources. Baselines are kept in --work, and made again only if they are missing.

With --ik-tools, the presets, the judge and the answers are ik_llama.cpp's, and snug fits with --runtime ik. --bits then
adds rows that set such a file against snug's standard file of the same size. That file counts by the lower of
its KLDs in the two runtimes, since ik_llama.cpp runs some standard types badly. --tools still makes the imatrix.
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
from dataclasses import dataclass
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


@dataclass
class Reading:
    """What the judge reads. It scores the second half of each row."""

    text: Path
    row_length: int
    rows: int

    @property
    def name(self) -> str:
        return f"{self.text.stem}-{self.rows}x{self.row_length}"


def lexicon() -> str:
    return " ".join(gzip.decompress(Path("/usr/share/dictd/jargon.dict.dz").read_bytes()).decode().split())[200000:]


def manual() -> str:
    return "\n".join(topics[name] for name in sorted(topics))


def judge_text(options: argparse.Namespace) -> Path:
    """Literature, science, a lexicon, a manual, code, chat prompts, German and Spanish."""

    def fortunes(name: str) -> str:
        return (FORTUNES / name).read_text().replace("\n%\n", "\n\n")

    prompts = json_lines(options.corpora / "mt-bench/question.jsonl")
    sources = [
        fortunes("literature"),
        inspect.getsource(statistics)[20000:] + inspect.getsource(tarfile)[20000:],
        "\n\n".join(turn for row in prompts for turn in row["turns"]),
        lexicon(),
        fortunes("de/zitate"),
        manual(),
        fortunes("science"),
        fortunes("es/ciencia.fortunes"),
    ]
    path: Path = options.work / "mixed.txt"
    path.write_text(interleave(sources, piece=1100, rounds=12))
    return path


def add_reading_flags(flags: argparse.ArgumentParser) -> None:
    flags.add_argument("--judge", type=Path, help="other text for the judge")
    flags.add_argument("--chunks", type=int, default=16, help="rows of 512 tokens that the judge reads")


def usual_reading(options: argparse.Namespace) -> Reading:
    return Reading(options.judge or judge_text(options), 512, options.chunks)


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
    flavour = ""  # in the names of files that differ between runtimes

    def __init__(self, options: argparse.Namespace, model: Path, reading: Reading) -> None:
        self.options, self.model, self.reading = options, model, reading

    def path(self, suffix: str) -> Path:
        return Path(self.options.work, f"{self.model.stem}{self.flavour}{suffix}")

    def program(self, tool: str) -> Path:
        return Path(self.options.tools, tool)

    def stock(self, tool: str, model: Path, *words: object, context: int = 512) -> Ran:
        return run(self.program(tool), "-m", model, "-c", context, "-t", self.options.threads, *words)

    def matrix(self) -> Path:
        path = self.path(".imatrix.gguf")
        if not path.exists():
            rows = ["-f", baseline_calibration(self.options), "--chunks", 64, "--no-ppl", "-ofreq", 64]
            self.stock("llama-imatrix", self.model, *rows, "-o", path)
        return path

    def baseline(self, preset: str) -> Path:
        """A preset may carry an embedding type, as in Q4_K_S+Q4_K."""
        path = self.path(f"-{preset}.gguf")
        if not path.exists():
            name, _, embedding = preset.partition("+")
            flags = ["--imatrix", self.matrix(), *(["--token-embedding-type", embedding] if embedding else [])]
            run(self.program("llama-quantize"), *flags, self.model, path, name, self.options.threads)
        return path

    def judge(self, file: Path, *words: object) -> Ran:
        return self.stock("llama-perplexity", file, *words, context=self.reading.row_length)

    def logits(self) -> Path:
        path = self.path(f".{self.reading.name}.kld")
        if not path.exists():
            flags = ["-f", self.reading.text, "--chunks", self.reading.rows, "--kl-divergence-base", f"{path}.partial"]
            self.judge(self.model, *flags)
            os.rename(f"{path}.partial", path)
        return path

    def kld(self, file: Path) -> float:
        note = Path(f"{file}.{self.reading.name}{self.flavour}.judged")
        if not note.exists() or note.stat().st_mtime < file.stat().st_mtime:
            flags = ["--kl-divergence-base", self.logits(), "--kl-divergence"]
            ran = self.judge(file, *flags)
            # On a busy machine the tool may exit before its logger has printed the summary.
            if "Mean    KLD:" not in ran.out + ran.err:
                ran = self.judge(file, *flags)
            note.write_text(str(ran.number("Mean    KLD:")))
        return float(note.read_text())

    def answer(self, file: Path) -> str:
        flags = ["--jinja", "--single-turn", "--no-display-prompt", "--temp", 0, "-n", 48, "-p", QUESTION]
        return " ".join(self.stock("llama-completion", file, *flags).out.replace("|", "/").split())

    def fit(self, label: str, *target: object) -> Path:
        """Its result is kept beside it."""
        extra = shlex.split(self.options.fit)
        path = self.path("-".join(["-snug", label, *(Path(word).name.lstrip("-") for word in extra)]) + ".gguf")
        if self.options.keep_fits and path.exists():
            return path
        flags = [*target, "--work", self.options.work / "fit", "-t", self.options.threads]
        ran = run(self.options.snug, "fit", self.model, *flags, *extra, "-o", path, "--force", "--json")
        path.with_suffix(".json").write_text(ran.out)
        return path

    def print_row(self, label: str, rival: Path, theirs: float) -> None:
        cells = [self.model.stem, label, f"{rival.stat().st_size / 1e6:.1f}", f"{theirs:.4f}"]
        if not self.options.baselines_only:
            fitted = self.fit(label.replace(" ", "-"), "--like", rival)
            ours = self.kld(fitted)
            cells += [f"{ours:.4f}", f"{ours / theirs:.2f}", self.answer(fitted)]
        print("| " + " | ".join(cells) + " |", flush=True)


class IkBench(Bench):
    flavour = "-ik"

    def program(self, tool: str) -> Path:
        return Path(self.options.ik_tools, tool)

    def stock(self, tool: str, model: Path, *words: object, context: int = 512) -> Ran:
        return super().stock(tool, model, *words, "--log-disable", context=context)

    def matrix(self) -> Path:
        path = self.path(".imatrix.dat")
        if not path.exists():
            stock = Bench(self.options, self.model, self.reading)
            run(self.options.snug, "imatrix", "convert", stock.matrix(), "-o", path)
        return path

    def fit(self, label: str, *target: object) -> Path:
        return super().fit(label, *target, "--runtime", "ik", "--runtime-tools", self.options.ik_tools)

    def answer(self, file: Path) -> str:
        """The fit has asked llama-cli, and has had llama-perplexity confirm its own figure."""
        result = json.loads(file.with_suffix(".json").read_text())
        said = " / ".join(each["candidate"]["text"] for each in result["grade"]["answers"]).replace("|", "/")
        confirmed = result["held_out"]["confirmed"]
        return f"{' '.join(said.split())} (ik over replay: {confirmed['engine_kld'] / confirmed['replay_kld']:.3f})"


def add_fit_flags(flags: argparse.ArgumentParser) -> None:
    flags.add_argument("--fit", default="", help="more flags for snug fit")
    flags.add_argument("--keep-fits", action="store_true", help="judge the files of an earlier run again")


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument(
        "models", nargs="*", default=["HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-4.0-350m"]
    )
    flags.add_argument("--untied", type=Path, help="a checkpoint folder, of which an untied copy is measured too")
    flags.add_argument("--presets", default="IQ4_XS,Q4_K_M")
    flags.add_argument("--ik-tools", type=Path, help="folder of ik_llama.cpp's tools")
    flags.add_argument("--bits", default="", help="with --ik-tools: bits per weight of snug's standard files")
    add_reading_flags(flags)
    add_fit_flags(flags)
    flags.add_argument("--baselines-only", action="store_true")
    options = flags.parse_args()
    if options.bits and not options.ik_tools:
        flags.error("--bits needs --ik-tools")
    require_native_tools(options)

    print(f"{machine()}\n\n| model | size of | MB | rival | snug | ratio | snug's answer |\n" + "|---" * 7 + "|")
    for source in options.models + ([untied_copy(options, options.untied)] if options.untied else []):
        model, reading = as_gguf(options, source), usual_reading(options)
        bench = (IkBench if options.ik_tools else Bench)(options, model, reading)
        for preset in filter(None, options.presets.split(",")):
            baseline = bench.baseline(preset)
            bench.print_row(preset, baseline, bench.kld(baseline))
        stock = Bench(options, model, reading)
        for bits in filter(None, options.bits.split(",")):
            standard = stock.fit(f"{bits}bpw", "--bpw", bits)
            bench.print_row(f"{bits} bits", standard, min(bench.kld(standard), stock.kld(standard)))


if __name__ == "__main__":
    main()
