"""The flags, their help, and the frozen config that they spell."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

from absl import flags

from ctgcn.config import (
    CHOICES,
    PHANTOM_PATIENTS,
    SALIENCY_MAPS,
    SIZES,
    SUBSETS,
    Config,
    spell,
)
from ctgcn.errors import InputError
from ctgcn.presets import EXPERIMENTS

USAGE = """Chest CT classification with graph networks. For research, not diagnosis.

  ctgcn --experiment=covid_cv                      a synthetic phantom cohort
  ctgcn --experiment=inspect --data=manifest.csv   what is in a cohort, and what is wrong with it
  ctgcn --experiment=covid_cv --data=manifest.csv  cross-validation on your scans
  ctgcn --experiment=graph_cv --data=manifest.csv --features=features.npy   on your own features
  ctgcn --experiment=copd_cv --data=manifest.csv   a graph of lung regions, or a table of them
  ctgcn --experiment=xray_cv --data=FOLDER         2D images; also slices_cv and pso_svm_cv
  ctgcn --experiment=predict --model=WORKDIR --data=SCANS                   new patients
  ctgcn --experiment=compare --model=WORKDIR --against=WORKDIR              two runs, paired
"""
COMMANDS = [*EXPERIMENTS, "predict", "compare", "inspect"]
PLACES = {
    "data": "A manifest, or a folder with a subfolder for each class. Left out: the phantom.",
    "workdir": "Where the results go. Left out: a folder under runs/, named from the settings.",
    "cache_dir": "Where preprocessed scans are kept. Left out: your user's cache folder.",
    "scans": "The folder of a manifest's scans, if they are not beside it.",
    "columns": "The manifest's own column names, as in label=PCR,patient=Study ID.",
    "classes": "Labels to keep and merge, as in normal=CT-0,covid=CT-1+CT-2.",
    "series": "The DICOM series to read where there are several: number, UID or description.",
    "features": "For graph_cv: a .npy file or a table, with a row for each manifest row.",
    "model": "For predict and compare: a finished workdir.",
    "against": "For compare: the workdir whose results are subtracted.",
    "reuse": "An earlier workdir whose image networks need not be trained again.",
    "coordinator": "With --distributed: the first host's address and port.",
    "write_phantom": "Write the phantom cohort to this folder, as NIfTI with a manifest, and stop.",
}
COUNTS = {
    "phantom_patients": (None, f"The phantom's size. Left out: {PHANTOM_PATIENTS}."),
    "saliency": (SALIENCY_MAPS, "For predict: how many scans get a saliency map."),
    "hosts": (None, "With --distributed: how many hosts there are."),
    "host_rank": (None, "With --distributed: which of them this is, from 0."),
}
SWITCHES = {
    "skip_unreadable": "Go on without unusable scans, and list them.",
    "distributed": "Run one study on several hosts; each runs this same command.",
}
# The flags that only some experiments take.
ONLY = {
    "model": ("predict", "compare"),
    "against": ("compare",),
    "reuse": ("covid_cv", "slices_cv", "pso_svm_cv", "xray_cv"),
}
SETTINGS = {
    "folds": "Cross-validation folds. Left out: 5, or one for each held-out site.",
    "seeds": "How many times to repeat the cross-validation.",
    "seed": "The first seed.",
    "split": "What is held out together.",
    "methods": f"Which to report, of {', '.join(SUBSETS['methods'])}.",
    "positive": "The positive class. Left out: the one that does not read as healthy.",
    "recipe": "paper trains the published network for exactly the epochs asked.",
    "balance": "auto moves the threshold to the training fold's prior if classes are imbalanced.",
    "specificity": "The specificity at which sensitivity is also reported.",
    "covariates": "Columns that the metadata baseline also gets, as in age,sex.",
    "controls": "Repeat the study with shuffled_labels, lungs_removed or both.",
    "sweep": "A setting and its values, as in gcn_order=1,2,3. Repeat the flag for a grid.",
    "holdout": "One split of the patients in place of folds, as parts: 4,1,1 is train, val, test.",
    "slices": "For 2D: how many slices to take from each volume. Left out: 8.",
    "steps": f"For 2D: the preparation, of {', '.join(SUBSETS['steps'])}; or none.",
    "weights": "For 2D: imagenet, random, a Hugging Face repository or a .safetensors file.",
    "tuning": "For 2D: whether the backbone is trained, or gives frozen features.",
    "blur": "For 2D: smallest adds four blurred copies of that class's training images.",
    "rois": "For copd_cv: regions in each scan.",
    "roi_size": "For copd_cv: a region's side in voxels. Left out: 41.",
    "roi_features": "For copd_cv: what describes a region.",
    "roi_layer": "For copd_cv: the kind of graph layer.",
    "roi_edges": "For copd_cv: whether a region hears from all others, or the nearest.",
    "roi_rule": "For copd_cv: how regions' scores become the patient's.",
    "focal_gamma": "For copd_cv: the focal loss's exponent; 0 is cross-entropy.",
    "backbone": "The image network.",
    "lungs": "Whether scans are left whole, cropped to the lungs, or have them removed.",
    "shape": "The network's input size. Left out: 64,64,32, or 32,32,16 for the phantom.",
    "widths": "The channels of each convolution. The last is the number of features.",
    "epochs": "Epochs of diagnosis training.",
    "pretrain_epochs": "Epochs of vendor pre-training; 0 skips it.",
    "batch_size": "Scans in a CNN step.",
    "learning_rate": "The peak of the CNN's one-cycle schedule.",
    "augmentation": "light mirrors and shifts. strong also turns volumes, or crops 2D images.",
    "mirrors": "on averages each scan's answer over mirrored views of it.",
    "conv": "How convolutions are computed. auto is matmul on a CPU and native elsewhere.",
    "precision": "What the image network computes in. Its weights stay float32.",
    "reduction": "How features are reduced for the graph.",
    "selected_features": "How many features the graph gets.",
    "clusters": "Columns that two scans must share to be linked; none for one cluster.",
    "phenotypes": "Columns whose match strengthens an edge, as in hospital,sex,age:2.",
    "without": f"Edge terms to switch off, of {', '.join(SUBSETS['without'])}.",
    "neighbours": "Link each scan to this many alone. Left out: 20 where clusters are huge.",
    "gcn_start": "What the GCN adds to. levelled is scores, less each cluster's offset.",
    "gcn_variant": "How training labels enter the graph. eq8 is the paper's Eq. 8 read literally.",
    "gcn_order": "The Chebyshev order; 3 means four terms.",
    "gcn_hidden": "The GCN's hidden width.",
    "gcn_epochs": "The GCN's epochs.",
    "gcn_learning_rate": "The GCN's Adam step size.",
    "gcn_dropout": "The GCN's dropout rate.",
    "gcn_l2": "The penalty on half the squared weights of the GCN's first layer.",
    "filtering": "Report the features before and after the graph's averaging, with t-SNE.",
    "memory_gb": "The memory to plan for. Left out: what the machine has.",
    "side_by_side": "Replicas that each device trains at once, under vmap.",
}
KINDS: dict[str, Any] = {field.name: field.type for field in fields(Config)}


def _define() -> flags.FlagValues:
    values = flags.FlagValues()
    flags.DEFINE_enum("experiment", "covid_cv", COMMANDS, "What to run.", values)
    for name, text in PLACES.items():
        flags.DEFINE_string(name, None, text, values)
    for name, (number, text) in COUNTS.items():
        flags.DEFINE_integer(name, number, text, lower_bound=0, flag_values=values)
    for name, text in SWITCHES.items():
        flags.DEFINE_bool(name, False, text, values)
    for field in fields(Config):
        name, text = field.name, SETTINGS[field.name]
        default: Any = field.default
        if name == "sweep":
            flags.DEFINE_multi_string(name, [], text, values)
        elif name in CHOICES:
            flags.DEFINE_enum(name, default, CHOICES[name], text, values)
        elif field.type is bool:
            flags.DEFINE_bool(name, default, text, values)
        else:
            flags.DEFINE_string(name, None if default is None else spell(default), text, values)
    return values


def items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _value(name: str, text: Any) -> Any:
    """A setting's value from its text."""
    kind = KINDS.get(name, str)
    try:
        if not isinstance(text, str) or kind in (str, str | None):
            return text
        if kind in (int, float):
            return kind(text)
        if text.strip().lower() == "none":
            return ()
        if name in SIZES:
            return tuple(map(int, items(text.lower().replace("x", ","))))
    except ValueError:
        wanted = {int: "a whole number", float: "a number"}.get(kind)
        raise InputError(
            f"--{name} takes {wanted or 'whole numbers with commas between'}, not {text!r}."
        ) from None
    return tuple(items(text.lower() if name in SUBSETS else text))


def _config(values: flags.FlagValues) -> Config:
    config = Config(
        **{name: _value(name, values[name].value) for name in SETTINGS if name != "sweep"}
    )
    swept: dict[str, list[Any]] = {}
    for name, _, listed in (text.partition("=") for text in values.sweep):
        # Within one value, + stands for the comma.
        parts = (
            item if KINDS.get(name) in (float, str) else item.replace("+", ",")
            for item in items(listed)
        )
        swept.setdefault(name.strip(), []).extend(_value(name.strip(), part) for part in parts)
    return replace(config, sweep=swept)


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
    for name, experiments in ONLY.items():
        if values[name].present and values.experiment not in experiments:
            raise InputError(f"--{name} goes with --experiment={' or '.join(experiments)}.")
    if not values.distributed and any(
        values[n].present for n in ("coordinator", "hosts", "host_rank")
    ):
        raise InputError("--coordinator, --hosts and --host_rank go with --distributed.")
    return values, _config(values)


def help_text() -> str:
    return USAGE + _define().module_help(__name__)
