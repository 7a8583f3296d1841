"""The kit's result in a few lines."""

from collections.abc import Iterator
from typing import Any

from timed import CUT_SHORT, DONE, FAILED


def failures(record: Any) -> Iterator[str]:
    """The last words of each command in it that failed."""
    if isinstance(record, dict) and record.get("status") == FAILED and "log" in record:
        yield from record["log"][-4:]
    elif isinstance(record, (dict, list)):
        for part in record.values() if isinstance(record, dict) else record:
            yield from failures(part)


def facts(step: dict[str, Any]) -> Iterator[str]:
    if "reason" in step:
        yield step["reason"]
    for source, peak in step.get("peaks", {}).items():
        yield f"{step['name']} ({step['description']}) multiplies f16 at {peak / 1e12:.3g} TFLOP/s in {source}"
    for name, program in step.get("programs", {}).items():
        others = "".join(f"; {test} {word}" for test, word in program["tests"].items() if word != "ok")
        yield f"{name}: {program['status']}, {list(program['tests'].values()).count('ok')} passed{others}"
    if step["status"] == DONE and "result" in step:
        phases = ", ".join(f"{name} {seconds:.1f}" for name, seconds in step["result"]["seconds"].items())
        yield f"the command took {step['seconds']:.1f} s: {phases}"
    if step["status"] == CUT_SHORT and step.get("phases"):
        last = step["phases"][-1]
        yield f"its last progress was {last['name']}, at {last['last_fraction']:.0%} after {last['last_second']:.0f} s"
    if "share_of_peak" in (calibration := step.get("calibration", {})):
        basis = ", going by its progress" if calibration["from_progress"] else ""
        rate, share = calibration["per_second"] / 1e12, calibration["share_of_peak"]
        yield f"calibration ran at {rate:.3g} TFLOP/s, {share:.1%} of the peak{basis}"
    for count, run in step.get("threads", {}).items():
        gains = "".join(f", {phase} x{gain:.1f}" for phase, gain in run.get("speedup", {}).items())
        yield f"-t {count}: {run['status']}, {run['seconds']:.1f} s{gains}"
    if step["status"] == FAILED:
        yield from failures(step)


def describe(name: str, step: dict[str, Any]) -> str:
    return "\n    ".join([f"{name}: {step['status']} ({step.get('step_seconds', 0):.0f} s)", *facts(step)])
