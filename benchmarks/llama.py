"""SmolLM2-135M from C programs, against a natively built llama.cpp on the same GGUF files."""

import contextlib
import importlib.util
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from results import report
from timing import PAUSE
from to_gguf import convert

HERE = Path(__file__).resolve().parent
EXAMPLES = HERE.parent / "examples"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT_LENGTH, DECODED = 128, 64
TEXT = " ".join(f"On day {day} the ship sailed on." for day in range(1, 40))  # The model goes on counting the days.


def against_llama_cpp(threads: int, rounds: int) -> None:
    for type_name in ("q8_0", "q4_0"):
        with tempfile.TemporaryDirectory() as scratch:
            convert(MODEL, file := Path(scratch, "model.gguf"), type_name)
            compare(f"SmolLM2 {type_name.upper()}", file, Path(scratch), threads, rounds)


def compare(title: str, file: Path, folder: Path, threads: int, rounds: int) -> None:
    example = [sys.executable, EXAMPLES / "llama.py", "--model", file]
    _run(*example, "--export", folder)
    prompt = _run(*example, "--tokenize", "--raw", "--prompt", TEXT).stdout.split()[:PROMPT_LENGTH]

    ours = [f"-I{folder}", f"-I{EXAMPLES / 'llama_c'}", f"-L{folder}", "-lnet", f"-Wl,-rpath,{folder}"]
    wheel = Path(importlib.util.find_spec("llama_cpp").origin).parents[1]
    theirs = ["-DLLAMA_CPP", f"-I{wheel}/include", f"-L{wheel}/llama_cpp/lib", "-lllama"]
    theirs.append(f"-Wl,-rpath,{wheel}/llama_cpp/lib")
    generate = _build(folder / "generate", EXAMPLES / "llama_c/main.c", ours)
    timed = _build(folder / "timed", HERE / "llama_timed.c", ours)
    peer = _build(folder / "peer", HERE / "llama_timed.c", theirs)
    commands = {
        name: [program, file, threads, flash_attention, DECODED, *prompt]
        for name, program, flash_attention in [("Fusile", timed, 1), ("llama.cpp", peer, 0), ("with flash", peer, 1)]
    }

    times = _taking_turns(commands, rounds)
    report(f"{title}, {PROMPT_LENGTH}-token prefill", {name: prefill for name, (prefill, _) in times.items()})
    report(f"{title}, decoding a token", {name: decoding / DECODED for name, (_, decoding) in times.items()})

    # For memory, ours is the example's program, which holds the vocabulary as llama.cpp does.
    commands["Fusile"] = [generate, "-j", threads, "-n", DECODED + 1, *prompt]
    printed = {name: _run(*command).stderr for name, command in commands.items()}
    if f"decoding: {DECODED} tokens" not in printed["Fusile"]:
        sys.exit(f"the text ended early, so the memory would not compare:\n{printed['Fusile']}")
    peaks = {name: int(re.search(r"VmHWM:\s*(\d+)", text)[1]) / 1024 for name, text in printed.items()}
    own_peak, *others = peaks.values()
    cells = ", ".join(f"{name} {peak:.1f} MiB" for name, peak in peaks.items())
    print(f"{f'{title}, peak memory':<44}{min(others) / own_peak:5.2f}x   {cells}", flush=True)


def _taking_turns(commands: dict[str, list[object]], rounds: int) -> dict[str, list[float]]:
    """Each program's median seconds for the prefill and for the decoding."""
    with contextlib.ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        running = {name: stack.enter_context(subprocess.Popen([*map(str, x)], **pipes)) for name, x in commands.items()}
        samples: dict[str, list[list[float]]] = {name: [] for name in commands}
        for _ in range(rounds + 1):
            for name, program in running.items():
                time.sleep(PAUSE)
                print(file=program.stdin, flush=True)
                if not (line := program.stdout.readline()):
                    sys.exit(f"{name} failed:\n{program.stderr.read()}")
                samples[name].append([*map(float, line.split())])
    # The first round reads the weights from the disk.
    return {name: [*map(statistics.median, zip(*rows[1:], strict=True))] for name, rows in samples.items()}


def _build(program: Path, source: Path, flags: list[str]) -> Path:
    _run("cc", "-O2", source, HERE / "peak_memory.c", *flags, "-o", program)
    return program


def _run(*command: object) -> subprocess.CompletedProcess[str]:
    finished = subprocess.run([*map(str, command)], input="\n", capture_output=True, text=True, errors="replace")
    if finished.returncode:
        sys.exit(f"{command[0]} failed:\n{finished.stderr}")
    return finished
