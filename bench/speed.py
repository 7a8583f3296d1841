"""snug's time beside that of llama.cpp's tools, in one run and taking turns. Each figure is the best of --repeats.

The rows: `whole` is fit against llama-imatrix, llama-quantize and two runs of llama-perplexity; `calibration` is its
rate against this machine's peak matrix product; `rounding` is fit to the preset's own types against llama-quantize;
`threads` is fit on two threads against one, and `ranks` on two ranks of one thread; `experts` is compare against
llama-perplexity on a mixture of experts. `release` is one fit of six files with their baselines and a card, against
llama-imatrix, six runs of llama-quantize and seven of llama-perplexity.
"""

import argparse
import os
import shlex
import shutil
from collections.abc import Callable
from pathlib import Path

import common
import compare

ROW_LENGTH = 512
SHORTEST_PROOF = 128
ROWS = ("whole", "release", "calibration", "rounding", "threads", "ranks", "experts")


def show(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def parts(seconds: dict[str, float]) -> str:
    each = ", ".join(f"{name.replace('_', ' ')} {value:.1f}" for name, value in seconds.items())
    return f"({each})"


class Bench:
    """One model. Rows share what they can, so that `whole` with `calibration` and `rounding` calibrates once."""

    def __init__(self, options: argparse.Namespace, source: str) -> None:
        self.options = options
        self.model = common.as_gguf(options, source)
        self.text = common.baseline_calibration(options)
        self.held_out: Path = options.corpora / "wikitext-2-raw/wiki.test.raw"
        self.folder: Path = options.work / "speed"
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        self.matrix, self.curvature = self.folder / "imatrix.gguf", self.folder / "curvature"
        self.presets: list[str] = options.presets.split(",")
        self.fits: list[common.Ran] = []
        self.fits_on_one_thread: list[common.Ran] = []

    def stock(self, tool: str, model: Path, *words: object) -> float:
        shape = ("-c", ROW_LENGTH, "-t", self.options.threads, *common.stock_device(self.options))
        return common.run(self.options.tools / tool, "-m", model, *shape, *words).seconds

    def imatrix(self, tokens: int) -> float:
        self.matrix.unlink(missing_ok=True)
        rows = ("-f", self.text, "--chunks", tokens // ROW_LENGTH, "-ofreq", tokens)
        return self.stock("llama-imatrix", self.model, *rows, "--no-ppl", "-o", self.matrix)

    def preset_file(self, preset: str) -> Path:
        return self.folder / f"{preset}.gguf"

    def quantize(self, preset: str) -> float:
        if not self.matrix.exists():
            self.imatrix(ROW_LENGTH)
        words = ("--imatrix", self.matrix, self.model, self.preset_file(preset), preset, self.options.threads)
        return common.run(self.options.tools / "llama-quantize", *words).seconds

    def stock_job(self, presets: list[str]) -> dict[str, float]:
        base = ("--kl-divergence-base", self.folder / "base.kld")
        rows = ("-f", self.held_out, "--chunks", self.options.held_out_tokens // ROW_LENGTH)
        return {
            "imatrix": self.imatrix(self.options.tokens),
            "quantize": sum(map(self.quantize, presets)),
            "reference": self.stock("llama-perplexity", self.model, *rows, *base),
            "scoring": sum(
                self.stock("llama-perplexity", self.preset_file(preset), *base, "--kl-divergence") for preset in presets
            ),
        }

    def fit(self, threads: int, proof: int, *target: object, ranks: int = 1, name: str = "fitted.gguf") -> common.Ran:
        calibration = ("--calibration", self.text, "--tokens", self.options.tokens, "--work", self.curvature)
        held_out = ("--held-out", self.held_out, "--held-out-tokens", proof)
        kernels = ("--cpu", self.options.cpu) if self.options.cpu else ()
        output = ("-o", self.folder / name, "--force", "--json", "-q")
        words = (*target, *calibration, *held_out, "-t", threads, *kernels, "--device", self.options.device, *output)
        launcher = (*shlex.split(self.options.mpiexec), "-n", ranks) if ranks > 1 else ()
        return common.run(*launcher, self.options.snug, "fit", self.model, *words)

    def fresh_fit(self, threads: int, ranks: int = 1) -> common.Ran:
        like = self.preset_file(self.presets[0])
        if not like.exists():
            self.quantize(self.presets[0])
        shutil.rmtree(self.curvature, ignore_errors=True)
        ran = self.fit(threads, self.options.held_out_tokens, "--like", like, ranks=ranks)
        if ranks == 1 and threads == self.options.threads:
            self.fits.append(ran)
        if ranks == 1 and threads == 1:
            self.fits_on_one_thread.append(ran)
        return ran

    def best_fit(self) -> common.Ran:
        while len(self.fits) < self.options.repeats:
            self.fresh_fit(self.options.threads)
        return min(self.fits, key=lambda ran: ran.seconds)

    def whole(self) -> None:
        jobs = []
        for _ in range(self.options.repeats):
            jobs.append(self.stock_job(self.presets[:1]))
            self.fresh_fit(self.options.threads)
        self.show_job(f"whole fit, {self.presets[0]}'s size", self.best_fit(), jobs)

    def show_job(self, work: str, ours: common.Ran, jobs: list[dict[str, float]]) -> None:
        theirs = min(jobs, key=lambda job: sum(job.values()))
        total = sum(theirs.values())
        figures = (f"{ours.seconds:.1f} s {parts(ours.json()['seconds'])}", f"{total:.1f} s {parts(theirs)}")
        show(self.model.stem, work, *figures, f"{ours.seconds / total:.2f} of the time")

    def release(self) -> None:
        presets = self.options.release.split(",")
        target = ("--like", self.options.release, "--baseline", "--card")
        jobs, fits = [], []
        for _ in range(self.options.repeats):
            jobs.append(self.stock_job(presets))
            shutil.rmtree(self.curvature, ignore_errors=True)
            fits.append(self.fit(self.options.threads, self.options.held_out_tokens, *target, name="release"))
        self.show_job(f"{len(presets)} files with baselines", min(fits, key=lambda ran: ran.seconds), jobs)

    def calibration(self) -> None:
        result = self.best_fit().json()
        kernels = (self.options.cpu,) if self.options.cpu else ()
        known = common.run(
            self.options.snug.parent / "bench/products", self.model, self.options.threads, *kernels
        ).json()
        rate = known["per_token"] * result["calibration"]["tokens"] / result["seconds"]["calibrating"]
        peak = known["peak_per_second"]
        figures = (f"{rate / 1e9:.0f} GFLOP/s", f"{peak / 1e9:.0f} GFLOP/s, the {known['products']} peak")
        show(self.model.stem, "calibration", *figures, f"{rate / peak:.0%}")

    def round_like(self, preset: str) -> float:
        """Includes factoring the curvature, writing and hashing the file, and the shortest proof that fit allows."""
        recipe = self.folder / "recipe.txt"
        common.run(self.options.snug, "recipe", "show", self.preset_file(preset), "-o", recipe, "--force")
        ran = self.fit(self.options.threads, SHORTEST_PROOF, "--recipe", recipe)
        return float(ran.json()["seconds"]["rounding_and_proof"])

    def rounding(self) -> None:
        for preset in self.presets:
            turns = [(self.quantize(preset), self.round_like(preset)) for _ in range(self.options.repeats)]
            theirs, ours = map(min, zip(*turns, strict=True))
            show(
                self.model.stem,
                f"rounding {preset}",
                f"{ours:.1f} s",
                f"{theirs:.1f} s",
                f"{ours / theirs:.2f} of the time",
            )

    def threads(self) -> None:
        earlier = list(self.fits) if self.options.threads == 2 else []
        turns = [
            (self.fresh_fit(1), earlier.pop() if earlier else self.fresh_fit(2)) for _ in range(self.options.repeats)
        ]
        alone, both = (min(ran.seconds for ran in runs) for runs in zip(*turns, strict=True))
        same = len({ran.json()["output"]["sha256"] for turn in turns for ran in turn}) == 1
        ratio = f"{alone / both:.2f} times as fast, {'the same' if same else 'DIFFERENT'} bytes"
        show(self.model.stem, "fit on 2 threads", f"{both:.1f} s", f"{alone:.1f} s on 1", ratio)

    def ranks(self) -> None:
        earlier = list(self.fits_on_one_thread)
        turns = [
            (earlier.pop() if earlier else self.fresh_fit(1), self.fresh_fit(1, ranks=2))
            for _ in range(self.options.repeats)
        ]
        alone, both = (min(runs, key=lambda ran: ran.seconds) for runs in zip(*turns, strict=True))
        change = both.json()["held_out"]["kld"]["mean"] / alone.json()["held_out"]["kld"]["mean"] - 1
        ratio = f"{alone.seconds / both.seconds:.2f} times as fast, KLD {change:+.1%}"
        show(self.model.stem, "fit on 2 ranks", f"{both.seconds:.1f} s", f"{alone.seconds:.1f} s on 1", ratio)


def experts(options: argparse.Namespace) -> None:
    chunks = options.held_out_tokens // ROW_LENGTH
    settings = vars(options) | {"model": options.experts_model, "preset": "Q4_K_M", "chunks": chunks}
    print(f"\ncompare on {options.experts_model}, against llama-perplexity", flush=True)
    compare.experts(compare.Files(argparse.Namespace(**settings)))


def main() -> None:
    flags = common.parser(__doc__)
    flags.add_argument(
        "models", nargs="*", default=["HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-4.0-350m"]
    )
    flags.add_argument("--rows", default=",".join(ROWS), help="default: %(default)s")
    flags.add_argument("--experts-model", default="ibm-granite/granite-3.1-1b-a400m-instruct")
    flags.add_argument("--presets", default="Q4_K_M,IQ4_XS", help="all are rounded; the first is the whole job's")
    flags.add_argument("--release", default="IQ3_XXS,IQ4_XS,Q4_K_M,Q5_K_M,Q6_K,Q8_0", help="its presets")
    flags.add_argument("--tokens", type=int, default=32768, help="for calibration")
    flags.add_argument("--held-out-tokens", type=int, default=8192)
    flags.add_argument("--cpu", help="snug's kernels in fit, such as avx2")
    flags.add_argument("--mpiexec", default=str(common.ROOT / "build/env/bin/mpiexec"), help="with any flags")
    flags.add_argument("--repeats", type=int, default=1)
    options = flags.parse_args()
    chosen = options.rows.split(",")
    if unknown := set(chosen) - set(ROWS):
        flags.error(f"no such row: {', '.join(sorted(unknown))}")

    if options.cpu == "avx2":
        os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"

    print(f"{common.machine()}; {options.threads} threads; {options.tokens} and {options.held_out_tokens} tokens")
    print(f"llama.cpp's tools are those in {options.tools}. The conda-forge build is two to three times slower than a")
    print("native one on dense models, and 13 times on experts; --tools takes any other.")
    if dense_rows := [row for row in ROWS if row in chosen and row != "experts"]:
        print("\n| model | work | snug | against | ratio |\n" + "|---" * 5 + "|", flush=True)
        for source in options.models:
            bench = Bench(options, source)
            for row in dense_rows:
                measure: Callable[[], None] = getattr(bench, row)
                measure()
            shutil.rmtree(bench.folder)
    if "experts" in chosen:
        experts(options)


if __name__ == "__main__":
    main()
