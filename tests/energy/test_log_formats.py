"""Each format of power log: whole, cut at any byte, with stray lines, and with several devices."""

import itertools
import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from support.in_process import perjoule, refusal

from perjoule.core.errors import InputError
from perjoule.energy.logs import PowerLog

LOST = "Unable to determine the device handle for GPU1: 0000:5E:00.0: Unknown Error\n"


def clock(second):
    """Midnight passes at second 3."""
    return f"23:59:{57 + second}" if second < 3 else f"00:00:{second - 3:02}"


def day(second, mark=""):
    return mark.join(["2031", "05", "07" if second < 3 else "08"])


def long(header, row, repeat=1000):
    """A row for each device. `samples` holds each second's watts by device."""
    return lambda samples: "".join(
        header * (second % repeat == 0) + "".join(row(second, *device) + "\n" for device in enumerate(watts))
        for second, watts in enumerate(samples)
    )


def wide(header, row):
    return lambda samples: "\n".join([header(range(len(samples[0]))), *itertools.starmap(row, enumerate(samples)), ""])


FORMATS = {
    "smi": long("timestamp, index, power.draw [W]\n", lambda s, d, w: f"{day(s, '/')} {clock(s)}.250, {d}, {w:.2f} W"),
    "smi-nounits": long("index, timestamp, power.draw [W]\n", lambda s, d, w: f"{d}, {1900000000 + s}, {w:.2f}"),
    "smi-time-last": long("power.draw [W], index, timestamp\n", lambda s, d, w: f"{w}, {d}, {1900000000 + s}.25"),
    "smi-id-last": long("timestamp [s], power.draw [W], index\n", lambda s, d, w: f"{s}, {w} W, {'1' * (d + 1)}"),
    "smi-hosts": long("host,time_s,index,power.draw\n", lambda s, d, w: f"n{d // 2},{s},{d % 2},{w}"),
    "dmon": long(
        "#Date       Time        gpu   pwr gtemp\n#YYYYMMDD   HH:MM:SS    Idx     W     C\n",
        lambda s, d, w: f" {day(s)}   {clock(s)}  {d:5} {w:5}     -",
        repeat=3,
    ),
    "dmon-time": long("#Time  gpu  pwr\n#HH:MM:SS  Idx  W\n", lambda s, d, w: f" {clock(s)}  {d}  {w}", repeat=3),
    "dmon-bare@1": long("# gpu   pwr gtemp\n# Idx     W     C\n", lambda s, d, w: f"{d:5} {w:5}    41", repeat=3),
    "amd-smi": long(
        "\ntimestamp,gpu,socket_power,gfx_voltage,power_management\r\n",
        lambda s, d, w: f"{1900000000 + s},{d},{w},N/A,ENABLED\r",
        repeat=1,
    ),
    "jpwr": wide(
        lambda devices: ",timestamps," + ",".join(f"pynvml:{d}" for d in devices),
        lambda s, watts: f"{s},{1900000000.5 + s}," + ",".join(f"{w}.0" for w in watts),
    ),
    "caraml": wide(
        lambda devices: ",timestamps," + "".join(f"pynvml:{d}," for d in devices) + "nodename,rank",
        lambda s, watts: f"{s},{1900000000.5 + s}," + "".join(f"{w}.0," for w in watts) + "n7,12",
    ),
    "spreadsheet": wide(
        lambda devices: "Time (ms);" + ";".join(f"GPU {d} power (kW)" for d in devices),
        lambda s, watts: f"{s * 1000};" + ";".join(f"0,{w}" for w in watts),
    ),
    "american": wide(
        lambda devices: "".join(f"GPU {d} (W)," for d in devices) + "Time",
        lambda s, watts: (
            "".join(f"{w}," for w in watts)
            + (f"5/7/2031 11:59:{57 + s} PM" if s < 3 else f"5/8/2031 12:00:0{s - 3} AM")
        ),
    ),
    "unix-ms": long("gpu,Power (W),timestamp\n", lambda s, d, w: f"{d},{w},{1900000000000 + 1000 * s}"),
    "zeus": wide(lambda _: "Time,Power", lambda s, watts: f"{day(s, '-')} {clock(s)}.000000007,{watts[0]}000"),
}


def readings(name, text):
    """Each channel's watts, and its seconds since the first row."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name.partition("@")[0]).write_bytes(text.encode())
        rows = list(PowerLog(Path(folder, name)).rows())
    columns = zip(*(watts for _, watts in rows), strict=True)
    return [
        [(round(t - rows[0][0], 3), round(w, 6)) for (t, _), w in zip(rows, column, strict=True) if w is not None]
        for column in columns
    ]


def replayed(text, name="log.csv"):
    Path("log.csv").write_text(text)
    report = perjoule("measure", "--methods", f"replay:{name}").stdout
    return float(re.search(r"\(([\d.]+) J\)", report)[1]), report


def refused(text):
    Path("log.csv").write_text(text)
    return refusal("measure", "--methods", "replay:log.csv")


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
@settings(max_examples=40)
@given(st.data())
def test_a_log_cut_at_any_byte_gives_its_whole_rows_and_no_other_number(name, data):
    devices = 1 if name == "zeus" else data.draw(st.integers(1, 3))
    samples = data.draw(st.lists(st.tuples(*[st.integers(100, 999)] * devices), min_size=4, max_size=6))
    text = FORMATS[name](samples)
    truth = [list(enumerate(column)) for column in zip(*samples, strict=True)]
    assert readings(name, text) == truth

    cut = len(text) - data.draw(st.integers(1, len(text)))
    whole = sum(len(FORMATS[name](samples[:n])) <= cut for n in range(1, len(samples) + 1))
    try:
        found = readings(name, text[:cut])
    except InputError:
        assert whole < 2
        return
    for read, true in zip(found, truth, strict=True):
        assert len(read) >= whole and read == true[: len(read)]


@pytest.mark.parametrize("name", FORMATS)
def test_stray_lines_anywhere_cost_nothing(name):
    text = FORMATS[name]([(100 + n, 300 - n) for n in range(5)])
    lines = text.splitlines(keepends=True)
    for at, stray in zip(range(len(lines) + 1), itertools.cycle(['"Terminated\n', "Error 15: no answer, retrying\n"])):
        assert readings(name, "".join([*lines[:at], stray, *lines[at:]])) == readings(name, text)
    assert readings(name, text + "\0" * 300) == readings(name, text)


@pytest.mark.slow
@given(st.data())
def test_interleaved_devices_are_all_counted_or_the_log_is_refused(data):
    hosts, gpus = data.draw(st.integers(1, 3)), data.draw(st.integers(1, 20))
    named = data.draw(st.sets(st.sampled_from(["hostname", "index"])))
    lag_s = data.draw(st.sampled_from([0, 0.001, 0.004]))
    devices = list(itertools.product(range(hosts), range(gpus)))
    rows = [
        (second + at * lag_s, *device)
        for second in range(8)
        for at, device in enumerate(data.draw(st.permutations(devices)) if second < 2 else devices)
    ]
    if "hostname" in named and data.draw(st.booleans()):
        rows.sort(key=lambda row: row[1])  # one file after another
    text = "hostname, time_s, index, serial, power.draw [W]\n" + "".join(
        f"{f'n{h}' * ('hostname' in named)}, {t:.3f}, {g if 'index' in named else '[N/A]'}, 0, {100 + h + g} W\n"
        for t, h, g in rows
    )
    if (hosts == 1 or "hostname" in named) and (gpus == 1 or "index" in named):
        found = sorted([watts for _, watts in series] for series in readings("log", text))
        assert found == sorted([100 + h + g] * 8 for h, g in devices)
    else:
        with pytest.raises(InputError, match="`hostname`" if "index" in named else "`index`"):
            readings("log", text)


def table(header, row, seconds=41):
    """Its time column is given the unit of seconds, which a time of day ignores."""
    header = re.sub(r"\b(Time|time|timestamp)\b", r"\1 (s)", header)
    return header + "\n" + "".join(row(second) + "\n" for second in range(seconds))


def turns(header, *rows):
    """Evenly spaced, so that the times give nothing away."""
    return table(f"Time,{header}", lambda s: "\n".join(f"{s + n / len(rows)},{r}" for n, r in enumerate(rows)))


def ranks(header, *rows):
    return table(
        f"timestamp,{header},power.draw", lambda s: "\n".join(f"{s + n / 500},{r}" for n, r in enumerate(rows))
    )


@pytest.mark.parametrize(
    ("text", "watts"),
    [
        (ranks("host,rank,index", "a,0,0,100", "a,0,1,200", "a,1,0,100", "a,1,1,200"), 300),
        (ranks("host,rank,index,uuid", "a,0,0,GPU-x,100", "a,1,0,GPU-y,200"), 300),
        (ranks("host,rank,index", "a,0,0,100", "b,1,0,200"), 300),
        (ranks("rank", "0,100", "1,200"), 300),
        (ranks("name,serial", "Tesla T4,[N/A],60", "Tesla V100,[N/A],240"), 300),
        (ranks("uuid,index", "[N/A],0,100", "[N/A],1,200"), 300),
        (table("timestamp,power.draw [W],power.draw.instant [W]", lambda s: f"{s},[N/A],300"), 300),
        (table("timestamp,power.draw [W],power.draw.instant [W]", lambda s: f"{s},300,100"), 300),
        (table("timestamp,power.draw [W],module.power.draw.average [W]", lambda s: f"{s},[N/A],300"), 300),
        (table("timestamp,gpu,average_socket_power,current_socket_power", lambda s: f"{s},0,N/A,300"), 300),
        (table("timestamp,gpu,socket_power", lambda s: f"{s},0,300\n{s},1,0"), 300),
        (table("unix_s,rack_power_w,limit_w", lambda s: f"{s},9000,12000"), 9000),
        (table("Date,Time,Watts", lambda s: f"{day(s, '-')},{clock(s)},300"), 300),
        (table("time,Power (mW)", lambda s: f"2031-03-30T0{1 + s % 2}:00:{s:02}+0{1 + s % 2}:00,300000"), 300),
        (table("Time,GPU0 (W),GPU1 (W),CPU (W)", lambda s: f"{s},100,120,80"), 300),
        (table("Time,GPU0 (W),GPU1 (W),Total (W)", lambda s: f"{s},100,120,300"), 300),
        (table("Time,Power (W),Other meter (W)", lambda s: f"{s},,300"), 300),
        (table("Time;Power (W)", lambda s: f"{s};2,500"), 2.5),
        (table("Time,Power/W,tokens/W", lambda s: f"{s},300,50"), 300),
        (table("Time,Watts", lambda s: f"5 Oct 2031 10:00:{s:02},300"), 300),
        ("Power,Time\n" + "".join(f"3.0E+05,10:00:{s:02}\n" for s in range(41)), 300),
        (table("Time,Power / W", lambda s: f"{s},300"), 300),
        (table("Time,Watts", lambda s: f"31.01.2031 10:00:{s:02} UTC,300"), 300),
        (table("Time,Watts", lambda s: f"{30 + (s > 2)}/01/2031 {clock(s)},300"), 300),
        (table("Time,host,rank,Node (W)", lambda s: f"{s},a,0,300\n{s},a,1,300"), 300),
        (table("Time,host,rank,GPU0 (W),GPU1 (W)", lambda s: f"{s},a,0,100,200\n{s},a,1,100,200"), 300),
        (table("Time,Power (W),Remark", lambda s: f"{s},300" + ",warm" * (s < 9)), 300),
        (table("timestamp,gpu,socket_power", lambda s: f"{int(s * 40 / 30)},0,300", seconds=31), 300),
        (table("Time,device,Watts", lambda s: f"{s},gpu0,90\n{s},gpu1,110\n{s},Total,200"), 200),
        (table("Time,device,Watts", lambda s: f"{s},0,90\n{s},1,110\n{s},sum,200"), 200),
        (table("Time,sensor,Watts", lambda s: f"{s},node,400\n{s},gpu0,110\n{s},cpu,70"), 400),
        (table("Time,sensor,Watts", lambda s: f"{s},gpu0,110\n{s},cpu,70"), 180),
        (table("Time,meter,Watts", lambda s: f"{s},left,110\n{s},right,70"), 180),
        (table("Time,IPU 0 (W),Total (W)", lambda s: f"{s},100,300"), 300),
        (table("Time,Total Board Power (W),CPU (W)", lambda s: f"{s},200,70"), 270),
        (table("Time,gpu,Power (W),CPU (W)", lambda s: f"{s},0,90,70\n{s},1,110,70"), 270),
        (table("Time,index,power.draw,CPU (W)", lambda s: f"{s},0,90,70\n{s},1,110,"), 270),
        (table("id,Time,name,Watts", lambda s: f"{s},{s},{'train' if s % 4 else 'eval'},300"), 300),
        (table("Time,Watts", lambda s: f"{s},{50 if s % 4 < 2 else 350}"), 200),
        (table("Time,index,Watts", lambda s: f"{s},0,{50 if s % 2 else 350}"), 200),
        (table("Date,Time,Watts", lambda s: f"{7 + (s > 2):02}/05/2031,{clock(s)},300"), 300),
        (table("Time,Watts", lambda s: f"12:59:{40 + s} PM,300" if s < 20 else f"1:00:{s - 20:02} PM,300"), 300),
    ],
)
def test_each_device_counts_once(text, watts):
    joules, report = replayed(text)
    assert joules == approx(40 * watts, rel=1e-3) and "incomplete" not in report


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (ranks("host,rank,index", "a,0,0,100", "a,1,0,100"), "Add a column `uuid`"),
        (ranks("host,rank,index", "a,0,0,100", "a,0,1,100", "a,1,0,200", "a,1,1,200"), "Add a column `uuid`"),
        (ranks("rank,index", "0,0,100", "0,1,100", "1,0,100", "1,1,100"), "Add a column `hostname`"),
        (table("timestamp,index,power.draw", lambda s: f"{s}.1,0,100\n{s}.4,0,100"), "Add a column `hostname`"),
        (table("timestamp,power.draw", lambda s: f"{s},100\n{s}.5,300"), "`index` or `uuid`"),
        (table(",timestamps,pynvml:0", lambda s: f"{s},{s},100\n{s},{s}.5,100"), "Add a column `hostname`"),
        (table("Time,Power (W),Smoothed (W)", lambda s: f"{s},100,100"), "same hardware twice"),
        (table("Time,Power (W)", lambda s: f'{s},"1,234"' if s else "0,987.5"), "line 3: Power (W) is 1,234"),
        (table("Time;Power (W)", lambda s: f"{s};1.234" if s else "0;987,5"), "thousands"),
        (table("Time,tokens/W", lambda s: f"{s},50"), "not a power log"),
        (table("Time,GFLOPS / Watt,Efficiency (tokens/W)", lambda s: f"{s},50,9"), "not a power log"),
        (table("Time,Power (MW)", lambda s: f"{s},1"), "another unit"),
        ("0,100\n" + table("Time,Power (W)", lambda s: f"{s + 1},100"), "line 1 is a row of data"),
        ("time_s,gpu,pwr\n0,0,100\n1,0,100\ntime_s,pwr,gpu\n2,100,0\n", "line 4 is a header with other columns"),
        (FORMATS["dmon-bare@1"]([(100,)] * 3), "replay:"),
        (turns("Watts", "100", "220"), "`index` or `uuid`"),
        (table("Time,sensor,Watts", lambda s: f"{s},package-0,90\n{s},core,70"), "same hardware twice"),
        (table("Time,gpu,Watts", lambda s: f"{s},0,90\n{s},1,70\n{s},mean,80"), "same hardware twice"),
        (table("Time,host,Watts", lambda s: f"{s},a,90\n{s},b,70\n{s},total,160"), "Remove them"),
        (table("Time,GPU (W),Total Board Power (W)", lambda s: f"{s},100,120"), "same hardware twice"),
        (table("Time,Power 1s (W),Power 10s (W)", lambda s: f"{s},100,100"), "same hardware twice"),
        (table("Time,GPU p50 (W),GPU p99 (W)", lambda s: f"{s},100,120"), "same hardware twice"),
        (table("Time,gpu,GPU (W),CPU (W)", lambda s: f"{s},0,90,70\n{s},1,90,71"), "one sensor or one for each"),
        (table("Time,GPU (W),Memory (W)", lambda s: f"{s},100,20"), "same hardware twice"),
        ("time_s,power.draw,index\n0,100,1\n0,100,1", "fewer than two samples"),
        ("BZh91AY&SY", "an unpacked CSV file"),
    ],
)
def test_what_cannot_be_told_is_refused_with_its_remedy(text, words):
    assert words in refused(text)


@pytest.mark.parametrize(
    "text",
    [
        turns("name,Watts", "gpu0,100", "gpu1,101", "gpu2,102", "gpu3,103"),
        turns("Device Name,Watts", "a,100", "b,101", "c,102", "d,103"),
        turns("id,Watts", "0,100", "1,101", "2,102", "3,103"),
        turns("instance,gpu,Watts", "a,0,100", "a,1,101", "b,0,102", "b,1,103"),
        turns("instance,id,Watts", "a,0,100", "a,1,101", "b,0,102", "b,1,103"),
    ],
)
def test_labels_that_take_turns_are_devices(text):
    assert [{watts for _, watts in series} for series in readings("log", text)] == [{100}, {101}, {102}, {103}]


def test_a_log_without_times_takes_its_interval():
    assert replayed(FORMATS["dmon-bare@1"]([(100, 200)] * 5), "log.csv@2.5")[0] == 3000


@pytest.mark.parametrize("name", ["smi", "dmon", "dmon-bare@1"])
@pytest.mark.parametrize(("lost_from", "joules"), [(11, 4000 + 2000), (0, 4000)])
def test_a_lost_gpu_costs_its_own_rows_and_is_noticed(name, lost_from, joules):
    lines = FORMATS[name]([(100, 200 if second < lost_from else 777) for second in range(41)]).splitlines(True)
    found, report = replayed(
        "".join(LOST if " 777" in line else line for line in lines), "log.csv" + "@1" * ("@" in name)
    )
    assert found == joules and "incomplete" in report


def test_a_logger_that_was_killed_and_started_again():
    header = "time_s, index, power.draw [W]\n"
    assert replayed(f"{header}0, 0, 300 W\n1, 0, 300 W\n2, 0, 3{header}3, 0, 300 W\n4, 0, 30\n")[0] == 900


def test_a_cut_row_that_was_given_a_line_break_is_still_cut():
    header = "# Time_s gpu pwr gtemp\n"
    assert replayed(f"{header}0 0 300 40\n1 0 3\n2 0 300 40\n3 0 3\n{header}4 0 300 40\n")[0] == 1200


def test_a_column_that_stops_costs_only_its_device():
    joules, report = replayed(table("Time,GPU0 (W),GPU1 (W)", lambda s: f"{s},100" + ",200" * (s <= 10)))
    assert joules == 4000 + 2000 and "incomplete" in report


def test_a_gpu_that_loses_its_uuid_stays_one_device():
    rows = table("time,index,uuid,power.draw", lambda s: f"{s},0,{'[Unknown Error]' if s == 9 else 'GPU-x'},100")
    assert len(readings("log", rows)) == 1


def test_the_logs_own_limit_bounds_its_readings():
    text = table("time,power.draw [W],power.limit [W]", lambda s: f"{s},{590 if s == 9 else 100} W,160.00 W")
    joules, report = replayed(text)
    assert joules == 4000 and "at its limit of 160 W" in report


def timed(times, header="time"):
    return f"{header},index,Power (W)\n" + "".join(f"{time},0,100\n" for time in times)


def time_of_day(second, mark=""):
    return mark.join(f"{part:02}" for part in (second // 3600 % 24, second // 60 % 60, second % 60))


@pytest.mark.parametrize(
    "times",
    [
        range(0, 9000, 250),  # perhaps milliseconds
        [at / 10 for at in range(50)],
        [time_of_day(34170 + at) for at in range(61)],  # HHMMSS
        [47000 + at / 86400 for at in range(50)],  # a spreadsheet's days
    ],
)
def test_numbers_with_no_unit_are_refused(times):
    assert "as in `Time (s)` or `Time (ms)`" in refused(timed(times))


@pytest.mark.parametrize(("header", "seconds"), [("time (ms)", 9), ("elapsed_s", 9000), ("Time/min", 540_000)])
def test_the_header_gives_the_unit(header, seconds):
    assert replayed(timed(range(0, 9001, 250), header))[0] == 100 * seconds


@pytest.mark.parametrize("per_second", [1, 10**3, 10**6, 10**9])
def test_unix_times_are_known_by_their_size(per_second):
    assert replayed(timed((1_900_000_000 + at) * per_second for at in range(41)))[0] == 4000


@pytest.mark.parametrize(("leap", "zone", "seconds"), [(3600, "", None), (3600, "Z", 3640), (3500, "", 3540)])
def test_an_hour_that_may_be_a_clock_change_is_refused(leap, zone, seconds):
    text = timed(time_of_day(7180 + at + leap * (at >= 20), ":") + zone for at in range(41))
    if seconds:
        assert replayed(text)[0] == 100 * seconds
    else:
        assert "Add the zone" in refused(text)


@pytest.mark.parametrize(("offset", "mixed"), [(0.473, True), (0.503, False)])
def test_two_loggers_show_in_the_rhythm_of_their_rows(offset, mixed):
    text = timed((f"{at // 2 + at % 2 * offset:.3f}" for at in range(81)), "time (s)")
    if mixed:
        assert "Add a column `hostname`" in refused(text)
    else:
        assert replayed(text)[0] == 4000


@pytest.mark.parametrize(
    ("above", "last", "kept"),
    [
        ("100", "101", True),
        ("100", "10", False),
        ("100.25", "99.75", True),
        ("100.25", "99.7", False),
        ("100.25 W", "9 W", True),
        ("100.00000000000001", "99.1234567890123", True),
    ],
)
def test_a_last_row_with_no_line_break_counts_if_it_is_written_in_full(above, last, kept):
    (series,) = readings("log", f"Time (s),Power (W)\n0,{above}\n1,{above}\n2,{last}")
    assert len(series) == 2 + kept
