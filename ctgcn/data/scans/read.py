"""Reads a scan of any format."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ctgcn.data.scans import files
from ctgcn.data.scans.files import AnyPath
from ctgcn.data.scans.formats import dicom, dicom_files, pictures, volumes
from ctgcn.data.scans.scan import Scan, ScanError, standardise


@contextmanager
def guarded() -> Iterator[None]:
    """Whatever goes wrong in reading a scan becomes an error of that scan."""
    try:
        yield
    except ScanError:
        raise
    except MemoryError as error:
        raise ScanError("the scan does not fit in memory") from error
    except Exception as error:  # each library has its own classes for a broken file
        said = (str(error).strip() or type(error).__name__).splitlines()[-1]
        raise ScanError("the file is unreadable, damaged or cut short", said) from error


@dataclass(frozen=True)
class Files:
    """A scan on disk: a file, a folder, or `only` some files of a folder."""

    path: Path
    series: str = ""
    only: tuple[str, ...] = ()
    mask: Path | None = None

    def listed(self) -> list[str]:
        if not self.path.exists():
            raise ScanError("the file is missing", f"there is no {self.path}")
        if self.only or not self.path.is_dir():
            return list(self.only or [str(self.path)])
        return [file for folder in files.walk(self.path) for file in folder]

    def size(self) -> int:
        return sum(map(os.path.getsize, self.listed()))

    def signature(self) -> str:
        listed = self.listed()
        detached = [f for v in filter(files.is_volume, listed) for f in volumes.data_files(Path(v))]
        mask = Files(self.mask).signature() if self.mask and self.mask.exists() else self.mask
        return repr((self.series, mask)) + files.signature([*listed, *map(str, detached)])

    def read(self) -> Scan:
        """The scan in its stored number type, which is often half the size of float32."""
        with guarded():
            scan = standardise(self._decode(self.listed()))
        return replace(scan, mask=Files(self.mask).read) if self.mask else scan

    def _decode(self, listed: list[str]) -> Scan:
        """DICOM comes first and pictures last, since those are often previews of the others."""
        whole = [Path(file) for file in listed if files.is_volume(file)]
        slices = [Path(file) for file in listed if files.is_picture(file)]
        others = [file for file in listed if not (files.is_volume(file) or files.is_picture(file))]
        if frames := [frame for file in others for frame in dicom_files.read_frames(file)]:
            return dicom.read_dicom(frames, self.series)
        if len(whole) > 1:
            detail = f"{whole[0].name}, {whole[1].name}; name the file you mean"
            raise ScanError("the folder holds several volumes", detail)
        if whole:
            is_nifti = whole[0].name.lower().endswith(files.NIFTI)
            return volumes.read_nifti(whole[0]) if is_nifti else volumes.read_itk(whole[0])
        if slices:
            return pictures.read_pictures(slices)
        known = "DICOM, NIfTI, NRRD, MetaImage, PNG, JPEG and TIFF are read; unpack any archive"
        raise ScanError("it holds no scan", known)


def read_scan(path: AnyPath, series: str | int = "") -> Scan:
    """Reads a volume file, a DICOM file or folder, or a folder of slice pictures.

    The voxels are float32 in RAS+ order, and in Hounsfield units where the format has them.
    `series` picks among several DICOM series by number, UID or part of the description.

    Raises:
        InputError: naming the path and what is wrong with it.
    """
    try:
        scan = Files(Path(path), str(series)).read()
    except ScanError as error:
        raise ScanError(f"{path}: {error.cause}", error.detail) from error
    return replace(scan, voxels=scan.voxels.astype(np.float32, copy=False))
