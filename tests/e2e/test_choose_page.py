"""The commands of docs/how-to/compare-and-plan.md print what the page shows."""

import re
import shlex
from pathlib import Path

import pytest
from support.commands import ROOT
from support.in_process import perjoule
from support.tender import make_series

PAGE = (ROOT / "docs/how-to/compare-and-plan.md").read_text(encoding="utf-8")
CARAML = (
    "JobID,System,Model,ModelSize,Dataset,Nodes,Devices,GlobalBatchSize,Time/iteration(s),Tokens/second\n"
    "11,A100,GPT,800M,OSCAR,1,4,32,1.09,60000.50\n"
)


@pytest.mark.slow
def test_the_commands_print_what_the_page_shows():
    for name, seconds, watts in (("north", 7.5, 620.0), ("south", 8.2, 510.0)):
        make_series(Path(name), (4, 8, 16), lambda n, s=seconds: s * (1 + 0.004 * n), watts, model="800M", hz=4)
    Path("caraml.csv").write_text(CARAML)
    blocks = re.findall(r"```console\n\$ perjoule (.*?)(?<!\\)\n(.*?)```", PAGE, re.DOTALL)
    assert len(blocks) == PAGE.count("$ perjoule") > 0
    for command, shown in blocks:
        # Drawing the page is slow, and changes only the line that names the file.
        words = shlex.split(command.replace("\\\n", "").replace(".html", ".md"))
        printed = re.sub(r" +\n", "\n", perjoule(*words).stdout)
        assert re.fullmatch("(?:.*\n)*".join(map(re.escape, shown.split("...\n"))), printed), printed
