"""Flags -> one frozen config -> a pipeline. Nothing else knows of flags."""

import sys
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from absl import flags

import ctgcn
from ctgcn.config import CHOICES, PHANTOM_PATIENTS, Config
from ctgcn.errors import InputError
from ctgcn.reporting.console import printable

USAGE = """Chest CT classification with graph networks. For research, not diagnosis.

  ctgcn --experiment=covid_cv                      a synthetic phantom cohort
  ctgcn --experiment=inspect --data=manifest.csv   what is in a cohort, and what is wrong with it
  ctgcn --experiment=covid_cv --data=manifest.csv  cross-validation on your scans
"""
EXPERIMENTS = {"covid_cv": "covid_cv", "inspect": "inspect_cohort"}
PLACES = {
    "data": "A manifest, or a folder with a subfolder for each class. Left out: the phantom.",
    "workdir": "Where the results go. Left out: a folder under runs/, named from the settings.",
    "cache_dir": "Where preprocessed scans are kept. Left out: your user's cache folder.",
    "scans": "The folder of a manifest's scans, if they are not beside it.",
    "columns": "The manifest's own column names, as in label=PCR,patient=Study ID.",
    "classes": "Labels to keep and merge, as in normal=CT-0,covid=CT-1+CT-2.",
    "series": "The DICOM series to read where there are several: number, UID or description.",
    "write_phantom": "Write the phantom cohort to this folder, as NIfTI with a manifest, and stop.",
}
SETTINGS = {
    "folds": "Cross-validation folds. A manifest's fold column overrides this.",
    "seeds": "How many times to repeat the cross-validation.",
    "seed": "The first seed.",
    "split": "What is held out together.",
    "methods": "Which of cnn, gcn and metadata to report.",
    "positive": "The positive class. Left out: the one that does not read as healthy.",
    "recipe": "paper trains the published network for exactly the epochs asked. best is the same.",
    "shape": "The network's input size. Left out: 64,64,32, or 32,32,16 for the phantom.",
    "widths": "The channels of each convolution. The last is the number of features.",
    "epochs": "Epochs of diagnosis training.",
    "pretrain_epochs": "Epochs of vendor pre-training; 0 skips it.",
    "batch_size": "Scans in a CNN step.",
    "learning_rate": "The peak of the CNN's one-cycle schedule.",
    "conv": "How convolutions are computed. auto is matmul on a CPU and native elsewhere.",
    "selected_features": "CNN features that recursive elimination keeps for the graph.",
    "gcn_variant": "How training labels enter the graph. eq8 is the paper's Eq. 8 read literally.",
    "gcn_order": "The Chebyshev order; 3 means four terms.",
    "gcn_hidden": "The GCN's hidden width.",
    "gcn_epochs": "The GCN's epochs.",
    "gcn_learning_rate": "The GCN's Adam step size.",
    "gcn_dropout": "The GCN's dropout rate.",
    "gcn_l2": "The penalty on half the squared weights of the GCN's first layer.",
}


def _define() -> flags.FlagValues:
    values = flags.FlagValues()
    flags.DEFINE_enum("experiment", "covid_cv", list(EXPERIMENTS), "What to run.", values)
    for name, text in PLACES.items():
        flags.DEFINE_string(name, None, text, values)
    flags.DEFINE_bool(
        "skip_unreadable", False, "Go on without unusable scans, and list them.", values
    )
    flags.DEFINE_integer(
        "phantom_patients", PHANTOM_PATIENTS, "The phantom's size.", flag_values=values
    )
    for field in fields(Config):
        name, text = field.name, SETTINGS[field.name]
        default: Any = field.default
        if name in CHOICES:
            flags.DEFINE_enum(name, default, CHOICES[name], text, values)
        elif isinstance(default, int):
            flags.DEFINE_integer(name, default, text, flag_values=values)
        elif isinstance(default, float):
            flags.DEFINE_float(name, default, text, flag_values=values)
        else:
            flags.DEFINE_string(name, default and ",".join(map(str, default)), text, values)
    return values


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _sizes(name: str, text: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, _items(text.lower().replace("x", ","))))
    except ValueError:
        raise InputError(
            f"--{name} takes whole numbers with commas between, not {text!r}."
        ) from None


def _config(values: flags.FlagValues) -> Config:
    given: dict[str, Any] = {name: values[name].value for name in SETTINGS}
    given["methods"] = tuple(_items(given["methods"].lower()))
    for name in ("shape", "widths"):
        if given[name] is not None:
            given[name] = _sizes(name, given[name])
    return Config(**given)


def _pairs(text: str | None) -> list[tuple[str, str]]:
    """a=b,c is (a, b) and (c, c)."""
    parts = (item.partition("=") for item in _items(text or ""))
    return [(left.strip(), (right if equals else left).strip()) for left, equals, right in parts]


def cohort(values: flags.FlagValues) -> "ctgcn.Cohort":
    if values.data is None:
        for name in ("scans", "columns", "classes", "series"):
            if values[name].present:
                raise InputError(f"--{name} needs --data.")
        return ctgcn.phantom_cohort(values.phantom_patients, values.cache_dir)
    classes: dict[str, list[str]] = {}
    for name, labels in _pairs(values.classes):
        classes.setdefault(name, []).extend([labels] if labels == name else labels.split("+"))
    return ctgcn.open_cohort(
        values.data,
        scans=values.scans,
        columns={role.lower(): name for role, name in _pairs(values.columns)},
        classes=classes,
        series=values.series or "",
        skip_unreadable=values.skip_unreadable,
        cache_dir=values.cache_dir,
    )


def parse(arguments: Sequence[str]) -> tuple[flags.FlagValues, Config]:
    values = _define()
    try:
        stray = values(["ctgcn", *arguments])[1:]
    except flags.Error as error:
        raise InputError(f"{error}\nSee --help.") from error
    if stray:
        raise InputError(f"{stray[0]!r} is not a flag. Flags look like --data=PATH; see --help.")
    for name in PLACES:
        if values[name].value == "":  # most likely an unset shell variable
            raise InputError(f"--{name} is empty.")
    return values, _config(values)


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    if {"-h", "--help", "--helpfull", "--helpshort"} & set(arguments):
        print(USAGE + _define().module_help(__name__))
        return 0
    try:
        values, config = parse(arguments)
        if values.write_phantom:
            manifest = ctgcn.write_phantom(values.write_phantom, values.phantom_patients)
            print(f"Wrote a synthetic cohort. Run on it with --data={manifest}")
        else:
            listed = cohort(values)  # first, since a pipeline takes seconds to import
            getattr(ctgcn, EXPERIMENTS[values.experiment])(listed, config, values.workdir)
    except (InputError, OSError) as error:
        print(printable(f"Error: {error}"), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return 0
