"""Serve a model over the OpenAI API: an engine and a frontend in one command."""

import argparse
from contextlib import closing
from dataclasses import replace

from . import arguments
from .engine_flags import add_engine_flags, engine_arguments, engine_options
from .frontend_flags import add_frontend_flags

CONNECT_SECONDS = 60.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_engine_flags(parser)
    add_frontend_flags(parser)
    arguments.add_common_flags(parser)


def run(args: argparse.Namespace) -> int:
    from ..frontends.listening import bind
    from ..frontends.local_engine import LocalEngine
    from .server_settings import server_settings, tls_files

    sockets = bind(args.host, args.port)
    tls, settings = tls_files(args), server_settings(args)
    options = engine_options(args)
    options = replace(options, max_frontends=max(options.max_frontends, args.workers))
    with closing(LocalEngine(engine_arguments(options))) as engine:
        # The HTTP stack is slow to import, so that happens while the engine loads.
        from .serving import Serving

        serving = Serving(args, sockets, settings, tls)

        async def serve() -> None:
            address = await engine.address()
            serving.fail_with(engine.ended())
            await serving.serve([address], engine.key, CONNECT_SECONDS)

        serving.run(serve)
    return 0
