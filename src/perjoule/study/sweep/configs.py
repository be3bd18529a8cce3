"""A config: train.py's options, as a JSON or YAML file."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from perjoule.core.errors import InputError, Parser
from perjoule.core.flags import add_flags, check_values, spec_from
from perjoule.core.yaml_file import read_settings
from perjoule.workloads import find

CAPRICCIO = find("capriccio")
FineTuneSpec = Any  # an instance of CAPRICCIO.spec
_SET_BY_THE_SWEEP = ("data_dir", "slice_number", "synthetic_rows", "train_file", "dev_file", "test_file")
_FOR_ONE_RUN = ("zeus", "profile")  # trials would write the same files


def read_config(path: Path) -> FineTuneSpec:
    from perjoule.core.schema import Texts, optional_keys, validate

    options = {}
    for p in CAPRICCIO.spec.parameters():
        options.update(dict.fromkeys(filter(None, (p.alias, p.name)), p))
    settings = read_settings(path, 'Give train.py\'s options, as in {"learning_rate": 5e-5}.', nulls=("~", "null"))
    for name, value in settings.values.items():
        if value == []:
            settings.values[name] = None  # its default
    # The flags' own declarations check the values below.
    given = validate(settings, optional_keys("Config", dict.fromkeys(options, Texts))).model_dump(exclude_unset=True)
    argv: list[str] = []
    seen = set()
    for name, values in given.items():
        where = settings.place(name)
        if name in (*_SET_BY_THE_SWEEP, *_FOR_ONE_RUN):
            why = "--set names the data" if name in _SET_BY_THE_SWEEP else "it is for single runs"
            raise InputError(f"{where}: a sweep takes no {name}, since {why}. Remove it.")
        if options[name].name in seen:
            raise InputError(f"{where}: {name} is given twice, under two of its names. Keep one.")
        seen.add(options[name].name)
        if len(values) == 1:
            argv.append(f"--{name}={values[0]}")
        else:
            argv += [f"--{name}", *values]
    parser = Parser(prog="train.py", allow_abbrev=False, add_help=False)
    add_flags(parser, CAPRICCIO.spec)
    try:
        spec = spec_from(parser.parse_args(argv), CAPRICCIO.spec)
        check_values(spec)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return spec
