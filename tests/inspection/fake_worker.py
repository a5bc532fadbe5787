"""Stands for a driver: `fake_worker.py GPU LIBRARY PROFILE`, where GPU is a JSON file.

That file has a `profile`, and what to answer for each variant: statistics, "crash" or "hang".
"""

import json
import os
import sys
import time
from pathlib import Path

path = Path(sys.argv[1])
gpu = json.loads(path.read_text())
if gpu["profile"] is None:
    sys.exit("No such driver.")
with path.with_suffix(".pids").open("a") as pids:
    print(os.getpid(), file=pids)
Path(sys.argv[3]).write_text(gpu["profile"])
print(json.dumps({"status": "ready"}), flush=True)
for line in sys.stdin:
    answer = gpu["answers"].get(json.loads(line)["variant"], gpu["default"])
    if answer == "crash":
        print("Assertion `ra' failed.", file=sys.stderr, flush=True)
        os._exit(134)
    if answer == "hang":
        path.with_suffix(".hangs").touch()
        time.sleep(60)
    print(json.dumps({"status": "compiled", "seconds": 0.25, "statistics": answer}), flush=True)
