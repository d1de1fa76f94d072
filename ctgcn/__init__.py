"""Chest CT classification with graph networks. For research, not diagnosis."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ctgcn.config import Config
from ctgcn.errors import InputError

__version__ = "0.3.0"

# Loaded on first use: reading a scan, or asking for --help, should not wait for JAX.
_LAZY = {
    "Cohort": "data.cohorts.entry",
    "Comparison": "pipelines.comparison",
    "Inspection": "pipelines.inspection",
    "Result": "pipelines.results",
    "Scan": "data.scans.scan",
    "compare": "pipelines.comparison",
    "copd_cv": "pipelines.copd_cv",
    "covid_cv": "pipelines.covid_cv",
    "graph_cv": "pipelines.graph_cv",
    "inspect_cohort": "pipelines.inspection",
    "load_model": "pipelines.model",
    "open_cohort": "data.cohorts.cohort",
    "phantom_cohort": "data.synthetic.phantom",
    "predict": "pipelines.predict",
    "pso_svm_cv": "pipelines.flat_cv",
    "read_image": "data.scans.read",
    "read_scan": "data.scans.read",
    "slices_cv": "pipelines.flat_cv",
    "write_phantom": "data.synthetic.phantom",
    "xray_cv": "pipelines.flat_cv",
}
__all__ = ["Config", "InputError", *_LAZY]

if TYPE_CHECKING:
    from ctgcn.data.cohorts.cohort import open_cohort as open_cohort
    from ctgcn.data.cohorts.entry import Cohort as Cohort
    from ctgcn.data.scans.read import read_image as read_image
    from ctgcn.data.scans.read import read_scan as read_scan
    from ctgcn.data.scans.scan import Scan as Scan
    from ctgcn.data.synthetic.phantom import phantom_cohort as phantom_cohort
    from ctgcn.data.synthetic.phantom import write_phantom as write_phantom
    from ctgcn.pipelines.comparison import Comparison as Comparison
    from ctgcn.pipelines.comparison import compare as compare
    from ctgcn.pipelines.copd_cv import copd_cv as copd_cv
    from ctgcn.pipelines.covid_cv import covid_cv as covid_cv
    from ctgcn.pipelines.flat_cv import pso_svm_cv as pso_svm_cv
    from ctgcn.pipelines.flat_cv import slices_cv as slices_cv
    from ctgcn.pipelines.flat_cv import xray_cv as xray_cv
    from ctgcn.pipelines.graph_cv import graph_cv as graph_cv
    from ctgcn.pipelines.inspection import Inspection as Inspection
    from ctgcn.pipelines.inspection import inspect_cohort as inspect_cohort
    from ctgcn.pipelines.model import load_model as load_model
    from ctgcn.pipelines.predict import predict as predict
    from ctgcn.pipelines.results import Result as Result


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'ctgcn' has no attribute {name!r}")
    return getattr(import_module(f"ctgcn.{_LAZY[name]}"), name)
