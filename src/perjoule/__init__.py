"""Throughput and energy of language-model training."""

# Every sampler imports this package, so its names are loaded on first use. Even `typing` would slow it.
_HOMES = {"__version__": "perjoule.core.version", "track": "perjoule.tracking.run", "load": "perjoule.analysis.frame"}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perjoule.analysis.frame import load as load
    from perjoule.core.version import __version__ as __version__
    from perjoule.tracking.run import track as track
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(_HOMES[name]), name)
