"""Throughput and energy of language-model training."""

from perjoule.core.version import __version__ as __version__

TYPE_CHECKING = False  # every sampler imports this package, and even `typing` would slow it
if TYPE_CHECKING:
    from perjoule.tracking.run import track as track
else:

    def __getattr__(name: str) -> object:
        if name != "track":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from perjoule.tracking.run import track

        return track
