"""Times conversion beside copying the GGUF that it gives, both until the disk has it, and gives peak memory.

It takes a checkpoint's folder with one BF16 file, and also times an FP8 form of it. `snug import` takes the SHA-256 of
both sides too, so it has a line of its own. Needs torch, safetensors, GNU time and the CMake target `benchmarks`.
"""

import json
import shutil
import statistics
from pathlib import Path

import common
import torch
from safetensors.torch import load_file, save_file

BLOCK = 128


def write_fp8(source: Path, folder: Path) -> None:
    """In blocks with a scale each, as Qwen and DeepSeek publish it."""
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors", ".*"), dirs_exist_ok=True)
    tensors = load_file(source / "model.safetensors")
    for name in [name for name in tensors if name.endswith("proj.weight")]:
        scale = float(tensors[name].abs().max()) / 448
        tensors[name + "_scale_inv"] = torch.full([-(-side // BLOCK) for side in tensors[name].shape], scale)
        tensors[name] = (tensors[name] / scale).clamp(-448, 448).to(torch.float8_e4m3fn)
    save_file(tensors, folder / "model.safetensors")
    scheme = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [BLOCK, BLOCK]}}
    (folder / "config.json").write_text(json.dumps(json.loads((source / "config.json").read_text()) | scheme))


def compare(label: str, command: list[object], output: Path, rounds: int) -> None:
    runs, copies, copy = [], [], output.with_suffix(".copy")
    for _ in range(rounds):
        runs.append(common.run("time", "-f", "peak %M", *command))
        copies.append(common.run("sh", "-c", 'cp --reflink=never "$0" "$1" && sync "$1"', output, copy).seconds)
        output.unlink()
        copy.unlink()
    seconds, copying = statistics.median(ran.seconds for ran in runs), statistics.median(copies)
    peak = max(ran.number("peak") for ran in runs) * 1024 / 1e6
    print(f"{label}: {seconds:.2f} s against {copying:.2f} s, {copying / seconds:.0%} of the speed, in {peak:.0f} MB")


def main() -> None:
    flags = common.parser(__doc__)
    flags.add_argument("checkpoint", type=Path)
    flags.add_argument("--rounds", type=int, default=5)
    options = flags.parse_args()
    fp8, output = options.work / "fp8", options.work / "converted.gguf"
    write_fp8(options.checkpoint, fp8)
    common.run("sync", fp8 / "model.safetensors")
    for form, folder in (("BF16", options.checkpoint), ("FP8", fp8)):
        alone = [options.snug.parent / "bench/convert_only", folder, output]
        compare(f"{form}, conversion", alone, output, options.rounds)
        compare(
            f"{form}, import",
            [options.snug, "import", folder, "-o", output, "-t", options.threads],
            output,
            options.rounds,
        )
    shutil.rmtree(fp8)
    print(common.machine())


if __name__ == "__main__":
    main()
