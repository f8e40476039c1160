"""Makes connections to the engine at one address, for as long as it serves the same model."""

from collections.abc import Callable

from zmq import ZMQError

from ..errors import HostlessError
from .address import Address
from .cluster_key import ClusterKey
from .dial import Dialled, dial
from .engine_info import EngineInfo
from .fabric_options import FabricOptions
from .fingerprint import Fingerprint
from .handshake import RefusedError


class EngineDialler:
    def __init__(self, address: Address, key: ClusterKey, on_refusal: Callable[[], None]) -> None:
        self.expected: Fingerprint | None = None  # None for any model
        self._address = address
        self._key = key
        self._on_refusal = on_refusal

    async def dial(self, options: FabricOptions) -> Dialled | None:
        """None if nobody answers. Raises HostlessError."""
        try:
            dialled = await dial(self._address, self._key, options, self.expected)
        except TimeoutError:
            return None
        except RefusedError:
            self._on_refusal()
            raise
        except (OSError, ZMQError) as error:
            raise HostlessError(
                f"Cannot connect to the engine at {self._address} ({error.strerror}); "
                "check `ulimit -n` and `ulimit -v`."
            ) from error
        if refusal := self.another_model(dialled.engine):  # `expected` was set after the hello
            dialled.connection.close()
            raise RefusedError(refusal)
        return dialled

    def another_model(self, engine: EngineInfo) -> str | None:
        if not (fields := self.expected and engine.fingerprint.differences(self.expected)):
            return None
        return (
            f"The model of the engine at {self._address} differs in {', '.join(fields)} from the "
            "one that this frontend serves; give all its engines the same model."
        )
