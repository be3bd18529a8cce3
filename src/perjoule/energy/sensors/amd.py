"""AMD GPUs, through amdsmi. There is one channel for each card of which the process has a device."""

from __future__ import annotations

from functools import partial
from statistics import fmean
from typing import Any, Callable

from perjoule.energy.channel import BUSY_SHIFT, SHARED, Channel, Reading, SensorAbsent, Target
from perjoule.energy.driver_calls import DriverCalls, SlowCalls
from perjoule.energy.sensors.amd_cards import Cards, busy_percent, caps_w, is_lacking, joules, users, watts
from perjoule.energy.sensors.amd_health import AmdHealth
from perjoule.energy.sensors.visible import unidentified
from perjoule.energy.sharing import has_strangers, node_is_shared


class AmdSensor:
    def __init__(self, target: Target) -> None:
        self._target, self._calls = target, DriverCalls(target.on_event, is_lacking)
        self.cards = Cards(self._calls)
        self.devices = self.cards.chosen(target.devices)
        self.doubts = self.cards.doubts
        ours = [card for card in self.cards.all if set(card).intersection(self.devices)]
        if not ours:
            raise SensorAbsent("no AMD GPU is visible to this process")
        self._ours = ours
        self.channels = [self._channel(card) for card in ours]
        self._shares_cpus = [channel.scope == "module" and node_is_shared() for channel in self.channels]
        self._has_strangers = [False] * len(ours)
        self._users = SlowCalls(self._calls, "the GPU's other users", self._renew_users)

    def _channel(self, card: list[int]) -> Channel:
        cards, at = self.cards, card[0]
        model, two_dies = cards.model(at), cards.has_two_dies(at)  # a device cgroup may hide one of them
        if two_dies and not cards.has_sensor(at):
            self.doubts.append(f"GPU {at} has no sensor: it is on the card's other die, which this job cannot see")
        caps = self._calls.ask("the power limit", lambda: caps_w(cards.handles[at]), optional=True) or (0, 0, 0)
        facts = {"model": model, "enforced_limit_w": caps[0], "max_limit_w": caps[2]}
        covers = 2 if two_dies else len(card)
        return Channel(
            f"rocm:{at}",
            cards.identity(at) or unidentified(at, self._target, self.doubts),
            "module" if "MI300A" in (model or "") else "gpu",  # that socket holds CPU cores and their memory too
            tick_s=0.1,
            covers=covers,
            facts={name: value for name, value in facts.items() if value} or None,
            owned=[part for part, device in enumerate(card) if device in self.devices] if covers > 1 else None,
        )

    def health(self) -> list[AmdHealth]:
        """Returns a reader for each of the job's GPUs. An MI250 has two, and an MI300's partitions are one."""
        readers = []
        for card, channel in zip(self._ours, self.channels):
            gpus = card[:1]
            if self.cards.has_two_dies(card[0]):
                gpus = [at for at in card if at in self.devices]
            readers += [AmdHealth(self.cards, at, channel) for at in gpus]
        return readers

    def _of_devices(self, about: str, read: Callable[[Any], Any], card: list[int]) -> list[Any]:
        """Returns the answers of those of a card's devices that give one."""
        handles = (self.cards.handles[at] for at in card)
        answers = [self._calls.ask(about, partial(read, handle), optional=True) for handle in handles]
        return [answer for answer in answers if answer is not None]

    def _renew_users(self) -> None:
        for position, card in enumerate(self._ours):
            pids = set().union(*self._of_devices("the GPU's other users", users, card))
            self._has_strangers[position] = has_strangers(pids, self._target)

    def _reading(self, card: list[int], shared: bool) -> Reading:
        handle, state = self.cards.handles[card[0]], SHARED if shared else 0
        power = self._calls.ask("the power", lambda: watts(handle))
        counter = self._calls.ask("the energy counter", lambda: joules(handle), optional=True)
        if busy := self._of_devices("the busy time", busy_percent, card):
            state |= round(fmean(busy)) + 1 << BUSY_SHIFT
        return power, counter, state

    def read(self) -> list[Reading]:
        self._users.watch()
        readings = []
        for card, shares_cpus, strangers in zip(self._ours, self._shares_cpus, self._has_strangers):
            readings.append(self._reading(card, shares_cpus or strangers))
        return readings
