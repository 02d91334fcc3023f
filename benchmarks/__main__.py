"""Run every benchmark, each in a process of its own, and print their Markdown tables."""

import os
import subprocess
import sys
from pathlib import Path

for script in sorted(Path(__file__).parent.glob("[a-z]*.py")):
    print(f"\n## {script.stem}\n", flush=True)
    subprocess.run(
        [sys.executable, "-m", f"benchmarks.{script.stem}"],
        check=True,
        env={"TF_CPP_MIN_LOG_LEVEL": "3", **os.environ},
    )
