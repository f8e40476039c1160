"""A benchmark that does as its first argument says. It starts fast, so it imports none of ours."""

import json
import os
import signal
import subprocess
import sys
import time

_, behaviour, rate, _, output = sys.argv
if behaviour in ("hang", "interrupt"):
    print(os.getpid(), subprocess.Popen(["sleep", "60"]).pid, flush=True)
    if behaviour == "interrupt":
        time.sleep(0.2)
        os.kill(os.getppid(), signal.SIGINT)
    time.sleep(60)
if behaviour in ("pass", "fault"):
    figure = {"name": "Rate", "unit": "1/s", "ours": [float(rate)], "ran_on": "simulator"}
    with open(output, "w") as file:
        json.dump({"figures": [figure | {"peer": [10], "target_ratio": 2}]}, file)
sys.exit(0 if behaviour in ("pass", "silent") else f"error: it had a {behaviour}")
