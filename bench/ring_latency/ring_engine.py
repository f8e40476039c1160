"""A real host and device with default options, and a step program that only samples.

It takes a model's folder, prints its address, and runs until its standard input closes.
"""

import sys
from contextlib import closing
from dataclasses import replace

from ...gpu_runtime.engine import start_engine
from ...gpu_runtime.host import host
from ...gpu_runtime.models.load import load_model
from ...gpu_runtime.options import EngineOptions
from ...nic.address import LOOPBACK, Address
from ...nic.cluster_key import ClusterKey
from ...nic.handshake import HandshakeServer


def serve(folder: str) -> None:
    model = load_model(folder)
    # Nothing writes the logits, so they stay zero.
    sample_only = replace(model.program, operations=model.program.operations[-1:])
    model = replace(model, program=sample_only)
    key = ClusterKey.load()
    options = EngineOptions(model=folder, device="cpu", speculate="off")
    with (
        closing(HandshakeServer(Address(LOOPBACK, 0), key)) as handshakes,
        start_engine(options, key, model=model) as engine,
    ):
        print(handshakes.address, flush=True)
        host(engine, handshakes, sys.stdin.fileno(), 0)


if __name__ == "__main__":
    serve(sys.argv[1])
