"""A stand-in for ROCm's amdsmi, with the keys, units, sentinels and errors of its releases 6.0 to 7.12.

Checked against the Python package 7.0.2, and against the C++ and Python sources of 6.0 to 6.2. Release 7.12
follows the description of its change to `hip_uuid` and `asic_serial`.

FAKE_AMDSMI is JSON:
  watts       for each device a number, null for "no value", or "unsupported"
  release     6.0, 6.2, 7.0, 7.2 or "7.12"; by default 7.0 if `hip` is given, else 6.2
  hip         HIP's number for each device
  old         an MI200, which has the average power only; else an MI300, which has the current power only
  model       the PCI device id; by default an MI250's if a device gives no power
  partitions  how many devices each GPU is split into
  frozen      the counter stands still
  faults      by function name, the status code that it fails with
  serial      the first device's serial number; 0: no device has one
  busy        for each device the percentage of time in which it works, or null for "no value"
  users       a file of JSON, read at each call: for each device a list of [process id, bytes of its memory]
  limits      a folder that keeps the power limits, and in N.log lists those that device N was given
  root        whether this user may set them; by default, if there is that folder
  cap         the power limit in watts that every device starts with
  health      for each device, what differs from _SOUND. Errors come 0.2 s after `amdsmi_init`
"""

import ctypes
import functools
import json
import os
import time
import zlib
from pathlib import Path

if "FAKE_AMDSMI" not in os.environ:
    print("Unable to find libamd_smi.so library")  # as the real package does where ROCm is not installed
    raise KeyError("libamd_smi.so")
_SETUP = json.loads(os.environ["FAKE_AMDSMI"])
_RELEASE = tuple(map(int, str(_SETUP.get("release", 7.0 if "hip" in _SETUP else 6.2)).split(".")))
_LIBRARY = {(6, 0): (4, 2, 0), (6, 2): (6, 2, 0), (7, 0): (26, 0, 0), (7, 2): (26, 2, 1), (7, 12): (26, 3, 0)}
_WATTS = _SETUP["watts"]
_HAS_SILENT = not all(isinstance(watts, (int, float)) and watts for watts in _WATTS)
_MODEL = _SETUP.get("model", 0x740C if _HAS_SILENT else 0x740F if _SETUP.get("old") else 0x74A1)
_CAP_W = {0x740C: 560, 0x740F: 300, 0x74A0: 550}.get(_MODEL, 750)
_RESOLUTION = ctypes.c_float(15.3).value
_LIMITS = _SETUP.get("limits")
_SERIAL = _SETUP.get("serial", 0xB8C0 << 48 | zlib.crc32(str(_LIMITS).encode()) << 8)
_STATUSES = {1: "INVAL", 2: "NOT_SUPPORTED", 10: "NO_PERM", 30: "BUSY", 32: "NOT_INIT"}
_initialised = []
_SOUND = {
    "clock": 2100,
    "temperature": 70,
    "pcie_width": 16,
    "pcie_speed": 320,
    "level": "AUTO",
    **dict.fromkeys(("prochot", "ppt", "socket_thm", "vr_thm", "hbm_thm"), 0),  # shares of the time
    "correctable": 0,
    "uncorrectable": 0,
    "deferred": 0,
    "pages": [],  # each bad page's status
    "vbios": "022.040.003.043.000001",
    "driver": "6.10.5",
}


class AmdSmiException(Exception):
    pass


class AmdSmiParameterException(AmdSmiException):
    err_code = None


class AmdSmiLibraryException(AmdSmiException):
    def __init__(self, err_code):
        super().__init__(f"Error code:\n\t{err_code} | AMDSMI_STATUS_{_STATUSES[err_code]}")
        self.err_code = err_code


def _check(function):
    code = _SETUP.get("faults", {}).get(function) if _initialised else 32
    if code:
        raise AmdSmiLibraryException(code)


def _takes_handle(function):
    @functools.wraps(function)
    def call(processor_handle, *arguments):
        if not isinstance(processor_handle, ctypes.c_void_p):
            raise AmdSmiParameterException("Invalid parameter")
        _check(function.__name__)
        return function(processor_handle.value - 1, *arguments)

    return call


def _power(index):
    if _WATTS[index] == "unsupported":
        raise AmdSmiLibraryException(2)
    return _WATTS[index] and (min(_WATTS[index], _cap(index)[0] / 1e6) if _LIMITS else _WATTS[index])


def _cap(index):
    """In µW, with the time at which it was set and the joules until then. It outlives the process that set it."""
    file = Path(_LIMITS or "", str(index))
    return json.loads(file.read_text()) if _LIMITS and file.exists() else (_SETUP.get("cap", _CAP_W) * 10**6, 0, 0)


def _joules(index, now):
    _, since, before = _cap(index)
    return before + (_power(index) or 0) * (now - since)


def _serial(index):
    """Partitions have that of their GPU."""
    return _SERIAL and _SERIAL + index // _SETUP.get("partitions", 1)


def _hip_id(index):
    """From 7.12 on this is the compute driver's id, which each partition has of its own."""
    partition = index % _SETUP.get("partitions", 1) if _RELEASE >= (7, 12) else 0
    return _SERIAL and _serial(index) ^ partition << 52


def amdsmi_get_lib_version():
    version = dict(zip(("major", "minor", "release"), _LIBRARY[_RELEASE]), build="")
    return version if _RELEASE >= (7, 0) else {"year": 23 if _RELEASE == (6, 0) else 24, **version}


def amdsmi_init():
    _initialised.append(time.monotonic())


def amdsmi_get_processor_handles():
    _check("amdsmi_get_processor_handles")
    return [ctypes.c_void_p(index + 1) for index in range(len(_WATTS))]


@_takes_handle
def amdsmi_get_gpu_device_uuid(index):
    serial = f"{_serial(index):016x}"
    return f"{serial[:2]}ff{_MODEL:04x}-0000-1000-80{serial[2:4]}-{serial[4:]}"


@_takes_handle
def amdsmi_get_gpu_device_bdf(index):
    gpu, partition = divmod(index, _SETUP.get("partitions", 1))
    return f"0000:{0xC1 + gpu:02x}:00.{partition}"


@_takes_handle
def amdsmi_get_gpu_asic_info(index):
    has_serial = _SERIAL and not (_RELEASE >= (7, 12) and index % _SETUP.get("partitions", 1))
    lacking = "0xFFFFFFFFFFFFFFFF" if _RELEASE >= (7, 0) else "N/A"
    serial = f"0x{_serial(index):016X}" if has_serial else lacking
    # Where the driver has no name, the id stands for it.
    return {
        "market_name": hex(_MODEL),
        "device_id": hex(_MODEL) if _RELEASE >= (6, 2) else _MODEL,
        "asic_serial": serial,
    }


@_takes_handle
def amdsmi_get_power_info(index):
    info = dict.fromkeys(("current_socket_power", "average_socket_power", "gfx_voltage", "power_limit"), 0xFFFF)
    if _power(index) is not None:
        is_mi200 = _SETUP.get("old") or _MODEL < 0x74A0
        info["average_socket_power" if is_mi200 else "current_socket_power"] = int(_power(index))
    return {key: "N/A" if value == 0xFFFF and _RELEASE >= (6, 2) else value for key, value in info.items()}


@_takes_handle
def amdsmi_get_energy_count(index):
    seconds = 1000 if _SETUP.get("frozen") else time.monotonic()
    count = int(_joules(index, seconds) * 1e6 / _RESOLUTION)
    key = "energy_accumulator" if _RELEASE > (6, 2) else "power"
    return {key: count, "counter_resolution": _RESOLUTION, "timestamp": time.monotonic_ns()}


@_takes_handle
def amdsmi_get_power_cap_info(index):
    unit = 10**6 if _RELEASE == (6, 0) else 1
    cap, most = (_cap(index)[0] // unit, _CAP_W * 10**6 // unit) if _power(index) else (0, 0)
    return {"power_cap": cap, "default_power_cap": most, "dpm_cap": 1, "min_power_cap": 0, "max_power_cap": most}


@_takes_handle
def amdsmi_set_power_cap(index, sensor_ind, cap):
    if not isinstance(sensor_ind, int) or not isinstance(cap, int):
        raise AmdSmiParameterException("Invalid parameter")
    if not _SETUP.get("root", _LIMITS):
        raise AmdSmiLibraryException(10)
    if sensor_ind or not _power(index):
        raise AmdSmiLibraryException(2)
    if not 0 <= cap <= _CAP_W * 10**6:
        raise AmdSmiLibraryException(1)
    now, scratch = time.monotonic(), Path(_LIMITS, f"{index}.{os.getpid()}")
    scratch.write_text(json.dumps([cap // 10**6 * 10**6, now, _joules(index, now)]))  # the kernel keeps whole watts
    scratch.replace(Path(_LIMITS, str(index)))
    with Path(_LIMITS, f"{index}.log").open("a") as log:
        print(cap // 10**6, file=log)


@_takes_handle
def amdsmi_get_gpu_activity(index):
    if index % _SETUP.get("partitions", 1):
        raise AmdSmiLibraryException(2)
    percent = _SETUP["busy"][index] if "busy" in _SETUP else None
    lacking = "N/A" if _RELEASE >= (6, 2) else 0xFFFF
    return {"gfx_activity": lacking if percent is None else percent, "umc_activity": lacking, "mm_activity": lacking}


def _health(index):
    return {**_SOUND, **(_SETUP["health"][index] if "health" in _SETUP else {})}


@_takes_handle
def amdsmi_get_gpu_metrics_info(index):
    if index % _SETUP.get("partitions", 1):
        raise AmdSmiLibraryException(2)
    health, is_mi300 = _health(index), _MODEL >= 0x74A0
    lacking, lacking_count = ("N/A", "N/A") if _RELEASE >= (6, 2) else (0xFFFF, 2**64 - 1)
    busy = _SETUP["busy"][index] if "busy" in _SETUP else None
    table = {
        "temperature_edge": lacking if is_mi300 else health["temperature"] - 12,
        "temperature_hotspot": health["temperature"],
        "temperature_mem": health["temperature"] - 10,
        "average_gfx_activity": lacking if busy is None else busy,
        "current_gfxclk": health["clock"],
        "current_gfxclks": [health["clock"] if is_mi300 else lacking] * 8,
        "current_uclk": 1300,
        "pcie_link_width": health["pcie_width"],
        "pcie_link_speed": health["pcie_speed"],
        "pcie_replay_count_acc": 3 if is_mi300 else lacking_count,
        # The binding turns the bits into one truth value, which is also true at the power limit.
        "throttle_status": lacking if is_mi300 else bool(health["ppt"] or health["socket_thm"]),
    }
    if _RELEASE >= (7, 0):
        ticks = int(time.monotonic() * 1000)
        table["accumulation_counter"] = ticks if is_mi300 else lacking_count
        for name in ("prochot", "ppt", "socket_thm", "vr_thm", "hbm_thm"):
            table[f"{name}_residency_acc"] = 900 + int(health[name] * ticks) if is_mi300 else lacking_count
    return table


@_takes_handle
def amdsmi_get_gpu_perf_level(index):
    return f"AMDSMI_DEV_PERF_LEVEL_{_health(index)['level']}"


@_takes_handle
def amdsmi_get_gpu_total_ecc_count(index):
    counts = {"correctable": 5, "uncorrectable": 1}
    if _RELEASE >= (6, 2):
        counts["deferred"] = 0
    fresh = _health(index) if time.monotonic() - _initialised[0] > 0.2 else _SOUND
    return {f"{kind}_count": count + fresh[kind] for kind, count in counts.items()}


@_takes_handle
def amdsmi_get_gpu_bad_page_info(index):
    pages = enumerate(_health(index)["pages"])
    listed = [{"value": n, "page_address": n << 12, "page_size": 4096, "status": status} for n, status in pages]
    return listed if listed or _RELEASE >= (6, 2) else "No bad pages found."


@_takes_handle
def amdsmi_get_gpu_vbios_info(index):
    return {"name": "AMD MI300X", "build_date": "", "part_number": "113-M30001", "version": _health(index)["vbios"]}


@_takes_handle
def amdsmi_get_gpu_driver_info(index):
    return {"driver_name": "amdgpu", "driver_version": _health(index)["driver"], "driver_date": "2015/01/01 00:00"}


@_takes_handle
def amdsmi_get_gpu_board_info(index):
    names = dict.fromkeys(("model_number", "fru_id", "product_name", "manufacturer_name"), "N/A")
    return {**names, "product_serial": f"69240000{index:04}" if _SERIAL else "N/A"}


def _processes(index):
    file = Path(_SETUP.get("users", ""))
    listed = json.loads(file.read_text())[index] if file.is_file() else []
    return [
        {
            "name": "N/A",
            "pid": pid,
            "mem": size + 2**21,
            "engine_usage": {"gfx": 0, "enc": 0},
            "memory_usage": {"gtt_mem": 2**21, "cpu_mem": 0, "vram_mem": size},
        }
        for pid, size in listed
    ]


@_takes_handle
def amdsmi_get_gpu_process_list(index):
    processes = _processes(index)
    return [ctypes.c_uint32(process["pid"]) for process in processes] if _RELEASE == (6, 0) else processes


if _RELEASE == (6, 0):

    @_takes_handle
    def amdsmi_get_gpu_process_info(index, process):
        if not isinstance(process, ctypes.c_uint32):
            raise AmdSmiParameterException("Invalid parameter")
        return next(found for found in _processes(index) if found["pid"] == process.value)


if _RELEASE >= (7, 0):

    @_takes_handle
    def amdsmi_get_gpu_enumeration_info(index):
        return {"hip_id": _SETUP.get("hip", range(len(_WATTS)))[index], "hip_uuid": f"GPU-{_hip_id(index):016x}"}

    @_takes_handle
    def amdsmi_get_gpu_kfd_info(index):
        partition = index % _SETUP.get("partitions", 1) if _MODEL >= 0x74A0 else "N/A"
        return {"kfd_id": 1000 + index, "node_id": 2 + index, "current_partition_id": partition}
