"""Serve a model over the OpenAI API: an engine and a frontend in one command."""

import argparse
from contextlib import closing

from . import arguments

CONNECT_SECONDS = 60.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_engine_flags(parser)
    arguments.add_frontend_flags(parser)
    arguments.add_common_flags(parser)


def run(args: argparse.Namespace) -> int:
    from ..frontends.listening import bind
    from ..frontends.local_engine import LocalEngine

    sockets = bind(args.host, args.port)
    with closing(LocalEngine(arguments.engine_arguments(arguments.engine_options(args)))) as engine:
        # The HTTP stack is slow to import, so that happens while the engine loads.
        from .serving import Serving

        serving = Serving(args, sockets)

        async def serve() -> None:
            address = await engine.address()
            serving.fail_with(engine.ended())
            await serving.serve([address], engine.key, CONNECT_SECONDS)

        serving.run(serve)
    return 0
