"""The training loop."""

import json
import logging
import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from leanpix.errors import LeanpixError, UsageError
from leanpix.files import atomic_write
from leanpix.smsr import checkpoint, run_folder
from leanpix.smsr.export import export
from leanpix.smsr.hardware import Device, Hardware, open_hardware
from leanpix.smsr.objective import Objective
from leanpix.smsr.patches import Patches, cut_side
from leanpix.smsr.pictures import Library, find_sources
from leanpix.smsr.recipe import schedule
from leanpix.smsr.run_folder import Position, Row
from leanpix.smsr.settings import Settings, choose, load_start
from leanpix.smsr.start import initial_network, make_optimizer
from leanpix.smsr.validation import Validation

_LOG = logging.getLogger("leanpix")
_REPORT_SECONDS = 0.5  # reading the loss makes the host wait for a GPU
_MOST_SAVES = 200  # and one every five minutes, in a run so long that this is more
_CALIBRATION_BATCHES = 32

Report = Callable[[float, Row], None]


def train(
    pictures: Path,
    folder: Path,
    *,
    resume: bool = False,
    device: Device = "auto",
    compiled: bool | None = None,
    report: Report = lambda done, row: None,
    **choices: Any,
) -> list[Row] | None:
    """Train on `pictures` into the run folder `folder`, and return the log (None in all processes but the first).

    `choices` are those of `settings.choose`. `report` is told the share that is done, about twice a second.
    """
    with open_hardware(device, compiled) as hardware:
        return train_on(hardware, pictures, folder, resume, report, choices)


def train_on(
    hardware: Hardware, pictures: Path, folder: Path, resume: bool, report: Report, choices: dict[str, Any]
) -> list[Row] | None:
    """`train`, on hardware that is already open."""
    began, leads = time.monotonic(), hardware.rank == 0
    hardware.wait_for_all()  # the run may start from one that the first process is still writing
    settings = _settings_for(pictures, folder, resume, choices)
    recipe, scale = settings.recipe, settings.architecture.scale
    with TemporaryDirectory(prefix="leanpix-") as scratch:
        sources = find_sources(pictures, Path(scratch))
        library = Library(sources, cut_side(recipe.patch, scale), torch.get_num_threads(), warn=leads)
        validation = Validation(library, recipe.hold_out, scale)
        library.add_drawings(round(recipe.synthetic * (len(sources) - validation.end)))
        patches = Patches(
            library, range(validation.end, len(library.sources)), recipe, scale, hardware.device, hardware.rank
        )
        with closing(patches):
            run = Run(settings, folder, hardware, patches, validation, began)
            hardware.wait_for_all()  # nobody may find the files that the first process is about to write
            if leads:
                run.open_folder(
                    {"pictures": str(pictures), "picture_count": len(sources), "held_out": validation.names}
                )
            run.loop(report)
    return run.position.log if leads else None


def _settings_for(pictures: Path, folder: Path, resume: bool, choices: dict[str, Any]) -> Settings:
    if folder.is_file() or pictures.resolve().is_relative_to(folder.resolve()):
        raise UsageError(f"{folder}: the run needs a folder of its own; choose another with -o")
    if resume and (folder / run_folder.SETTINGS).exists():
        settings = run_folder.read_settings(folder)
        for name, value in settings.differences(choices).items():
            raise UsageError(
                f"{folder}: --resume keeps the run's own {name} ({value}); to change it, start a new run with --init"
            )
        return settings
    if taken := [name for name in run_folder.FILES if (folder / name).exists()]:
        advice = "" if resume else "add --resume to go on with that run, or "
        raise UsageError(f"{folder}: already holds {taken[0]}; {advice}choose another folder with -o")
    return choose(**choices)


class Run:
    """A run in progress, taken up from its folder if that holds a state."""

    def __init__(
        self,
        settings: Settings,
        folder: Path,
        hardware: Hardware,
        patches: Patches,
        validation: Validation,
        began: float,
    ) -> None:
        self.settings, self.recipe, self.folder = settings, settings.recipe, folder
        self.hardware, self.patches, self.validation = hardware, patches, validation
        resumed = (folder / run_folder.STATE).exists()
        start = load_start(settings.init, settings.architecture.scale) if settings.init and not resumed else None
        self.network = initial_network(settings.architecture, self.recipe, start)
        mixed_precision = self.recipe.method == "fast" and hardware.has_bfloat16
        self.objective = Objective(self.network, self.recipe, mixed_precision).to(hardware.device)
        self.optimizer = make_optimizer(self.network, self.recipe)
        self.position = run_folder.read_state(folder, self.objective, self.optimizer) if resumed else Position()
        self.origin = began - self.position.seconds
        self.losses = torch.zeros(2, device=hardware.device)  # their sum and count since the last save
        self.save_seconds = 0.0
        if self.position.done < 1:
            patches.prepare(self.position.step)
        if self.objective.steers(teaching=self.recipe.teach > 0) and not resumed:
            self.objective.calibrate([patches.draw() for _ in range(_CALIBRATION_BATCHES)])

    def open_folder(self, about: dict[str, Any]) -> None:
        """Record a new run and its starting point, or clear away what a kill left half written."""
        for leftover in self.folder.glob(".leanpix-*.part"):
            leftover.unlink()
        if self.position.log:
            _LOG.info("resuming %s at step %d", self.folder, self.position.step)
            count = json.loads((self.folder / run_folder.SETTINGS).read_bytes()).get("picture_count")
            if count != about["picture_count"]:
                _LOG.warning("the run began with %s pictures and now has %d", count, about["picture_count"])
            return
        bicubic, hardware = self.validation.bicubic_psnr(), self.hardware
        about |= {"bicubic_psnr": bicubic, "device": hardware.device.type, "processes": hardware.processes}
        run_folder.write_settings(self.folder, self.settings, about)
        counts = len(self.patches.indices), len(self.validation.pairs)
        _LOG.info("training on %d pictures; on the %d held out, bicubic scores %.2f dB", *counts, bicubic)
        self.save()

    def loop(self, report: Report) -> None:
        """Take the steps that are left."""
        position, leads = self.position, self.hardware.rank == 0
        model = self.hardware.wrap(self.objective)
        reported, first_step = 0.0, position.step
        while position.done < 1:
            self.step(model)
            if position.step == first_step:  # loading and compiling use up time, but must not skip the warm-up
                position.seconds = time.monotonic() - self.origin
            position.step += 1
            self.advance()
            if leads and (position.done >= 1 or self.save_is_due()):
                self.save()
            if leads and position.seconds - reported > _REPORT_SECONDS:
                report(position.done, replace(position.log[-1], step=position.step, loss=self.mean_loss()))
                reported = position.seconds
        if leads:
            self.write_results()
            with atomic_write(self.folder / run_folder.EXPORT) as scratch:
                scratch.write_bytes(export(checkpoint.load(self.folder)).SerializeToString())

    def step(self, model: torch.nn.Module) -> None:
        """Learn from one batch, without waiting for the device."""
        position, device = self.position, self.hardware.device
        moment = schedule(self.recipe, position.step, position.done)
        seeds = np.random.SeedSequence([self.recipe.seed, self.hardware.rank, position.step])
        self.hardware.seed(int(seeds.generate_state(1)[0]))
        self.patches.prepare(position.step)
        temperature, weight = (torch.full((), x, device=device) for x in (moment.temperature, moment.sparsity_weight))
        losses = model(*self.patches.draw(), temperature, weight, moment.teaching)
        losses.total.backward()
        for group in self.optimizer.param_groups:
            group["lr"] = moment.learning_rate
        self.optimizer.step()
        self.optimizer.zero_grad()
        if losses.excess is not None:
            self.objective.steer(self.hardware.average(losses.excess), position.done)
        self.losses[0] += losses.picture
        self.losses[1] += 1

    def advance(self) -> None:
        """Move along the schedule: by the step, or by the clock, which keeps back the time for the last save."""
        position, now = self.position, time.monotonic() - self.origin
        if self.recipe.minutes is None:
            position.done = position.step / self.recipe.steps
        else:
            spent, left = now - position.seconds, 60 * self.recipe.minutes - self.save_seconds - position.seconds
            done = 1.0 if spent >= left else position.done + (1 - position.done) * spent / left
            position.done = self.hardware.agree(done)
        position.seconds = now

    def save_is_due(self) -> bool:
        """Saves come often while the run is young, and never take more than a twentieth of its time."""
        position = self.position
        interval = max(20 * self.save_seconds, min(position.seconds / position.done / _MOST_SAVES, 300))
        return position.seconds - position.log[-1].seconds >= interval

    def mean_loss(self) -> float | None:
        """Of the steps since the last save, or else as logged then."""
        total, count = self.losses.tolist()
        if not math.isfinite(total):
            raise LeanpixError(
                f"training diverged by step {self.position.step}; {self.folder} keeps the last good weights. "
                "Start again with a lower --learning-rate"
            )
        return total / count if count else self.position.log[-1].loss if self.position.log else None

    def save(self) -> None:
        """Score the held-out pictures, and write the state."""
        position, began, loss = self.position, time.monotonic(), self.mean_loss()
        score = self.validation.score(self.network)
        rate = schedule(self.recipe, position.step, position.done).learning_rate
        position.seconds = time.monotonic() - self.origin
        position.log.append(Row(position.step, round(position.seconds, 2), rate, loss, *score))
        self.losses.zero_()
        run_folder.write_state(self.folder, self.objective, self.optimizer, position)
        if position.done < 1:
            self.write_results()
        self.save_seconds = time.monotonic() - began

    def write_results(self) -> None:
        """The files that follow from the state."""
        last = self.position.log[-1]
        record = {"recipe": asdict(self.recipe), "steps": last.step, "held_out_psnr": last.psnr}
        checkpoint.save(self.network.to_checkpoint(record), self.folder / checkpoint.RUN_WEIGHTS)
        run_folder.write_log(self.folder, self.position.log)
        run_folder.draw_curves(self.folder, self.position.log)
