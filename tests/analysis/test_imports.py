"""Result tables as input. The rows are made up, under CARAML's headers."""

import json
from pathlib import Path

import pytest
from pytest import approx
from support.commands import BIN, ROOT, read_json, rows, run
from support.in_process import perjoule, refusal
from support.tender import make_series

GPU = (
    "JobID,System,Version,Queue,JobTime,Runtime(min),Model,ModelSize,Dataset,Nodes,Devices,GlobalBatchSize,"
    "PipelineParallel,TensorParallel,DataParallel,Iterations,Time/iteration(s),Tokens/second,Avg_TFLOPs/GPU,EnergyFile\n"
    "11,A100,2023.07,gpus,00:15:00,10,GPT,800M,OSCAR,1,4,32,1,1,4,540,1.09,60000.50,122.01,a/combined_energy.csv\n"
    "12,A100,2023.07,gpus,00:15:00,10,GPT,800M,OSCAR,2,8,64,1,1,8,510,1.15,114000.25,115.91,b/combined_energy.csv\n"
    "13,A100,2023.07,gpus,00:15:00,10,GPT,800M,OSCAR,4,16,128,1,1,16,,,,,\n"
)
IPU = (
    "JobID,System,Version,Queue,JobTime,Model,ModelSize,Dataset,Nodes,Devices,DataParallel,IPU/replica,"
    "GlobalBatchSize,Time/Iteration(s),Tokens/second,EnergyFile\n"
    "21,GC200,2023.07,ipus,00:40:00,GPT,117M,Synthetic,1,4,1,4,512,3.20,160.00,c/combined_energy.csv\n"
)
IMAGES = (
    "JobID,System,Version,Queue,Runtime(s),Model,Dataset,Nodes,Devices,Tasks/Node,Threads/Task,GlobalBatchSize,"
    "BatchSize/Device,Precision,Images/second,EnergyFile\n"
    "31,H100,2023.07,gpus,70.5,resnet50,synthetic,1,4,4,4,256,64,fp16,5000.50,d.csv\n"
    "32,H100,2023.07,gpus,71.5,resnet50,synthetic,1,4,4,4,256,64,bf16,5010.50,e.csv\n"
)
RELEASED = ROOT / "tests/releases/d63a9ff/files/runs"


def saved(text, name="table.csv", encoding="utf-8"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(text.encode(encoding))
    return name


def summary(*arguments):
    perjoule("report", *arguments, "--out", "s.json")
    return read_json("s.json")


def rates(*paths, key="tokens_per_second"):
    return [setting["metrics"][key]["mean"] for setting in summary(*paths)["settings"]]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (GPU, "utf-8"),
        ("Results of 2023\n\n" + GPU.lower().replace("\n", "\r\n,,,\r\n"), "utf-8-sig"),
        (GPU.replace(",", ";").replace(".50;", ",50;").replace(".25;", ",25;"), "utf-8"),
        (GPU.replace(",", "\t"), "utf-16"),
        (GPU + "\n" + GPU, "utf-8"),
        (GPU + "Total,,,,,30,,,,7,28,224,,,,,2.24,174000.75,,\n", "utf-8"),
    ],
    ids=["plain", "titled", "semicolons", "tabs", "twice", "with a total"],
)
def test_a_table_is_read_as_people_save_it(text, encoding):
    record = summary(saved(text, encoding=encoding))
    found = [(s["devices"], s["n"], s["metrics"]["tokens_per_second"]["mean"]) for s in record["settings"]]
    assert found == [(4, 1, 60000.5), (8, 1, 114000.25)] and len(record["failed"]) == 1
    assert all(s["imported_from"] == "CARAML" and s["setting"].endswith("(imported)") for s in record["settings"])
    assert record["scaling"][0]["percent"] == approx(95, abs=0.01)


@pytest.mark.slow
def test_a_table_is_read_in_each_style_that_jube_prints():
    (row, *_) = rows(GPU)
    script = {
        "name": "made",
        "outpath": "made",
        "parameterset": {"name": "p", "parameter": [{"name": f"c{n}", "_": v} for n, v in enumerate(row.values())]},
        "step": {"name": "s", "use": "p", "do": "true"},
        "analyser": {"name": "a", "analyse": {"step": "s", "file": "stdout"}},
        "result": {
            "use": "a",
            "table": {"name": "result", "column": [{"title": t, "_": f"c{n}"} for n, t in enumerate(row)]},
        },
    }
    run(BIN / "jube", "run", saved(json.dumps(script, indent=1), "made.yaml"))
    for style in ("pretty", "aligned"):
        assert rates(saved(run(BIN / "jube", "result", "-a", "made", "--style", style).stdout, "t.txt")) == [60000.5]


def test_the_ipu_unit_is_corrected_once():
    record = summary(saved(IPU))
    assert record["settings"][0]["metrics"]["tokens_per_second"]["mean"] == 160 * 1024
    assert "multiplied by 1024" in " ".join(record["warnings"])
    assert rates(saved(IPU.replace("160.00", "163840.00"))) == [160 * 1024]
    assert rates(saved(IPU.replace("IPU/replica,", "").replace("1,4,1,4,512", "1,4,1,512"))) == [160 * 1024]


def test_the_older_forms_of_caramls_tables():
    lists = GPU.replace("EnergyFile", "Energy/Device(Wh)").replace("a/combined_energy.csv", "[1.5, 2.5, 3.5]")
    assert rates(saved(lists)) == [60000.5, 114000.25]
    first = "JobID,System,ModelSize,Devices,BatchSize,Time/iteration(s),Tokens/sec\n1,A100,800M,4,64,1.31,50027.48\n"
    (setting,) = summary(saved(first))["settings"]
    assert [setting[key] for key in ("model", "global_batch_size", "sequence_length")] == ["GPT-2 800M", 64, 1024]
    twice = IPU.replace("Tokens/", "StepThroughput(tokens/s),Tokens/").replace("160.00", "160.00,160.00")
    twice += twice.splitlines()[1].replace("21,", "22,").replace("160.00", "161.00") + "\n"
    assert rates(saved(twice)) == [160.5 * 1024]


def test_rows_of_two_files_that_are_far_apart_are_not_averaged_without_a_word():
    saved(IPU, "years/2023.csv"), saved(IPU.replace("3.20,160.00", "2.56,200.00"), "years/2024.csv")
    assert "mean of rows that are 25% apart" in perjoule("compare", "years", "years/2023.csv").stdout


def test_the_table_of_a_users_program_counts_in_its_own_unit():
    table = "System,Model,Unit,Devices,Status,Work/second,Work/Wh,EnergySource,EnergyQuality\n"
    table += "H100,mine,tokens,4,ok,1000,2000,pynvml:gpu,good\nH100,mine,images,4,ok,10,20,pynvml:gpu,good\n"
    (option,) = json.loads(perjoule("plan", saved(table), "--tokens", 8.64e7, "--json").stdout)["options"]
    assert (option["days"]["value"], option["kwh"]["value"]) == approx((1, 43.2))


def test_a_folder_of_tables_with_several_kinds_in_one_file():
    saved(GPU + "\n" + IPU, "years/2023.csv"), saved(IMAGES, "years/2024.txt"), saved("a,b\n1,2\n", "years/other.csv")
    found = [(s["model"], s["n"]) for s in summary("years")["settings"]]
    assert sorted(found) == [("GPT-2 117M", 1), *[("GPT-2 800M", 1)] * 2, *[("ResNet-50", 1)] * 2]


def test_imports_get_ratios_and_no_verdict_and_are_never_ranked_with_runs():
    make_series(Path("now"), (4, 8), model="800M", system="A100")
    repeated = saved(GPU + GPU.splitlines()[1].replace("11,", "14,").replace("60000.50", "60100.50") + "\n")
    record = json.loads(perjoule("compare", repeated, "now", "--json").stdout)
    outcomes = [pair["metrics"]["tokens_per_second"] for pair in record["pairs"]]
    assert [(o["verdict"], o["low"]) for o in outcomes] == [("imported, no verdict", None)] * 2
    assert [o["ratio"] for o in outcomes] == approx([32768 / 60050.5, 65536 / 114000.25], rel=1e-4)
    assert "Megatron-LM" in " ".join(record["remarks"])

    said = perjoule("report", "now", repeated, "--out", "r.md").stdout
    assert "imported" not in next(line for line in said.splitlines() if "Fastest:" in line)
    assert "74% to 83% faster than now (imported, no verdict)" in said
    assert "The methods differ" in Path("r.md").read_text()


def test_nothing_judges_an_imported_row():
    saved(GPU), saved("checks:\n  - {metric: tokens_per_second, at_least: 1}\n", "contract.yaml")
    assert "no verdict" in refusal("compare", "table.csv", "table.csv", "--fail-below", 0.9)
    assert "no samples" in refusal("report", "table.csv", "--recompute")
    refusal("check", "table.csv", "--contract", "contract.yaml")


def test_a_plan_from_a_table_is_marked_and_has_no_energy():
    shown = perjoule("plan", saved(GPU), "--tokens", 1e9, "--devices", "4,32", "--json").stdout
    first, second = json.loads(shown)["options"]
    assert (first["basis"], second["basis"], second["imported_from"]) == ("imported", "extrapolation", "CARAML")
    assert first["days"]["value"] == approx(1e9 / 60000.5 / 86400) and "kwh" not in first | second


@pytest.mark.parametrize(("name", "unit"), [("gpt2", "Tokens"), ("capriccio", "Samples")])
def test_perjoules_own_table_keeps_its_energy_and_its_source(name, unit):
    """GPT-2's two rows look alike and are far apart, so they may differ in what the table leaves out."""
    table = RELEASED / name / "000000/result.csv"
    settings = summary(table)["settings"]
    efficiencies = [setting["metrics"][f"{unit.lower()}_per_wh"]["mean"] for setting in settings]
    assert efficiencies == [float(row[f"{unit}/Wh"]) for row in rows(table.read_text())]
    assert {(s["energy_source"], s["imported_from"]) for s in settings} == {("estimated", "a perjoule table")}
    (pair, *_) = json.loads(perjoule("compare", table, RELEASED / name, "--json").stdout)["pairs"]
    assert "A's energy is poor: the table grades it so." in pair["caveats"]
    backwards = "".join(",".join(reversed(line.split(","))) + "\n" for line in table.read_text().splitlines())
    assert sorted(rates(saved(backwards), key=f"{unit.lower()}_per_wh")) == sorted(efficiencies)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (GPU.replace("60000.50", '"60,000.50"'), "line 2, Tokens/second"),
        (GPU.replace("60000.50", "60,000.50"), "line 2 has more cells"),
        (GPU.replace("60000.50", "60.001"), "2.044 tokens for each sequence"),
        (GPU.replace("60000.50", "-1"), "above 0"),
        (GPU.replace("OSCAR,1,4,", "OSCAR,1,,"), "no number under Devices"),
        (GPU[: GPU.index("000.25")], "may have been cut"),
        ("System,Devices,Tokens/second\nA100,4,60000.50\nA100,8,114", "may have been cut"),
        (GPU.splitlines()[0], "no rows"),
        ("time,power\n0,300\n", "no header with System"),
        ((RELEASED / "tune/000000/result.csv").read_text(), "table of a tuning"),
    ],
    ids=[
        "quoted thousands",
        "thousands",
        "a point for thousands",
        "negative",
        "no size",
        "cut",
        "cut in its last cell",
        "empty",
        "another file",
        "a tuning",
    ],
)
def test_a_table_that_cannot_be_trusted_is_refused(text, said):
    assert said in refusal("report", saved(text))


def test_rows_of_two_precisions_are_two_settings():
    header, row = (RELEASED / "gpt2/000000/result.csv").read_text().splitlines()[:2]
    assert len(rates(saved(f"{header},Precision\n{row},bf16\n{row},fp8\n"))) == 2
