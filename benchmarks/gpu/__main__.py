"""Test, time and pretrain on a GPU. Call it again to go on with what is left.

This process needs only the standard library, and gives the steps the kit's wheels.
"""

import argparse
import json
import sys
import tempfile
import time
from importlib.metadata import distributions
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from benchmarks.gpu.attempt import GRACE_SECONDS, attempt
from benchmarks.gpu.plan import KIT, REPORT_FILE, STEPS, Node, Step


def unpack_wheels(kit: Path, site: Path) -> None:
    """Put the kit's packages that this Python lacks into ``site``."""
    installed = {d.name.lower().replace("-", "_") for d in distributions()}
    for part in kit.glob("part-*.zip"):
        with ZipFile(part) as archive:
            for name in archive.namelist():
                if name.endswith(".whl") and name.split("-")[0] not in installed:
                    with ZipFile(archive.open(name)) as wheel:
                        wheel.extractall(site)


def work_through(asked: argparse.Namespace, report: dict[str, Any]) -> None:
    deadline = time.monotonic() + 60 * asked.minutes - GRACE_SECONDS
    entries, tried = report["steps"], set[str]()

    def next_step() -> Step | None:
        done = {name for name in entries if entries[name]["status"] == "finished"}
        left = deadline - time.monotonic()
        possible = [
            step
            for step in STEPS
            if step.name not in done | tried
            and step.needs in (None, *done)
            and step.seconds[asked.device] <= left
        ]
        # What has failed before goes last, or it could use up every call.
        return min(possible, key=lambda step: step.name in entries, default=None)

    with tempfile.TemporaryDirectory() as scratch:
        unpack_wheels(asked.kit, site := Path(scratch, "site"))
        sys.path.append(str(site))
        while step := next_step():
            tried.add(step.name)
            kept_back = sum(
                s.seconds[asked.device] for s in STEPS if s.needs == step.name
            )
            own = Path(tempfile.mkdtemp(dir=scratch))
            node = Node(asked.device, asked.kit, asked.out, own, deadline - kept_back)
            entry = attempt(step.name, node, deadline)
            entries[step.name] = entry
            draft = asked.out / f".{REPORT_FILE}"
            draft.write_text(json.dumps(report, indent=1) + "\n", "utf-8")
            draft.replace(asked.out / REPORT_FILE)
            title = f"{step.name}: {entry['status']}, {entry['seconds']:.0f} s"
            print(title, *entry.get("traceback", [])[-25:], sep="\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="for the results")
    parser.add_argument("--minutes", type=float, default=9, help="stop within these")
    parser.add_argument("--kit", type=Path, default=KIT, help="from make gpu-kit")
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda", help="cpu is a rehearsal"
    )
    asked = parser.parse_args()
    asked.out, asked.kit = asked.out.resolve(), asked.kit.resolve()
    report: dict[str, Any] = {"device": asked.device, "steps": {}}
    if (path := asked.out / REPORT_FILE).exists():
        report = json.loads(path.read_bytes())
    if report["device"] != asked.device:
        parser.error(f"{asked.out} has results from {report['device']}; use another")
    asked.out.mkdir(parents=True, exist_ok=True)
    work_through(asked, report)

    status = {name: entry["status"] for name, entry in report["steps"].items()}
    for step in STEPS:
        needed = f"waiting, needs {step.seconds[asked.device] / 60:.2g} min"
        print(f"{step.name:16}{status.get(step.name, needed)}")
    sys.exit("failed" in status.values())


if __name__ == "__main__":
    main()
