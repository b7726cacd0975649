"""`python -m tests.fuzz.run SECONDS [TARGET...]`. Corpora and findings go to build/fuzz/."""

import re
import subprocess
import sys

from tests.paths import ROOT

FOLDER = ROOT / "build/fuzz"
_CHILD = "--in-this-process"  # libFuzzer runs once, and then ends its process


def fuzz(name, seconds):
    import atheris

    with atheris.instrument_imports(include=["numawise"]):
        from tests.fuzz.targets import TARGETS

        target, corpus = TARGETS[name], FOLDER / name
        corpus.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(target.seeds):
            (corpus / f"seed-{number}").write_bytes(seed)
            target(seed)  # so that what is imported late is instrumented too
    flags = [f"-max_total_time={seconds}", "-timeout=20", f"-artifact_prefix={corpus}-"]
    atheris.Setup([name, *flags, "-print_final_stats=1", str(corpus)], lambda data: target(data))
    atheris.Fuzz()


def main(seconds, *names):
    from tests.fuzz.targets import TARGETS

    failed = False
    for name in names or TARGETS:
        command = [sys.executable, "-m", "tests.fuzz.run", _CHILD, name, seconds]
        child = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        log = child.stdout.decode(errors="replace")
        if child.returncode:
            failed = True
            print(f"{name}: failed\n{log[-3000:]}", flush=True)
        else:
            runs = int(re.findall(r"number_of_executed_units: (\d+)", log)[-1])
            print(f"{name}: {runs:,} inputs, no finding", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(fuzz(*sys.argv[2:]) if sys.argv[1] == _CHILD else main(*sys.argv[1:]))
