"""No password or token reaches a result, a table, a report or a message. All secrets here are made up."""

import gzip
import json
import shlex
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import in_process
from support.commands import perjoule, read_json, rows

from perjoule import load, track
from perjoule.core.errors import InputError
from perjoule.core.secrets import mask, masked, without_secrets
from perjoule.energy import site_commands
from perjoule.study.journal import Journal

WORD = "quiteMadeUp"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("train --hub-token {} --lr 3", "train --hub-token *** --lr 3"),
        ("train --hub_token={} --lr 3", "train --hub_token=*** --lr 3"),
        ("train --password 'a {}' --lr 3", "train --password '***' --lr 3"),
        ("train '--db-password=a {}' --lr 3", "train '--db-password=***' --lr 3"),
        ("env WANDB_API_KEY={} DB_PASS={} train", "env WANDB_API_KEY=*** DB_PASS=*** train"),
        ("sbatch --export=ALL,HF_TOKEN={}", "sbatch --export=ALL,HF_TOKEN=***"),
        ("train +logger.apiKey={}", "train +logger.apiKey=***"),
        ("sh -c 'train --openai-key {}' --lr 3", "sh -c 'train --openai-key ***' --lr 3"),
        ("Command '['x', '--token', '{}', '-v']' failed", "Command '['x', '--token', '***', '-v']' failed"),
        ('--config \'{{"client_secret": "{}", "lr": 3}}\'', '--config \'{"client_secret": "***", "lr": 3}\''),
        ("curl -H 'Authorization: Basic {}'", "curl -H 'Authorization: Basic ***'"),
        ("curl -H 'X-Api-Key: {}' -u me:{}", "curl -H 'X-Api-Key: ***' -u me:***"),
        ("git clone https://me:a@{}@example.org/x", "git clone https://***@example.org/x"),
        ("https://example.org/a?v=2&X-Amz-Signature={}&b=1", "https://example.org/a?v=2&X-Amz-Signature=***&b=1"),
        ("env API_KEY_PROD=7{} WANDBKEY={}7 train", "env API_KEY_PROD=*** WANDBKEY=*** train"),
        ("train --data-key 7{} --jwt {} --bmc-pass 4711", "train --data-key *** --jwt *** --bmc-pass ***"),
        ("curl -H 'authorization: ApiKey {}' -ume:{}", "curl -H 'authorization: ApiKey ***' -ume:***"),
        ("curl -H 'cookie: a=b; sid={}' -H 'apikey: {}'", "curl -H 'cookie: ***' -H 'apikey: ***'"),
        ("train --set '{{lr: 3, password: {} }}'", "train --set '{lr: 3, password: *** }'"),
        ("train --data s3://me:a/{}@example.org/x", "train --data s3://***@example.org/x"),
        ("train --data-token {} --cache-pass {}", "train --data-token *** --cache-pass ***"),
        ("wandb login --relogin {}", "wandb login --relogin ***"),
        ("docker login -u me -p {} hub && mysql -p{} db", "docker login -u me -p *** hub && mysql -p*** db"),
        ("login hf_{}{}", "login ***"),
        ("ipmitool -U admin -P {} dcmi", "ipmitool -U admin -P *** dcmi"),
        ("--energy-methods 'command:/bin/pdu 3 {}' rapl", "--energy-methods 'command:/bin/pdu ***' rapl"),
    ],
)
def test_a_secret_is_masked_and_the_rest_is_kept(text, shown):
    assert mask(text.format(WORD, WORD)) == shown == mask(shown)


@pytest.mark.parametrize(
    "text",
    [
        "train --tokenizer gpt2 --max-tokens 4096 --tokens_per_batch=8192 --pad-token '<pad>' --eos_token=EOS",
        "--text-key content sort_key=length use_auth_token=True --token-file /run/t --hub-token {hub_token}",
        "--use-auth-token --epochs 3 --preprocess crop https://example.org:8000/a@b?page=2 python -u a.py",
        "--model-key llama --n_token 50257 --d-key 1024 --train-token 10B --key-size 4096 --secret-size 128",
        "--max-tokens 300000000000 --keys query,value --user 1000:1000 docker://ubuntu:24.04@sha256:ab12",
        "sudo: a password is required; unknown token: x; joules_per_token: 0.125; node command:node is stuck",
    ],
)
def test_what_tells_runs_apart_is_not_masked(text):
    assert mask(text) == text


@given(st.text(st.characters(min_codepoint=32, max_codepoint=126), max_size=12), st.booleans())
def test_no_part_of_a_secret_is_left_whatever_its_characters(noise, joined):
    secret = f"{WORD}{noise}{WORD}"
    argv = ["train", *([f"--hub-token={secret}"] if joined else ["--hub-token", secret]), "--lr", "3"]
    for shown in (mask(shlex.join(argv)), shlex.join(masked(argv))):
        assert WORD not in shown and shown.endswith(" --lr 3")


@pytest.mark.parametrize(
    "command",
    [
        "train --set api_key {} lr 3",
        "train --opts SOLVER.LR 0.1 WANDB.API_KEY {} SEED 3",
        "train --set=logger/password {} --env HF_TOKEN {} token {}",
        "train --set 'api_key {}' --set 'password: {}' --set password:{} --lr '3 4'",
        "train --gin 'x.api_key = \"{}\"' --gin 'lr = 3'",
        "train --api-keys {} --set my_key 7{}",
        "sh -c 'aws configure set aws_secret_access_key {} && train'",
    ],
)
def test_a_secret_is_masked_if_its_name_is_a_word_like_any_other(command):
    given, shown = command.replace("{}", WORD), command.replace("7{}", "{}").replace("{}", "***")
    assert masked({"command": given}) == {"command": shown} == masked({"command": shown})
    assert masked(shlex.split(given)) == shlex.split(shown)


@pytest.mark.parametrize(
    "flag",
    ["--token", "--api-key", "--hf-token", "--encryption-key", "--db-pass", "--set password", "--set wandb.key"],
)
def test_a_plain_word_is_masked_under_a_name_that_says_what_it_opens(flag):
    assert masked(f"train {flag} swordfish") == f"train {flag} ***"


@pytest.mark.parametrize("flag", ["--key swordfish", "--upload-key correct-horse-battery", "--my-token opensesamenow"])
def test_a_bare_key_and_a_passphrase_under_a_vague_name_are_masked(flag):
    assert masked(f"train {flag}") == f"train {flag.split()[0]} ***"


@pytest.mark.parametrize(
    "arguments",
    [
        "--tokenizer meta-llama/Llama-3.1-8B --max-tokens 64 --key-dim 64 --key-padding-mask left",
        "--pool-token mean --caption-key txt --checkpoint-key params_ema --quant-key int4",
        "--think-token '<think>' --separator-token '[SEP]' --n_token 128256 --prng-key 1234567",
        "--train-tokens 300000000000B --tokens /data/pile20240101/train --secret-weight 1.5 --pos-pw 2.0",
        "--level token data/c4.bin --mode token lr=0.0003 --attn query key value --task next_token GPT2Large",
        "--dataset secrets train --task password --lr 3 --set use_auth_token True --set api_key '{k}'",
    ],
)
def test_a_setting_with_a_secret_looking_name_is_kept(arguments):
    record = {"text": f"train {arguments}", "command": shlex.split(arguments), "given": ["api_key", "batch_size"]}
    assert masked(record) == record


def test_a_message_is_not_read_as_a_command():
    message = "the password expired, and HF_TOKEN should be set"
    assert mask(message) == message


def measured(out, *arguments):
    return perjoule("measure", "--work", 9, "--unit", "rows", "--out", out, "--", "true", *arguments).stderr


def test_a_measured_commands_secret_reaches_no_file_and_a_new_token_is_no_new_setting():
    said = [measured(f"runs/{n}", "--set", "api_key", f"{WORD}{n}", "--pool-token", "cls") for n in (1, 2)]
    assert "runs that differ only in it count as repeats" in said[0]
    said.append(measured("runs/3", "--set", "api_key", f"{WORD}3", "--pool-token", "mean"))
    assert WORD not in "".join(path.read_text() for path in Path("runs").rglob("*") if path.is_file())
    # As a version that did not know this form stored it.
    for name in ("result.json", "rank.0.json"):
        Path("runs/1", name).write_text(Path("runs/1", name).read_text().replace("***", WORD))

    for kind in ("html", "md", "json", "csv", "prom"):
        said.append(in_process.perjoule("report", "runs", "--recompute", "--out", f"report.{kind}").stdout)
        said.append(Path(f"report.{kind}").read_text())
    in_process.perjoule("pack", "runs")
    said += [gzip.decompress(Path("runs.tar.gz").read_bytes()).decode(), load("runs").to_csv()]
    assert WORD not in "".join(said)
    counts = {row["command"]: row["n"] for row in rows(Path("report.csv").read_text())}
    assert counts == {"true --set api_key *** --pool-token cls": "2", "true --set api_key *** --pool-token mean": "1"}


def test_settings_that_only_look_secret_tell_runs_apart():
    changes = [{"tokenizer": "t5"}, {"max_tokens": 128}, {"key_dim": 128}, {"pool_token": "mean"}, {"hf_token": WORD}]
    base = {"tokenizer": "gpt2", "max_tokens": 64, "key_dim": 64, "pool_token": "cls", "hf_token": "anotherWord"}
    for number, change in enumerate([{}, *changes]):
        with track("m", warmup_steps=0, out=f"runs/{number}", settings={**base, **change}) as run:
            run.step()
    in_process.perjoule("report", "runs", "--out", "summary.csv")
    assert sorted(row["n"] for row in rows(Path("summary.csv").read_text())) == ["1", "1", "1", "1", "2"]


@pytest.mark.slow
def test_a_sweep_over_a_masked_value_is_refused():
    command = ("--dry-run", "--", "true", "--set", "api_key", "{k}", "--pool-token", "{p}")
    said = perjoule("run", "custom", "-p", f"k={WORD}1,{WORD}2", "p=cls", *command, code=2).stderr
    assert "the values of k look secret" in said and WORD not in said
    shown = perjoule("run", "custom", "-p", f"k={WORD}", "p=cls,mean", "repeats=2", *command).stdout
    assert "k ***, p mean" in shown and WORD not in shown


@pytest.mark.slow
def test_a_suites_secrets_stay_out_of_its_package():
    Path("mine.yaml").write_text(
        "name: t\nbenchmarks:\n"
        f"  - {{name: a, run: custom, weight: 0, command: ['true', --set, api_key, {WORD}1]}}\n"
        f"  - {{name: b, run: custom, weight: 0, command: ['true', --token, '{{k}}'], parameters: {{k: {WORD}2}}}}\n"
    )
    done = perjoule("run", "mine.yaml", "--only", "a", "--out", "runs")
    holders = [path for path in Path("runs").rglob("*") if path.is_file() and WORD.encode() in path.read_bytes()]
    assert holders and not [path for path in holders if path.stat().st_mode & 0o077]
    in_process.perjoule("pack", "runs")
    unpacked = gzip.decompress(Path("runs.tar.gz").read_bytes()).decode()
    assert "run: custom" in unpacked and WORD not in unpacked + done.stdout + done.stderr


def test_a_login_in_a_list_of_words_is_masked():
    assert masked(["fetch", "--user", f"me:{WORD}"]) == ["fetch", "--user", "me:***"]


def test_a_parameter_for_a_flag_that_only_looks_secret_is_kept():
    record = {"spec": {"command": "train --max-tokens '{n}' --model-key '{m}'", "settings": ["n=4096", "m=llama"]}}
    assert without_secrets(record) == record


def test_a_parameter_that_a_command_gives_to_a_secret_flag_is_masked_everywhere():
    spec = {"command": "train --api-key '{k}' --lr '{lr}'", "settings": [f"k={WORD}", "lr=0.0001"]}
    record = {"spec": spec, "settings": {"{k}": WORD}, "reason": f"401: {WORD} has expired"}
    shown = without_secrets(record)
    assert WORD not in json.dumps(shown) and shown["spec"]["settings"] == ["k=***", "lr=0.0001"]
    assert without_secrets(shown) == shown


@pytest.mark.parametrize(
    "arguments", [["-P", WORD], [f"-P{WORD}"], [f"admin:{WORD}@bmc"], [f"a {WORD} b"], [f"-P {WORD}"]]
)
def test_a_sites_command_is_named_by_its_program_even_if_it_prints_its_arguments(arguments):
    with pytest.raises(site_commands.CommandFailed) as failure:
        site_commands.run(["sh", "-c", 'echo "bad login: $@" >&2; exit 3', "sh", *arguments])
    assert str(failure.value).startswith("`sh` ended with code 3") and WORD not in str(failure.value)


def test_track_stores_and_prints_no_secret(monkeypatch, capsys):
    monkeypatch.setenv("MY_SERVICE_TOKEN", f"{WORD}1")
    monkeypatch.setattr(sys, "argv", ["train.py", "--wandb-key", f"{WORD}2"])
    settings = {"hub_token": f"{WORD}3", "data": f"https://me:{WORD}4@example.org/d", "preprocess": "crop"}
    with pytest.raises(subprocess.CalledProcessError), track("m", out="run", settings=settings):
        raise subprocess.CalledProcessError(1, ["upload", *(f"{WORD}{number}" for number in range(1, 5))])
    written = "".join(path.read_text() for path in Path("run").rglob("*") if path.is_file())
    assert WORD not in written + capsys.readouterr().err
    assert "preprocess=crop" in read_json("run/result.json")["spec"]["settings"]


def test_a_refusal_repeats_no_secret():
    assert WORD not in in_process.refusal("doctor", "--hub-token", WORD)


def test_a_result_of_an_older_release_is_reported_without_its_secrets():
    with track("m", warmup_steps=0, out="run") as run:
        run.step()
    result = read_json("run/result.json")
    result["spec"]["command"] = f"train --hub-token {WORD}"
    result["settings"]["{password}"] = WORD
    result["energy"]["reasons"].append(f"command: CommandFailed: `bmc -U admin -X {WORD}` ended with code 1")
    Path("run/result.json").write_text(json.dumps(result))
    for kind in ("html", "md", "json", "csv"):
        done = in_process.perjoule("report", "run", "--out", f"report.{kind}")
        assert WORD not in Path(f"report.{kind}").read_text() + done.stdout + done.stderr


def test_a_studys_journal_keeps_a_secret_for_its_owner_and_resumes_with_it():
    def journal(secret):
        return Journal(Path("study"), "recur-journal", {"command": ["train", "--token", secret]})

    with journal(WORD) as first:
        first.append({"trial": 1})
    with journal(WORD) as again:
        assert again.read(dict) == [{"trial": 1}] and stat.S_IMODE(again.path.stat().st_mode) == 0o600
    with pytest.raises(InputError, match="another secret in its command"), journal("anotherWord"):
        pass


@pytest.mark.slow
def test_a_jobs_secrets_are_only_in_private_files_and_a_resume_still_has_them():
    perjoule("init", "suite")
    Path("bmc").write_text('#!/bin/sh\necho "cannot log in with $*"\n')
    Path("train").write_text('#!/bin/sh\necho "$* $A_LOGIN $S3_SECRET" >> given; sleep 0.3\n')
    for name in ("bmc", "train"):
        Path(name).chmod(0o755)
    site = Path("suite/platform/sites/mine.yaml").absolute()
    command = f"{Path.cwd()}/bmc -X {WORD}1"
    site.write_text(f"scheduler: local\nnode_power_command: {command}\nenvironment: {{S3_SECRET: {WORD}2}}\n")
    settings = ("-p", f"preprocess=export A_LOGIN={WORD}3", f"k={WORD}4", f"directory={Path.cwd()}")
    words = ("custom", "--site", site, "--tag", "CPU", "--out", "../runs", *settings)
    command = ("--", "./train", "--api-key", "{k}", f"--hub-token={WORD}5")
    said = [perjoule("run", *words, *command, cwd="suite")]
    run = Path("runs/000000")
    (run / "000000_benchmark/work/ready").write_text("disk-full\n")
    (run / "000000_benchmark/work/disk_full").touch()
    said.append(perjoule("run", "--resume", run))
    assert Path("given").read_text() == f"--api-key {WORD}4 --hub-token={WORD}5 {WORD}3 {WORD}2\n" * 2
    assert rows((run / "result.csv").read_text())[0]["k"] == "***"

    for kind in ("html", "md", "json", "csv"):
        said.append(in_process.perjoule("report", run, "--recompute", "--out", run / f"report.{kind}"))
    assert WORD not in "".join(done.stdout + done.stderr for done in said)
    files = [path for path in run.rglob("*") if path.is_file()]
    holders = {path for path in files if WORD.encode() in path.read_bytes()}
    assert holders and not [path for path in holders if path.stat().st_mode & 0o077]
    result = run / "000000_benchmark/work/result.json"
    assert result not in holders and result.stat().st_mode & 0o044
    assert read_json(result)["provenance"]["parameters"]["preprocess"].startswith("sha256:")
    assert any("the command printed" in reason for reason in read_json(result)["energy"]["reasons"])

    shown = perjoule("run", *words, "--dry-run", *command, cwd="suite").stdout
    assert "--api-key" in shown and WORD not in shown.replace(f"export A_LOGIN={WORD}3", "")  # shell is shown as typed
